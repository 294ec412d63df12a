"""Where a memory's Markdown is kept: in a file or, when the log is in Postgres, beside that."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from axon.core.errors import ConfigError
from axon.core.to_thread import in_thread
from axon.store import memories
from axon.store.log import Log

T = TypeVar("T")


class MemoryStore(Protocol):
    """One memory's text. `read`, `append` and `write` are called only inside `with_lock`."""

    name: str

    async def with_lock(self, work: Callable[[], T]) -> T:
        """Calls `work` while no other process can use the text."""

    def is_blank(self) -> bool:
        """Whether there is surely nothing to read. It raises if the memory could not be written later."""

    async def snapshot(self) -> str:
        """The text as it is now. Unlike `with_lock`, this makes no folder and no row."""

    def read(self) -> str: ...

    def append(self, text: str) -> None: ...

    def write(self, text: str) -> None: ...


class FileMemory:
    """A memory in a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    async def with_lock(self, work: Callable[[], T]) -> T:
        def locked_work() -> T:
            with self._explaining_errors(), self._folder_lock():
                return work()

        return await in_thread(locked_work)

    def is_blank(self) -> bool:
        nearest = next(path for path in (self.path, *self.path.parents) if os.path.exists(path))
        exists = nearest == self.path
        is_right_kind = not nearest.is_dir() if exists else nearest.is_dir()
        if not is_right_kind or not os.access(nearest, os.W_OK):
            raise ConfigError(f"Cannot keep the memory in {self.path}, because of {nearest}. Check memory.path.")
        return not exists

    async def snapshot(self) -> str:
        return await self.with_lock(self.read) if self.path.exists() else ""

    def read(self) -> str:
        return self.path.read_text("utf-8-sig") if self.path.exists() else ""

    def append(self, text: str) -> None:
        with open(self.path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # A person has left the last line open.
                text = f"\n\n{text}"
            file.write(text.encode(errors="replace"))

    def write(self, text: str) -> None:
        """Replaces the file at once, so that a crash leaves the old text or the new."""
        path = self.path.resolve()
        temporary = path.with_name(f".{path.name}.new")
        with open(temporary, "w", encoding="utf-8") as file:
            shutil.copymode(path, temporary)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)

    @contextmanager
    def _folder_lock(self) -> Iterator[None]:
        """The lock is on the folder, since the file is replaced, and other projects may share it."""
        folder = self.path.resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"Cannot use the memory in {self.path}: {error.strerror}. Check memory.path.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"The memory in {self.path} is not UTF-8 text. Save it as UTF-8.") from None


class PostgresMemory:
    """A memory in a row. It starts as a copy of the file at `path`, so that a move to Postgres forgets nothing."""

    def __init__(self, path: Path, name: str, log: Log) -> None:
        self.name = name
        self._file = FileMemory(path)
        self._log = log

    async def with_lock(self, work: Callable[[], T]) -> T:
        initial_text = await self._initial_text()
        with self._log.transaction(f"memory {self.name}"):
            memories.create(self._log, self.name, initial_text)
            return work()

    async def _initial_text(self) -> str:
        has_row = memories.read(self._log, self.name) is not None
        if has_row or not self._file.path.exists():
            return ""
        text = await self._file.with_lock(self._file.read)
        return f"{text.rstrip()}\n\n" if text else ""

    def is_blank(self) -> bool:
        return False

    async def snapshot(self) -> str:
        return self.read() or await self._initial_text()

    def read(self) -> str:
        return memories.read(self._log, self.name) or ""

    def append(self, text: str) -> None:
        memories.append(self._log, self.name, text)

    def write(self, text: str) -> None:
        memories.write(self._log, self.name, text)


class ScratchMemory:
    """What an eval has in place of a real memory: the part of it that `select` gives. What is written is dropped."""

    def __init__(self, real: MemoryStore, select: Callable[[str], str]) -> None:
        self.name = real.name
        self._real = real
        self._select = select
        self._text = ""

    async def with_lock(self, work: Callable[[], T]) -> T:
        self._text = await self.snapshot()
        return work()

    def is_blank(self) -> bool:
        return False

    async def snapshot(self) -> str:
        return self._select(await self._real.snapshot())

    def read(self) -> str:
        return self._text

    def append(self, text: str) -> None:
        pass

    def write(self, text: str) -> None:
        pass
