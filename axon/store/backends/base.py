"""What the log needs of a database, and the tables that it keeps there. All SQL is written as SQLite reads it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, Protocol

from axon.core.errors import StoreError
from axon.store.backends.locks import Locks

FORMAT = 2
BUSY_SECONDS = 30
Execute = Callable[[str, Sequence[object]], object]
Query = Callable[[str, Sequence[Any]], list[Any]]
Migration = Callable[[Query], None]
# Runs a migration in one transaction, unless it is done already. False means that another process is in the way.
Attempt = Callable[[Migration], bool]

# `entries` is the truth. `threads`, `runs`, `approvals`, `requests` and `ticks` index it, in the same transaction.
TABLES = """
CREATE TABLE threads (
    id TEXT PRIMARY KEY, name TEXT, principal TEXT NOT NULL,
    created_ms INTEGER NOT NULL, updated_ms INTEGER NOT NULL, seq INTEGER NOT NULL, hash BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, thread_id TEXT NOT NULL, parent_id TEXT, principal TEXT NOT NULL,
    kind TEXT NOT NULL, name TEXT NOT NULL, status TEXT NOT NULL, started_ms INTEGER NOT NULL, ended_ms INTEGER,
    root_id TEXT NOT NULL, requeues INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE entries (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL, type TEXT NOT NULL,
    thread_id TEXT NOT NULL, run_id TEXT NOT NULL, root_id TEXT NOT NULL,
    ms INTEGER NOT NULL, seq INTEGER NOT NULL, payload TEXT NOT NULL, hidden TEXT NOT NULL, hash BLOB NOT NULL,
    format INTEGER NOT NULL DEFAULT 1
);
CREATE UNIQUE INDEX entries_by_thread ON entries (thread_id, seq);
CREATE INDEX entries_by_root ON entries (root_id);
CREATE INDEX threads_by_age ON threads (created_ms, id);
CREATE INDEX threads_by_principal ON threads (principal, created_ms, id);
CREATE INDEX runs_by_principal ON runs (principal, id) WHERE parent_id IS NULL;
CREATE INDEX runs_by_thread ON runs (thread_id, id);
CREATE INDEX runs_unfinished ON runs (status, thread_id) WHERE ended_ms IS NULL;
CREATE TABLE approvals (
    id TEXT PRIMARY KEY, position INTEGER NOT NULL, run_id TEXT NOT NULL, root_id TEXT NOT NULL, call_id TEXT NOT NULL,
    expires_ms INTEGER, status TEXT NOT NULL, open INTEGER NOT NULL, decided_by TEXT, reason TEXT, decision INTEGER,
    lasts INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX approvals_by_call ON approvals (run_id, call_id);
CREATE INDEX approvals_open ON approvals (root_id) WHERE open = 1;
CREATE INDEX approvals_by_status ON approvals (status, id);
CREATE TABLE rates (key TEXT, n INTEGER, ms INTEGER NOT NULL, PRIMARY KEY (key, n)) WITHOUT ROWID;
CREATE TABLE cancels (run_id TEXT PRIMARY KEY, cancelled_by TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE answers (ask_id TEXT PRIMARY KEY, selected TEXT) WITHOUT ROWID;
CREATE TABLE requests (key TEXT PRIMARY KEY, digest TEXT NOT NULL, run_id TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX requests_by_run ON requests (run_id);
CREATE TABLE disabled (module TEXT PRIMARY KEY, disabled_by TEXT NOT NULL, ms INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE ticks (work TEXT, times TEXT, ms INTEGER NOT NULL, run_id TEXT, PRIMARY KEY (work, times)) WITHOUT ROWID;
CREATE TABLE lock_holders (name TEXT, run_id TEXT, PRIMARY KEY (name, run_id)) WITHOUT ROWID;
CREATE INDEX lock_holders_by_run ON lock_holders (run_id);
CREATE TABLE probes (padding TEXT NOT NULL);
"""


class Database(Protocol):
    """Every failure is a `StoreError`. It is used from one thread, and nothing inside a transaction may await."""

    name: str
    format: int
    locks: Locks
    on_lost: Callable[[StoreError], object]  # Told when this process's locks have ended without its doing.

    def query(self, sql: str, values: Sequence[object]) -> list[Any]: ...

    def execute(self, sql: str, values: Sequence[object]) -> object:
        """Inside a transaction, it may wait for the next query or the commit."""

    def add_entries(self, rows: Sequence[Sequence[object]]) -> Sequence[int]:
        """Their positions."""

    def try_entries(self, rows: Sequence[Sequence[object]], keys: Iterable[str]) -> Sequence[int] | None:
        """`add_entries` as a transaction of its own. None means that a thread has an entry of that `seq` already."""

    def transaction(self, keys: Iterable[str] | None) -> AbstractContextManager[object]:
        """No other that shares one of its `keys` goes on at the same time. With None it reads one moment's state."""

    def sync(self) -> None:
        """Makes what is stored outlast a power cut. It blocks, and may be called from any thread."""

    def check_attached(self) -> None:
        """Raises if what this process writes is no longer what other processes would read."""

    def migrating(self) -> AbstractContextManager[Attempt]:
        """Inside it, this process is in the way of no other's migration."""

    def close(self) -> None: ...


@lru_cache(64)
def insert(count: int) -> str:
    """The statement that adds so many entries."""
    rows = ",".join(["(?,?,?,?,?,?,?,?,?,?,?)"] * count)
    columns = "id, type, thread_id, run_id, root_id, ms, seq, payload, hidden, hash, format"
    return f"INSERT INTO entries ({columns}) VALUES {rows}"


def check_format(name: str, version: int) -> None:
    if version > FORMAT:
        raise StoreError(f"{name} has log format {version}, and this Axon reads up to {FORMAT}. Upgrade Axon.")
