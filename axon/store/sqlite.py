"""The log in a SQLite file, with locks in a file beside it."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from axon.core.errors import StoreError
from axon.store.database import BUSY_SECONDS, FORMAT, TABLES, check_format, insert
from axon.store.lockfile import LockFile
from axon.store.locks import Locks


class Sqlite:
    def __init__(self, folder: Path) -> None:
        self.name = str(path := folder / "axon.db")
        self.on_lost: Callable[[StoreError], object] = id
        with ExitStack() as stack:
            try:
                make_private(folder)
                self._lock_file = LockFile(folder / "locks")
                stack.callback(self._lock_file.close)
                self.locks = Locks(self._lock_file)
                with self.locks.blocking("open"):  # SQLite does not wait its turn to switch to WAL.
                    if not path.exists():
                        path.touch(0o600)
                    self._db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
                    stack.callback(self._db.close)
                    self._cursor = self._db.cursor()
                    self._prepare()
                    self._claim()
            except (OSError, sqlite3.Error) as error:
                raise self._explain(error) from None
            stack.pop_all()

    def _prepare(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        check_format(self.name, version)
        self._db.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            self._db.execute("PRAGMA page_size = 2048")  # A commit writes whole pages, and most hold a few small rows.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(f"BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;")

    def _claim(self) -> None:
        """Says "in use" to other processes, in the bytes where SQLite's WAL format has each connection say it.

        SQLite's own locks go when any code in the process closes the file. Another process would then take itself for
        the last user and delete the WAL, along with all that is written to it from then on.
        """
        self._claims = [(LockFile(self.name), 0x4000_0002, 510), (LockFile(f"{self.name}-shm"), 128, 1)]
        for file, start, length in self._claims:
            file.set(fcntl.F_RDLCK, start, length, wait=True)

    def close(self) -> None:
        """In this order, so that the last connection can tidy up, and loses none of its own locks before that."""
        for file, start, length in self._claims:
            file.set(fcntl.F_UNLCK, start, length)
        self._db.close()
        for file in (*(claim[0] for claim in self._claims), self._lock_file):
            file.close()

    def query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from None

    execute = query

    def add_entries(self, rows: Sequence[Sequence[Any]]) -> Sequence[int]:
        try:
            self._db.executemany(insert(1), rows)
            (last,) = self._db.execute("SELECT last_insert_rowid()").fetchone()
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return range(last - len(rows) + 1, last + 1)

    def try_entries(self, rows: Sequence[Sequence[Any]], keys: Iterable[str]) -> Sequence[int] | None:
        try:
            last = self._cursor.execute(insert(len(rows)), [value for row in rows for value in row]).lastrowid or 0
        except sqlite3.IntegrityError:
            return None
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return range(last - len(rows) + 1, last + 1)

    def transaction(self, keys: Iterable[str] | None) -> "Sqlite":
        self.query("BEGIN DEFERRED" if keys is None else "BEGIN IMMEDIATE", ())
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: Any) -> None:
        try:
            self._db.__exit__(*failure)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def sync(self) -> None:
        try:
            with open(f"{self.name}-wal", "rb") as file:
                os.fsync(file.fileno())
        except OSError as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> StoreError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            remedy = "Restore it from a backup, or move it away to start an empty log."
        elif name.startswith("SQLITE_BUSY"):
            remedy = f"Another program has held it for {BUSY_SECONDS} s: close that program."
        else:
            remedy = "Check that the disk has room, and that this user may write there."
        return StoreError(f"Cannot use the log {self.name}: {error}. {remedy}")


def make_private(folder: Path) -> None:
    """The state folder, which git is to leave alone."""
    if not (folder / "locks").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n")
