"""What the log needs of a database."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from axon.core.errors import StoreError
from axon.store.backends.locks import Locks

BUSY_SECONDS = 30
ENTRY_COLUMNS = "id, type, thread_id, run_id, root_id, ms, seq, payload, hidden, hash, format"  # Of a row to add.
Execute = Callable[[str, Sequence[object]], object]
Query = Callable[[str, Sequence[Any]], list[Any]]
Migration = Callable[[Query], None]
# Runs a migration in one transaction, unless it is done already. False means that another process is in the way.
Attempt = Callable[[Migration], bool]


class Database(Protocol):
    """A connection to the database that holds the log.

    Every failure is a `StoreError`. It is used from one thread, and nothing inside a transaction may await.
    """

    name: str
    format: int
    locks: Locks
    on_lost: Callable[[StoreError], object]  # Told when this process's locks have ended without its doing.

    def query(self, sql: str, values: Sequence[object]) -> list[Any]: ...

    def execute(self, sql: str, values: Sequence[object]) -> object:
        """Executes a statement. Inside a transaction, it may be held back until the next query or the commit."""

    def add_entries(self, rows: Sequence[Sequence[object]]) -> Sequence[int]:
        """Inserts rows into `entries`, inside a transaction, and returns their positions."""

    def try_entries(self, rows: Sequence[Sequence[object]], keys: Iterable[str]) -> Sequence[int] | None:
        """`add_entries` as a transaction of its own. None means that a thread has an entry of that `seq` already."""

    def transaction(self, keys: Iterable[str] | None) -> AbstractContextManager[object]:
        """A transaction that excludes all others which share one of its `keys`. With None, a read-only snapshot."""

    def sync(self) -> None:
        """Makes what is stored outlast a power cut. It blocks, and may be called from any thread."""

    def try_drop_old_pages(self) -> bool:
        """Drops the earlier versions of rows that its files still hold. False means that a reader is using them."""

    def rewrite(self) -> None:
        """Rebuilds its files from the rows that are there now. Other writers wait meanwhile."""

    def check_attached(self) -> None:
        """Raises if what this process writes is no longer what other processes would read."""

    def migrating(self) -> AbstractContextManager[Attempt]:
        """Gives the function that tries a migration. Meanwhile, this process is in the way of no other's."""

    def close(self) -> None: ...
