"""Locks on bytes of a file."""

import fcntl
import os
import struct
import sys
from pathlib import Path
from weakref import WeakSet


class LockFile:
    """A file whose bytes can be locked. It is the `LockBackend` of SQLite.

    Where the system has them, these locks belong to the open file. The usual kind is lost as soon as any code in the
    process closes the same file, as a tool that searches the project's folder does.
    """

    def __init__(self, path: Path | str) -> None:
        self._descriptor: int | None = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        _open_files.add(self)

    def set(self, kind: int, start: int, length: int = 1, *, wait: bool = False) -> bool:
        """Locks or unlocks some bytes. `kind` is F_RDLCK, F_WRLCK or F_UNLCK. False means that another holds them."""
        if self._descriptor is None:
            return False
        try:
            _set_lock(self._descriptor, kind, start, length, wait)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def take(self, key: int, wait: bool) -> bool:
        """Takes a lock. Each key is one byte of an empty file, so no lock leaves anything behind."""
        return self.set(fcntl.F_WRLCK, key, wait=wait)

    def release(self, key: int) -> None:
        self.set(fcntl.F_UNLCK, key)

    def taken(self) -> frozenset[int]:
        return frozenset()

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _set_lock(descriptor: int, kind: int, start: int, length: int, wait: bool) -> None:
    if sys.platform == "linux":
        flock = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, flock)
    else:
        operations = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_UNLCK: fcntl.LOCK_UN}
        operation = operations[kind]
        if not wait and kind != fcntl.F_UNLCK:
            operation |= fcntl.LOCK_NB
        fcntl.lockf(descriptor, operation, length, start)


def _close_inherited() -> None:
    """Closes the files in a forked child, which would otherwise keep its parent's locks alive."""
    for file in _open_files:
        file.close()


_open_files: WeakSet[LockFile] = WeakSet()
os.register_at_fork(after_in_child=_close_inherited)
