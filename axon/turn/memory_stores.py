"""Where a memory's Markdown is kept: in a file or, when the log is in Postgres, beside that."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from axon.core.errors import ConfigError
from axon.core.to_thread import in_thread
from axon.store import memories
from axon.store.log import Log

T = TypeVar("T")


class FileMemory:
    """A file. Its text is read and written only inside `use`."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    async def use(self, work: Callable[[], T]) -> T:
        def locked() -> T:
            with self._locked():
                return work()

        return await in_thread(locked)

    def is_blank(self) -> bool:
        """Raises, before a request is paid for, if it could not be written."""
        nearest = next(at for at in (self.path, *self.path.parents) if os.path.exists(at))
        if nearest.is_dir() == (nearest == self.path) or not os.access(nearest, os.W_OK):
            raise ConfigError(f"Cannot keep the memory in {self.path}, because of {nearest}. Check memory.path.")
        return nearest != self.path

    def read(self) -> str:
        return self.path.read_text("utf-8-sig") if self.path.exists() else ""

    def add(self, text: str) -> None:
        with open(self.path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            unended = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(("\n\n" * bool(unended) + text).encode(errors="replace"))

    def write(self, text: str) -> None:
        spare = (path := self.path.resolve()).with_name(f".{path.name}.new")
        with open(spare, "w", encoding="utf-8") as file:
            shutil.copymode(path, spare)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        spare.replace(path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The lock is on the folder, since the file is replaced, and other projects may share it."""
        try:
            (folder := self.path.resolve().parent).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield
            finally:
                os.close(descriptor)
        except OSError as error:
            raise ConfigError(f"Cannot use the memory in {self.path}: {error.strerror}. Check memory.path.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"The memory in {self.path} is not UTF-8 text. Save it as UTF-8.") from None


class PostgresMemory(FileMemory):
    """A row. It starts as a copy of the file, so that nothing is forgotten in the move to Postgres."""

    def __init__(self, path: Path, name: str, log: Log) -> None:
        self.path, self.name, self._log = path, name, log

    async def use(self, work: Callable[[], T]) -> T:
        is_new = memories.read(self._log, self.name) is None
        first = await super().use(super().read) if is_new and self.path.exists() else ""
        with self._log.transaction(f"memory {self.name}"):
            ended = first and f"{first.rstrip()}\n\n"
            memories.create(self._log, self.name, ended)
            return work()

    def is_blank(self) -> bool:
        return False

    def read(self) -> str:
        return memories.read(self._log, self.name) or ""

    def add(self, text: str) -> None:
        memories.append(self._log, self.name, text)

    def write(self, text: str) -> None:
        memories.write(self._log, self.name, text)
