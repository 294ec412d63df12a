"""Keeps a sandboxed command from turning a folder into a project or a repository.

A marker is a name, such as `axon.toml`, that Axon or git obeys by finding it. A mount protects a marker that exists,
but none can forbid making one. So a record of the writable folders and their markers is saved before each command.
Afterwards, new markers are renamed and the record is deleted. While a record remains, because the command is running or
Axon was killed, Axon refuses to load a marker that is new to it.
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from axon.core.errors import ConfigError, ToolError
from axon.policy import trusted
from axon.policy.files import FilePolicy, inside
from axon.policy.sandbox.mounts import SETTLING_NS, Level, Mount, level_at
from axon.toolbox.io import disk

_MARKER = re.compile(r"/(?:axon\.toml|axe/agents|\.env|\.git)$", re.IGNORECASE)


class Marker(NamedTuple):
    """A marker on disk. A symlink's `target` is part of it, since no mount can keep one from being replaced."""

    path: str
    target: str | None

    @classmethod
    def at(cls, path: str) -> "Marker":
        try:
            return cls(path, os.readlink(path))
        except OSError:
            return cls(path, None)


class CommandRecord(msgspec.Struct):
    """What one command could write, and the markers that were there when it started."""

    levels: dict[str, Level]
    markers: set[Marker]

    def is_new(self, marker: Marker) -> bool:
        """Whether this command may have made the marker."""
        return marker not in self.markers and level_at(self.levels, os.path.dirname(marker.path)) == Level.WRITE


class Watch:
    """The watch over one command. Constructing it saves its record, and both that and `finish` block."""

    def __init__(self, file_policy: FilePolicy, shown: list[Mount]) -> None:
        self._policy = file_policy
        folder = Path(file_policy.paths.command_records)
        forget_harmless(folder)
        running = [record for file, record in _records(folder) if _is_locked(file)]
        levels = {mount.path: mount.level for mount in shown}
        # A marker that another command has just made must not pass for one that was there before.
        markers = {marker for marker in _Search(levels).markers if not any(other.is_new(marker) for other in running)}
        self._record = CommandRecord(levels, markers)
        self._path = folder / f"{os.urandom(8).hex()}.json"
        self._save()

    def _save(self) -> None:
        folder = self._path.parent
        draft = self._path.with_suffix(".draft")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = draft.open("wb")
            fcntl.flock(self._file, fcntl.LOCK_EX)  # The lock tells others that the command is still running.
            self._file.write(_encode(self._record))
            self._file.flush()
            draft.rename(self._path)
        except OSError as error:
            raise ToolError(
                f"Not run: cannot write in {folder}: {error.strerror}. Set XDG_STATE_HOME to a writable folder."
            ) from None

    def finish(self, *, has_ended: bool) -> list[str]:
        """Renames the new markers that the rules forbid, and returns a sentence about each.

        The record is kept if anything may have been missed.
        """
        with self._file:
            search = _Search(self._record.levels)
            is_clean = has_ended and search.is_complete
            notes: list[str] = []
            renamed: list[str] = []
            for path in sorted(marker.path for marker in search.markers if self._record.is_new(marker)):
                verdict = self._policy.check_denied(path) or self._policy.check_name(_effective_path(path))
                if not verdict or any(inside(path, folder) for folder in renamed):
                    continue
                try:
                    name = _rename(path)
                except ToolError:
                    is_clean = False
                    continue
                renamed.append(path)
                notes.append(f"{self._policy.show(path)} was renamed to {name}: {verdict.rule}")
            if is_clean:
                self._path.unlink(missing_ok=True)
            return notes


def check_origin(path: Path, records: Path) -> None:
    """Raises `ConfigError` if the marker at `path` may be the work of a command that has not been cleared."""
    folder = path.parent
    markers = [Marker.at(os.path.join(os.path.realpath(folder), path.name))]
    if folder.name == "axe" and folder.is_symlink():
        markers.append(Marker.at(os.path.join(os.path.realpath(folder.parent), folder.name)))
    for file, record in _records(records):
        if any(map(record.is_new, markers)):
            raise ConfigError(
                f"{path} is not loaded, as a sandboxed command may have made it: Axon has not been able to check what "
                f"that command left. If you did not make it, delete it. If you did, delete {file}"
            )


def forget_harmless(records: Path) -> None:
    """Deletes the records of commands that were interrupted, and left no marker."""
    for file, record in _records(records):
        if _is_locked(file):
            continue
        search = _Search(record.levels)
        if search.is_complete and not any(map(record.is_new, search.markers)):
            file.unlink(missing_ok=True)


def _records(folder: Path) -> Iterator[tuple[Path, CommandRecord]]:
    for file in folder.glob("*.json"):
        try:
            yield file, _decode(file.read_bytes())
        except FileNotFoundError:
            continue
        except (OSError, ValueError, msgspec.ValidationError):
            raise ConfigError(f"{file}, the record of a sandboxed command, cannot be read. Delete it.") from None


def _encode(record: CommandRecord) -> bytes:
    # msgspec's own JSON cannot hold a file's name that is not UTF-8.
    return json.dumps({"levels": record.levels, "markers": list(record.markers)}).encode()


def _decode(data: bytes) -> CommandRecord:
    return msgspec.convert(json.loads(data), CommandRecord)


def _is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _rename(path: str) -> str:
    """Gives a marker a name that nothing obeys, and returns it."""
    with disk.parent_of(path) as (folder, name):
        new_name = f"{name}.blocked-{os.urandom(3).hex()}"
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
    return new_name


def _effective_path(path: str) -> str:
    """The path that a marker counts as. A symlink named `axe` stands for `axe/agents`, as it could lead there."""
    return f"{path}/agents" if path.lower().endswith("/axe") else path


def _is_marker(entry: os.DirEntry[str]) -> bool:
    path = _effective_path(entry.path) if entry.is_symlink() else entry.path
    return bool(_MARKER.search(path) or trusted.GIT_SETTINGS.search(entry.path))


class _Listing(NamedTuple):
    """What a folder held when it had this inode and change time."""

    version: tuple[int, int]
    folders: list[str]
    markers: list[Marker]


@lru_cache(8)
def _listings(roots: tuple[str, ...]) -> dict[str, _Listing]:
    """The folders below `roots` as they were last seen."""
    return {}


class _Search:
    """A search of the writable folders for markers. It is complete if every folder could be listed."""

    def __init__(self, levels: dict[str, Level]) -> None:
        self.markers: set[Marker] = set()
        self.is_complete = True
        queue = [path for path, level in levels.items() if level == Level.WRITE]
        self._cache = _listings(tuple(queue[:1]))
        self._settled_before = time.time_ns() - SETTLING_NS
        while queue:
            try:
                listing = self._list(queue.pop())
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                self.is_complete = False
                continue
            self.markers.update(listing.markers)
            queue += [folder for folder in listing.folders if folder not in levels]

    def _list(self, folder: str) -> _Listing:
        status = os.stat(folder)
        version = status.st_ino, status.st_ctime_ns
        cached = self._cache.get(folder)
        if cached and cached.version == version:
            return cached
        with os.scandir(folder) as scan:
            entries = list(scan)
        folders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        listing = _Listing(version, folders, [Marker.at(entry.path) for entry in entries if _is_marker(entry)])
        if status.st_ctime_ns < self._settled_before:
            self._cache[folder] = listing
        return listing
