"""The log in a SQLite file, with locks in a file beside it."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from axon.core.errors import StoreError
from axon.store.backends.base import BUSY_SECONDS, ENTRY_COLUMNS, Attempt, Migration
from axon.store.backends.lockfile import LockFile
from axon.store.backends.locks import Locks
from axon.store.formats import format1
from axon.store.formats.schema import FORMAT, TABLES, check_format
from axon.store.state_folder import make_private

FILE_NAME = "axon.db"
_RESTORE = "Restore it from a backup, or move it away to start an empty log."
# The start and length of the bytes that SQLite locks to say that a file is in use.
_DATABASE_IN_USE = (0x4000_0002, 510)
_WAL_INDEX_IN_USE = (128, 1)


@lru_cache(64)
def _insert_entries(count: int) -> str:
    """The statement that adds so many entries."""
    rows = ",".join(["(?,?,?,?,?,?,?,?,?,?,?)"] * count)
    return f"INSERT INTO entries ({ENTRY_COLUMNS}) VALUES {rows}"


class Sqlite:
    """A `Database` in one file, in WAL mode. With `name`, messages call it that in place of its path."""

    def __init__(self, folder: Path, name: str = "") -> None:
        self._path = folder / FILE_NAME
        self.name = name or str(self._path)
        self.on_lost: Callable[[StoreError], object] = lambda error: None
        self._lost: StoreError | None = None
        self._claims: list[tuple[LockFile, int, int]] = []
        with ExitStack() as cleanup:
            try:
                make_private(folder)
                self._lock_file = LockFile(folder / "locks")
                cleanup.callback(self._lock_file.close)
                self.locks = Locks(self._lock_file)
                with self.locks.blocking("open"):
                    if not self._path.exists():
                        self._create()
                    self._connect()
            except (OSError, sqlite3.Error) as error:
                raise self._explain(error) from None
            cleanup.pop_all()

    def _create(self) -> None:
        """Creates the file under another name and renames it, so that one which has no tables has been damaged."""
        draft = self._path.with_suffix(".new")
        for leftover in (draft, Path(f"{self._path}-wal"), Path(f"{self._path}-shm")):
            leftover.unlink(missing_ok=True)
        draft.touch(0o600)
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.execute("PRAGMA page_size = 2048")  # A commit writes whole pages, and most hold a few small rows.
            db.execute("PRAGMA journal_mode = MEMORY")
            db.executescript(f"BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;")
            db.execute("PRAGMA journal_mode = WAL")
        draft.rename(self._path)

    def _connect(self) -> None:
        """Opens the file. The caller holds the lock "open"."""
        if self._path.stat().st_size == 0:  # SQLite would take it for a new database, and delete its WAL.
            raise StoreError(f"The log {self.name} has been cut to nothing. {_RESTORE}")
        with ExitStack() as cleanup:
            self._db = sqlite3.connect(self._path, timeout=BUSY_SECONDS, isolation_level=None)
            cleanup.callback(self._db.close)
            (self.format,) = self._db.execute("PRAGMA user_version").fetchone()
            if self.format == 0:
                raise StoreError(f"{self.name} does not hold a log. {_RESTORE}")
            check_format(self.name, self.format)
            self._db.execute("PRAGMA journal_mode = WAL")  # A backup made by VACUUM INTO has lost this.
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA secure_delete = ON")  # What is removed is overwritten with zeros.
            self._db.execute("SELECT 1 FROM threads LIMIT 1").fetchall()  # The first read makes the WAL's files.
            self._claim()
            files = (self._path, f"{self._path}-wal", f"{self._path}-shm", self._path.with_name("locks"))
            self._inodes = [(str(file), os.stat(file).st_ino) for file in files]
            cleanup.pop_all()

    def _claim(self) -> None:
        """Says "in use" to other processes, in the bytes where SQLite's WAL format has each connection say it.

        SQLite's own locks go when any code in the process closes the file. Another process would then take itself for
        the last user and delete the WAL, along with all that is written to it from then on.
        """
        self._claims = [(LockFile(self._path), *_DATABASE_IN_USE), (LockFile(f"{self._path}-shm"), *_WAL_INDEX_IN_USE)]
        for file, start, length in self._claims:
            file.set(fcntl.F_RDLCK, start, length, wait=True)

    def _disconnect(self) -> None:
        """Closes the connection.

        The claims are unlocked first, so that the last connection can tidy up. Their files are closed last, since
        that would drop the connection's own locks.
        """
        claims = self._claims
        self._claims = []
        for file, start, length in claims:
            file.set(fcntl.F_UNLCK, start, length)
        self._db.close()
        for file, _, _ in claims:
            file.close()

    def close(self) -> None:
        self._disconnect()
        self._lock_file.close()

    def check_attached(self) -> None:
        """Raises if one of the log's files has been deleted or replaced.

        Writes to a deleted file succeed, and locks on one keep nobody out, so only a look at its name tells.
        """
        if self._lost:
            raise StoreError(str(self._lost))
        file = self._find_replaced_file()
        if file is None:
            return
        self._lost = StoreError(
            f"Cannot use the log: {file} was deleted, moved or replaced while it was open. Start Axon again."
        )
        self._disconnect()  # If only the WAL is gone, this saves what it held.
        self.on_lost(self._lost)
        raise StoreError(str(self._lost))

    def _find_replaced_file(self) -> str | None:
        for file, inode in self._inodes:
            try:
                if os.stat(file).st_ino != inode:
                    return file
            except OSError:
                return file
        return None

    @contextmanager
    def migrating(self) -> Iterator[Attempt]:
        """Closes the connection meanwhile, or two processes that both want to migrate would wait for each other."""
        self._disconnect()
        try:
            try:
                yield self._try_migration
            finally:
                with self.locks.blocking("open"):
                    self._connect()
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from None

    def _try_migration(self, change_tables: Migration) -> bool:
        with self.locks.blocking("open"), closing(sqlite3.connect(self._path, timeout=0, isolation_level=None)) as db:
            try:
                if db.execute("PRAGMA user_version").fetchone()[0] >= FORMAT:
                    return True
                db.execute("PRAGMA locking_mode = EXCLUSIVE")  # In WAL mode, any other connection stands in its way.
                db.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    return False
                raise
            change_tables(lambda sql, values: db.execute(sql, values).fetchall())
            db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute("COMMIT")
        return True

    def query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        if self.format == 1:
            sql = format1.read_as_present(sql, "main")
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from None

    execute = query

    def add_entries(self, rows: Sequence[Sequence[Any]]) -> Sequence[int]:
        try:
            self._db.executemany(_insert_entries(1), rows)
            (last,) = self._db.execute("SELECT last_insert_rowid()").fetchone()
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return range(last - len(rows) + 1, last + 1)

    def try_entries(self, rows: Sequence[Sequence[Any]], keys: Iterable[str]) -> Sequence[int] | None:
        values = [value for row in rows for value in row]
        try:
            # No cursor is kept. After an error it would hold its statement, and the connection could not close.
            last = self._db.execute(_insert_entries(len(rows)), values).lastrowid or 0
        except sqlite3.IntegrityError:
            return None
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return range(last - len(rows) + 1, last + 1)

    def transaction(self, keys: Iterable[str] | None) -> "Sqlite":
        """Begins a transaction. SQLite has one writer at a time, so the keys themselves do not matter."""
        self.query("BEGIN DEFERRED" if keys is None else "BEGIN IMMEDIATE", ())
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: Any) -> None:
        """Commits the transaction, or rolls it back after a failure."""
        try:
            self._db.__exit__(*failure)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def sync(self) -> None:
        try:
            with open(f"{self._path}-wal", "rb") as file:
                os.fsync(file.fileno())
        except OSError as error:
            raise self._explain(error) from None

    def try_drop_old_pages(self) -> bool:
        """Moves the WAL into the database and empties it. To wait here would hold up the event loop and all writers."""
        self.query("PRAGMA busy_timeout = 0", ())
        try:
            ((is_blocked, _, _),) = self.query("PRAGMA wal_checkpoint(TRUNCATE)", ())
        finally:
            self.query(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}", ())
        return not is_blocked

    def rewrite(self) -> None:
        """SQLite may leave a copy of a row in a page that it has moved the row from. Only this is sure to clear it."""
        self.query("VACUUM", ())

    def _explain(self, error: Exception) -> StoreError:
        if self._lost:
            return StoreError(str(self._lost))
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            remedy = _RESTORE
        elif code.startswith("SQLITE_BUSY"):
            remedy = f"Another program has held it for {BUSY_SECONDS} s: close that program."
        else:
            remedy = "Check that the disk has room, and that this user may write there."
        return StoreError(f"Cannot use the log {self.name}: {error}. {remedy}")


@contextmanager
def open_copy(path: Path) -> Iterator[Sqlite]:
    """A backup, opened through a temporary copy, since SQLite writes files beside any database in WAL mode."""
    import shutil
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="axon-") as folder:
        try:
            shutil.copyfile(path, Path(folder, FILE_NAME))
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}-wal", Path(folder, f"{FILE_NAME}-wal"))
        except OSError as error:
            raise StoreError(f"Cannot copy the log {path} to {folder} to read it: {error.strerror}.") from None
        with closing(Sqlite(Path(folder), name=str(path))) as database:
            yield database
