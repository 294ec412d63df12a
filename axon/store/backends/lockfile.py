"""Locks on bytes of a file."""

import fcntl
import os
import struct
import sys
from pathlib import Path
from weakref import WeakSet


class LockFile:
    """Where the system has them, these locks belong to the open file. The usual kind is lost as soon as any code
    in the process closes the same file, as a tool that searches the project's folder does.
    """

    def __init__(self, path: Path | str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        _OPEN.add(self)

    def set(self, kind: int, start: int, length: int = 1, *, wait: bool = False) -> bool:
        """`kind` is F_RDLCK, F_WRLCK or F_UNLCK. False means that another holds it."""
        if self._file < 0:
            return False
        try:
            if sys.platform == "linux":
                request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
                fcntl.fcntl(self._file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
            else:
                operation = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX}.get(kind, fcntl.LOCK_UN)
                waits = wait or kind == fcntl.F_UNLCK
                fcntl.lockf(self._file, operation | (0 if waits else fcntl.LOCK_NB), length, start)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def take(self, key: int, wait: bool) -> bool:
        """Each key is one byte of an empty file, so no lock leaves anything behind."""
        return self.set(fcntl.F_WRLCK, key, wait=wait)

    def release(self, key: int) -> None:
        self.set(fcntl.F_UNLCK, key)

    def taken(self) -> frozenset[int]:
        return frozenset()

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            self._file = -1


_OPEN: WeakSet[LockFile] = WeakSet()
os.register_at_fork(after_in_child=lambda: list(map(LockFile.close, _OPEN)))  # Or a worker would keep them alive.
