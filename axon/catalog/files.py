"""Finding and reading the files that authors write."""

import os
from pathlib import Path

from axon.core.accents import normal_forms
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.tracebacks import shorten

LARGEST_FILE = 10 << 20


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, without a BOM and with `\\n` line endings. Any failure is a `ConfigError`."""
    try:
        size = path.stat().st_size
        if size > LARGEST_FILE:
            limit = f"the limit of {LARGEST_FILE >> 20} MiB"
            raise ConfigError(f"{shorten(path)} has {size:,} bytes, which is over {limit}. Make it smaller.")
        text = path.read_bytes().decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{shorten(path)}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {shorten(path)}: {error.strerror}.") from None
    if "\0" in text:
        raise ConfigError(f"{shorten(path)} holds NUL bytes, as UTF-16 does. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class FileIndex:
    """A folder of files with one ending. A file's name is its path there, without the ending."""

    def __init__(self, folder: Path, ending: str, noun: str, hidden: tuple[str, ...] = (".",)) -> None:
        self.folder = folder
        self._ending = ending
        self._noun = noun  # What messages call one of the files.
        self._hidden = hidden  # Files and folders whose names start with one of these are left out.

    def names(self) -> list[str]:
        paths = (path.relative_to(self.folder) for path in self.folder.rglob(f"*{self._ending}"))
        return sorted(filter(self._is_name, (path.with_suffix("").as_posix() for path in paths)))

    def lookup(self, name: str) -> Path | None:
        bare = str(name).removesuffix(self._ending)
        if not self._is_name(bare):
            return None
        paths = (self.folder / f"{form}{self._ending}" for form in normal_forms(bare))
        return next(filter(os.path.isfile, paths), None)

    def find(self, name: str) -> Path:
        """Like `lookup`, but raises `NotFound`."""
        if path := self.lookup(name):
            return path
        remedy = suggest(str(name).removesuffix(self._ending), self.names())
        raise NotFound(f"No {self._noun} {clip(str(name))!r} in {shorten(self.folder)}. {remedy}")

    def _is_name(self, name: str) -> bool:
        return all(part and not part.startswith(self._hidden) for part in name.split("/"))
