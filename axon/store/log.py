"""The log: appends entries to hash-chained threads, and reads them back."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from math import inf
from typing import Any, Protocol

from msgspec import Struct

from axon.core.entries import TYPE_NAMES, Entry, Event, Payload, Stored, Time
from axon.core.errors import AxonError, InputError, StoreError, clip
from axon.core.ids import new_id, now_ms, root_of
from axon.core.json import to_json
from axon.core.secrets.masking import Secrets
from axon.store import projections
from axon.store.backends.base import Database
from axon.store.rows import COLUMNS, chain, read_entry
from axon.store.schema import FORMAT

PAGE_BYTES = 1 << 20
LONGEST_NAME = 256
QUICK = 32
PROBE_SECONDS = 2
PROBE_BYTES = 1 << 18
# A thread's own row keeps up with its entries only where a run starts or ends. This gives its true end.
HEADS = (
    "SELECT t.id, name, principal, created_ms, updated_ms, coalesce(e.seq, t.seq) AS seq, coalesce(e.hash, t.hash)"
    " FROM threads t LEFT JOIN entries e ON e.thread_id = t.id AND e.seq > t.seq"
    " AND e.seq = (SELECT max(seq) FROM entries WHERE thread_id = t.id)"
)
SET_HEAD = (
    "INSERT INTO threads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"
    " ON CONFLICT (id) DO UPDATE SET updated_ms = ?5, seq = ?6, hash = ?7"
)


class Thread(Struct, eq=False):
    """A thread is stored with its first entry. `seq` and `link` are of the last that this process wrote to it."""

    id: str
    principal: str
    name: str | None = None
    seq: int = 0
    link: bytes = b""


class Writer(Protocol):
    """A run, as the log sees it."""

    id: str
    thread: Thread

    def on_stored(self, entry: Entry, position: int, size: int) -> None: ...

    def on_store_error(self, error: AxonError) -> None: ...


_Pending = tuple[Writer, str, str, int, Payload, bytes, str]


class Log:
    """Entries of one pass of the event loop share a transaction. Nobody sees one before it is stored."""

    def __init__(self, database: Database, secrets: Secrets) -> None:
        self.database, self.secrets, self.locks, self.sync = database, secrets, database.locks, database.sync
        self.on_lost: Callable[[StoreError], object] = id
        self.on_message: Callable[[], object] = lambda: None  # Called when this process has added to the inbox.
        self._pending: list[_Pending] = []
        self._failure: StoreError | None = None  # Of the last write that failed, until a probe succeeds.
        self._next_probe = 0.0
        database.on_lost = self._lose_all

    def close(self) -> None:
        self.flush()
        self.database.close()

    @property
    def is_migrated(self) -> bool:
        return self.database.format == FORMAT

    def migrate(self) -> None:
        """Brings an older log up to the present format. Every write begins with this, and no read does."""
        if not self.is_migrated:
            from axon.store.migration import migrate

            migrate(self.database)

    def check_health(self) -> None:
        """Raises if the log cannot be used. After a failed write, that lasts until a trial write succeeds."""
        self.query("SELECT 1")
        self.database.check_attached()
        if self._failure is None:
            return
        if time.monotonic() < self._next_probe:
            raise StoreError(str(self._failure))
        self._next_probe = time.monotonic() + PROBE_SECONDS
        self.write("INSERT INTO probes VALUES (?)", "x" * PROBE_BYTES)
        self.write("DELETE FROM probes")
        self._failure = None

    def _lose_all(self, failure: StoreError) -> None:
        """Another process may have these runs by now, so nothing more of theirs may be stored."""
        batch, self._pending = self._pending, []
        self.on_lost(failure)
        for writer in {item[0] for item in batch}:
            writer.on_store_error(failure)

    def thread(self, principal: str, name: str | None = None) -> Thread:
        """The principal's thread with that id or name. An unknown name, or none, gives a new one."""
        if name is None:
            return Thread(new_id("th"), principal)
        check_thread_name(name)
        if any(self.query("SELECT 1 FROM threads WHERE id = ? AND principal = ?", name, principal)):
            return Thread(name, principal)
        # Derived from the name, so that processes which create it at once agree.
        return Thread(f"th_{sha256(to_json([principal, name])).hexdigest()[:32]}", principal, name)

    def append(self, writer: Writer, id: str, payload: Stored) -> None:
        json, hidden = to_json(payload), ""
        if self.secrets.occur_in(json):
            payload, hidden = self.secrets.redact_payload(payload)
            json = to_json(payload)
        if not self._pending:
            asyncio.get_running_loop().call_soon(self.flush)
        self._pending.append((writer, id, TYPE_NAMES[type(payload)], now_ms(), payload, json, hidden))

    def flush(self) -> None:
        """Stores what is pending, so that it outlasts this process."""
        if not self._pending:
            return
        batch, self._pending = self._pending, []
        try:
            self.migrate()
            stored = self._commit(batch)
            self.database.check_attached()
        except StoreError as failure:
            self._failure = failure
            self._next_probe = time.monotonic() + PROBE_SECONDS
            for writer in {item[0] for item in batch}:
                writer.on_store_error(failure)
            return
        for (writer, *_, json, _), entry, position in stored:
            writer.on_stored(entry, position, len(json))

    def _commit(self, batch: list[_Pending]) -> Iterable[tuple[_Pending, Entry, int]]:
        database, threads = self.database, {item[0].thread for item in batch}
        positions = None
        if len(batch) <= QUICK and all(
            item[0].thread.link and not projections.affects_projections(item[4]) for item in batch
        ):
            # Most commits are one statement, which fails if another writer has added to one of the threads.
            heads = {thread.id: (thread.seq, thread.link) for thread in threads}
            rows, made = _chained(batch, heads)
            positions = database.try_entries(rows, _keys(batch))
        if positions is None:
            database.check_attached()  # If this process has lost its locks, another may own these runs by now.
            with database.transaction(_keys(batch)):
                named = {thread.id: thread for thread in threads}
                found = database.query(f"{HEADS} WHERE t.id IN (?{',?' * (len(named) - 1)})", list(named))
                rows, made = _chained(batch, heads := {row[0]: row[5:] for row in found})
                positions = database.add_entries(rows)
                for entry, position in zip(made, positions, strict=True):
                    if projections.affects_projections(entry.payload):
                        projections.update(database.execute, entry, position)
                for id, thread in named.items():
                    database.execute(
                        SET_HEAD, (id, thread.name, thread.principal, batch[0][3], batch[-1][3], *heads[id])
                    )
        for thread in threads:
            thread.seq, thread.link = heads[thread.id]
        return zip(batch, made, positions, strict=True)

    def transaction(self, *keys: str) -> AbstractContextManager[object]:
        """Nothing inside it may await. No other that shares a key goes on at the same time."""
        self.migrate()
        return self.database.transaction(keys)

    def snapshot(self) -> AbstractContextManager[object]:
        return self.database.transaction(None)

    def query(self, sql: str, *values: object) -> list[Any]:
        return self.database.query(sql, values)

    def write(self, sql: str, *values: object) -> None:
        """One statement, for the tables that are not views of the entries."""
        self.migrate()
        self.database.execute(sql, values)

    def scan(self, sql: str, values: Sequence[object], start: object, *, at: int) -> Iterator[Any]:
        """Any number of rows, a few at a time. The last placeholder is `start`, then the last row's column `at`."""
        size = 16
        while True:
            rows = self.database.query(f"{sql} LIMIT {size}", (*values, start))
            yield from rows
            if len(rows) < size:
                return
            start, size = rows[-1][at], min(size * 4, 1024)

    def read_thread(self, thread_id: str, after_seq: int, most_bytes: float = inf) -> Iterator[Entry]:
        sql = f"SELECT {COLUMNS} FROM entries WHERE thread_id = ? AND seq > ? ORDER BY seq"
        return map(read_entry, _first(most_bytes, self.scan(sql, (thread_id,), after_seq, at=5)))

    def at(self, position: int) -> Entry | None:
        return next(map(read_entry, self.query(f"SELECT {COLUMNS} FROM entries WHERE position = ?", position)), None)

    def last_of(self, thread_id: str, type: str) -> Entry | None:
        sql = f"SELECT {COLUMNS} FROM entries WHERE thread_id = ? AND +type = ? ORDER BY seq DESC LIMIT 1"
        return next(map(read_entry, self.query(sql, thread_id, type)), None)

    def read_page(self, run_id: str, after: int) -> list[tuple[Entry, int]]:
        """Some of the entries of a run and all below it, with their positions."""
        return [(read_entry(row), row[7]) for row in _first(PAGE_BYTES, self._tree_rows(run_id, after))]

    def read_run(self, run_id: str, after: int) -> tuple[list[Entry], int]:
        """A page's entries, and the position of its last."""
        page = self.read_page(run_id, after)
        return [entry for entry, _ in page], page[-1][1] if page else after

    def read_tree(self, run_id: str, *, reveal: bool = False) -> Iterator[Entry]:
        """With `reveal`, secrets have their true values, as a resumed script needs them."""
        for row in self._tree_rows(run_id, 0):
            if reveal and row[8]:
                row = (*row[:6], self.secrets.reveal(row[6], row[8]), *row[7:])
            yield read_entry(row)

    def read_all(self, types: Collection[str]) -> Iterator[tuple[Entry, int]]:
        condition = f"type IN ({','.join('?' * len(types))}) AND position > ? ORDER BY position"
        rows = self.scan(f"SELECT {COLUMNS} FROM entries WHERE {condition}", list(types), 0, at=7)
        return ((read_entry(row), row[7]) for row in rows)

    def _tree_rows(self, run_id: str, after: int) -> Iterator[Any]:
        condition = "root_id = ? AND id > ? AND id < ? AND position > ? ORDER BY position"
        values = root_of(run_id), f"{run_id}.", f"{run_id}/"
        return self.scan(f"SELECT {COLUMNS} FROM entries WHERE {condition}", values, after, at=7)


def check_thread_name(name: object) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise InputError(f"{clip(repr(name), 60)} cannot name a thread. Use 1 to {LONGEST_NAME} printable characters.")


def _keys(batch: list[_Pending]) -> Iterator[str]:
    """With a run's root as a key too, its entries are committed in the order of their positions."""
    for writer in {item[0] for item in batch}:
        yield from (writer.thread.id, root_of(writer.id))


def _chained(batch: list[_Pending], heads: dict[str, tuple[int, bytes]]) -> tuple[list[Sequence[object]], list[Entry]]:
    """The rows and the entries that follow `heads`, which it moves on."""
    rows: list[Sequence[object]] = []
    made: list[Any] = []
    for writer, id, type, ms, payload, json, hidden in batch:
        thread, run_id = writer.thread.id, writer.id
        seq, link = heads.get(thread) or (0, b"")
        heads[thread] = seq, link = seq + 1, chain(link, id, type, thread, run_id, ms, seq + 1, json, hidden, FORMAT)
        rows.append((id, type, thread, run_id, root_of(id), ms, seq, json.decode(), hidden, link, FORMAT))
        made.append(Event(id, type, thread, run_id, Time(ms, seq), payload))
    return rows, made


def _first(most_bytes: float, rows: Iterator[Any]) -> Iterator[Any]:
    for row in rows:
        yield row
        if (most_bytes := most_bytes - len(row[6]) - 200) < 0:
            return
