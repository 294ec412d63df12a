"""The log: appends entries to hash-chained threads, and reads them back."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from math import inf
from typing import Any, Protocol

from msgspec import UNSET, Struct
from msgspec.structs import astuple

from axon.core.entries import TYPE_NAMES, AttachmentRef, Entry, Event, Payload, Sent, SetAside, Stored, Time
from axon.core.errors import AxonError, InputError, NotFound, StoreError, clip
from axon.core.ids import new_id, now_ms, root_of
from axon.core.json import to_json
from axon.core.secrets.masking import Secrets
from axon.store import attachments, event_rows, projections
from axon.store.backends.base import Database
from axon.store.formats.rows import (
    COLUMNS,
    EMPTY_HEAD,
    HIDDEN,
    MAX_SEQ,
    PAYLOAD,
    POSITION,
    SEQ,
    Head,
    entry_hash,
    read_entry,
)
from axon.store.formats.schema import FORMAT

PAGE_BYTES = 1 << 20
MAX_POSITION = 1 << 62
LONGEST_NAME = 256
THREAD_ID = re.compile(r"th_(?:[0-9a-f]{21}|[0-9a-f]{32})")
QUICK_COMMIT_ENTRIES = 32
ROW_OVERHEAD_BYTES = 200  # About what an entry takes beside its payload.
LONGEST_SOLO_SECONDS = 0.002  # How long a lone writer may go on committing before it lets the event loop run.
PROBE_SECONDS = 2
PROBE_BYTES = 1 << 18
# A thread's own row keeps up with its entries only where a run starts or ends. This gives its true end.
SELECT_THREADS = (
    "SELECT t.id, name, principal, created_ms, updated_ms, coalesce(e.seq, t.seq) AS seq, coalesce(e.hash, t.hash)"
    " FROM threads t LEFT JOIN entries e ON e.thread_id = t.id AND e.seq > t.seq"
    " AND e.seq = (SELECT max(seq) FROM entries WHERE thread_id = t.id)"
)
UPSERT_THREAD = (
    "INSERT INTO threads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"
    " ON CONFLICT (id) DO UPDATE SET updated_ms = ?5, seq = ?6, hash = ?7"
)
_LOOK_UP_THREAD = (
    "SELECT (SELECT id FROM threads WHERE id = ?1 AND principal = ?2), coalesce("
    "(SELECT thread_id FROM versions WHERE chat_id = ?3 ORDER BY number DESC, thread_id DESC LIMIT 1),"
    " (SELECT id FROM threads WHERE id = ?3))"
)


class Thread(Struct, eq=False):
    """A sequence of entries with one hash chain. It is stored with its first entry.

    `seq` and `hash` are those of the last entry that this process wrote. Another may have added more since.
    """

    id: str
    principal: str
    name: str | None = None
    seq: int = 0
    hash: bytes = b""
    must_exist: bool = False  # It was found by its id or as a version, so no write may bring it back once deleted.


class Writer(Protocol):
    """A run, as the log sees it."""

    id: str
    thread: Thread
    is_resumed: bool  # Its run was in the log before it began to write.

    def on_stored(self, entry: Entry, position: int, size: int) -> None: ...

    def on_store_error(self, error: AxonError) -> None: ...


class _Pending(Struct):
    """An entry that has been appended, and not yet committed. `hidden` says where secrets were redacted."""

    writer: Writer
    id: str
    type: str
    ms: int
    payload: Payload
    json: bytes
    hidden: str
    files: dict[str, bytes] | None  # The bytes of its attachments, by digest.


class _Chained(Struct):
    """A batch that has been hashed onto the ends of its threads, and the heads that they have with it."""

    rows: list[Sequence[object]]
    entries: list[Entry]
    heads: dict[str, Head]


class _Deleted(Exception):
    """Stops a commit that would bring back runs which have been deleted. Its arguments are the ids of their roots."""


_Committed = tuple[_Chained, Sequence[int]]  # With the position of each entry.


class Log:
    """The append-only record of all runs, in a database that any number of processes share.

    The entries of one pass of the event loop share a transaction. Nobody sees an entry before it is stored.
    """

    def __init__(self, database: Database, secrets: Secrets) -> None:
        self.database = database
        self.secrets = secrets
        self.locks = database.locks
        self.sync = database.sync
        self.on_lost: Callable[[StoreError], object] = lambda error: None  # Called when this process loses its locks.
        self.on_message: Callable[[], object] = lambda: None  # Called when this process has added to the inbox.
        self._pending: list[_Pending] = []
        self._files_in_hand: dict[str, bytes] = {}  # Of the entry that is being handed to its writer.
        self._is_flush_scheduled = False
        self._is_unchecked = False  # It has committed since it last checked that the database is still attached.
        self._solo_until = 0.0
        self._last_joiner = ""  # The id of the run that last called `join_commit`.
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
        """Fails all that is pending. Another process may have these runs by now, so no more of theirs is stored."""
        batch = self._pending
        self._pending = []
        self.on_lost(failure)
        _report_failure(batch, failure)

    def thread(self, principal: str, name: str | None = None) -> Thread:
        """The principal's thread with that id, or the newest version of its chat of that name.

        An unknown name, or none, gives a new thread. An id that is not the principal's raises, whoever's it is.
        """
        if name is None:
            return Thread(new_id("th"), principal)
        check_thread_name(name)
        is_id = THREAD_ID.fullmatch(name)
        if is_id:
            self.flush()  # Its first entry may still be pending.
        # Derived from the name, so that processes which create it at once agree.
        chat_id = f"th_{sha256(to_json([principal, name])).hexdigest()[:32]}"
        ((by_id, by_name),) = self.query(_LOOK_UP_THREAD, name, principal, chat_id)
        if by_id:
            return Thread(by_id, principal, must_exist=True)
        if is_id and not by_name:
            raise unknown_thread(name)
        return Thread(by_name or chat_id, principal, name, must_exist=by_name not in (None, chat_id))

    def append(self, writer: Writer, id: str, payload: Stored, ms: int | None = None) -> None:
        """Queues an entry, with its secrets redacted. It is stored by the next pass of the event loop."""
        files = None
        if attachments.in_payload(payload):
            payload, files = self._detach_files(payload)
        json = to_json(payload)
        hidden = ""
        if self.secrets.occur_in(json):
            payload, hidden = self.secrets.redact_payload(payload)
            json = to_json(payload)
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            asyncio.get_running_loop().call_soon(self._on_loop_pass)
        self._pending.append(
            _Pending(writer, id, TYPE_NAMES[type(payload)], ms or now_ms(), payload, json, hidden, files)
        )

    def _detach_files(self, payload: Stored) -> tuple[Stored, dict[str, bytes]]:
        """Parts a payload from the bytes of its attachments.

        Those that are stored already are read too, since another process may remove them before this entry's commit.
        """
        payload = attachments.masked(payload, self.secrets)
        files = {file.digest: self.read_attachment(file) for file in attachments.in_payload(payload)}
        return attachments.without_bytes(payload), files

    def read_attachment(self, file: AttachmentRef) -> bytes:
        """An attachment's bytes. For an entry that a listener is just being given, that takes no query."""
        if file.inline is not UNSET:
            return file.inline
        if file.digest in self._files_in_hand:
            return self._files_in_hand[file.digest]
        return attachments.read(self.database, file)

    def flush(self) -> None:
        """Stores what is pending, so that it outlasts this process."""
        self._store_pending(check=True)

    async def until_stored(self) -> None:
        """Returns once what is pending is stored.

        Runs that go on together share one commit, in the loop's next pass. A run that is alone need not wait for that.
        """
        if len(self._pending) == 1 and time.monotonic() < self._solo_until:
            self._store_pending(check=False)
        else:
            await asyncio.sleep(0)

    async def join_commit(self, writer: Writer) -> None:
        """Before a flush, gives other runs one pass of the loop to add to the commit. A run that is alone goes on."""
        if writer.id != self._last_joiner:
            self._last_joiner = writer.id
            await asyncio.sleep(0)

    def _on_loop_pass(self) -> None:
        self._is_flush_scheduled = False
        is_solo = len(self._pending) <= 1
        self.flush()
        self._solo_until = time.monotonic() + LONGEST_SOLO_SECONDS if is_solo else 0

    def _store_pending(self, *, check: bool) -> None:
        """Without `check`, the flush that is scheduled finds out whether the database is still attached."""
        batch = self._pending
        if not (batch or self._is_unchecked):
            return
        self._pending = []
        self._is_unchecked = not check
        try:
            stored = self._commit(batch) if batch else ()
            if check:
                self.database.check_attached()
        except StoreError as failure:
            self._failure = failure
            self._next_probe = time.monotonic() + PROBE_SECONDS
            _report_failure(batch, failure)
            return
        for pending, entry, position in stored:
            self._files_in_hand = pending.files or {}
            pending.writer.on_stored(entry, position, len(pending.json))
        self._files_in_hand = {}

    def _commit(self, batch: list[_Pending]) -> Iterable[tuple[_Pending, Entry, int]]:
        """Stores a batch: in one statement if it can, which is most of the time, and otherwise in a transaction."""
        self.migrate()
        try:
            chained, positions = self._try_quick_commit(batch) or self._full_commit(batch)
        except _Deleted as deleted:
            lost = [pending for pending in batch if root_of(pending.writer.id) in deleted.args]
            batch = [pending for pending in batch if root_of(pending.writer.id) not in deleted.args]
            _report_failure(lost, NotFound("The run has been deleted, along with its thread."))
            return self._commit(batch) if batch else ()
        for pending in batch:
            thread = pending.writer.thread
            thread.seq, thread.hash = chained.heads[thread.id]
        return zip(batch, chained.entries, positions, strict=True)

    def _try_quick_commit(self, batch: list[_Pending]) -> _Committed | None:
        """Stores a batch with one INSERT, trusting the heads that this process remembers.

        None means that nothing was stored: the batch needs more than that, or another writer has added to a thread.
        """
        if len(batch) > QUICK_COMMIT_ENTRIES:
            return None
        heads = {}
        for pending in batch:
            thread = pending.writer.thread
            if not thread.hash or pending.files or projections.affects_projections(pending.payload):
                return None
            heads[thread.id] = (thread.seq, thread.hash)
        chained = _chain(batch, heads)
        positions = self.database.try_entries(chained.rows, _lock_keys(batch))
        return None if positions is None else (chained, positions)

    def _full_commit(self, batch: list[_Pending]) -> _Committed:
        """Stores a batch in a transaction that reads its threads' heads, and updates the tables that index the log."""
        database = self.database
        threads = {pending.writer.thread.id: pending.writer.thread for pending in batch}
        database.check_attached()  # If this process has lost its locks, another may own these runs by now.
        with database.transaction(_lock_keys(batch)):
            heads = self._read_heads(list(threads))
            self._check_not_deleted(batch, heads)
            # The threads whose rows must be written. A detached writer may add to one after its last run has ended.
            changed = {id for id, thread in threads.items() if id not in heads or not thread.hash}
            chained = _chain(batch, heads)
            positions = database.add_entries(chained.rows)
            for pending, entry, position in zip(batch, chained.entries, positions, strict=True):
                if pending.files:
                    attachments.store(database, pending.files)
                    attachments.note_references(database, entry)
                if projections.affects_projections(entry.payload):
                    projections.update(database.execute, entry, position)
                    changed.add(entry.thread_id)
            for id in changed:
                thread = threads[id]
                seq, hash = chained.heads[id]
                row = (id, thread.name, thread.principal, batch[0].ms, batch[-1].ms, seq, hash)
                database.execute(UPSERT_THREAD, row)
        return chained, positions

    def _check_not_deleted(self, batch: list[_Pending], heads: dict[str, Head]) -> None:
        """A deletion waits for the runs that are going on. It cannot know of one that is about to start or resume."""
        writers = {pending.writer for pending in batch}
        resumed = [writer.id for writer in writers if writer.is_resumed and not writer.thread.hash]
        deleted = [root_of(id) for id in resumed if not self.query("SELECT 1 FROM runs WHERE id = ?", id)]
        deleted += [root_of(each.id) for each in writers if each.thread.must_exist and each.thread.id not in heads]
        if deleted:
            raise _Deleted(*deleted)

    def _read_heads(self, thread_ids: list[str]) -> dict[str, Head]:
        rows = self.database.query(f"{SELECT_THREADS} WHERE t.id IN ({_placeholders(thread_ids)})", thread_ids)
        return {id: (seq, hash) for id, *_, seq, hash in rows}

    def transaction(self, *keys: str) -> AbstractContextManager[object]:
        """A write transaction, which excludes all others that share a key. Nothing inside it may await."""
        self.migrate()
        return self.database.transaction(keys)

    def snapshot(self) -> AbstractContextManager[object]:
        """A read transaction, in which every query sees the log as it was at one moment."""
        return self.database.transaction(None)

    def query(self, sql: str, *values: object) -> list[Any]:
        return self.database.query(sql, values)

    def write(self, sql: str, *values: object) -> None:
        """Executes one statement that changes a table. Entries go through `append`."""
        self.migrate()
        self.database.execute(sql, values)

    def scan(self, sql: str, values: Sequence[object], start: object, *, key_column: int) -> Iterator[Any]:
        """Yields any number of rows, fetched a page at a time.

        The last placeholder of `sql` says where a page starts: at `start`, and then at the last row's `key_column`.
        """
        page_size = 16
        while True:
            rows = self.database.query(f"{sql} LIMIT {page_size}", (*values, start))
            yield from rows
            if len(rows) < page_size:
                return
            start = rows[-1][key_column]
            page_size = min(page_size * 4, 1024)

    def read_thread(self, thread_id: str, after_seq: int, max_bytes: float = inf) -> Iterator[Entry]:
        """A thread's entries in order. It stops after the one that goes over `max_bytes`."""
        sql = f"SELECT {COLUMNS} FROM entries WHERE thread_id = ? AND seq > ? ORDER BY seq"
        rows = self.scan(sql, (thread_id,), after_seq, key_column=SEQ)
        return map(read_entry, _limit_bytes(rows, max_bytes))

    def read_backwards(self, thread_id: str, types: Collection[str]) -> Iterator[Entry]:
        """A thread's entries of those types, the latest first."""
        condition = f"thread_id = ? AND +type IN ({_placeholders(types)}) AND seq < ?"
        sql = f"SELECT {COLUMNS} FROM entries WHERE {condition} ORDER BY seq DESC"
        return map(read_entry, self.scan(sql, (thread_id, *types), MAX_SEQ, key_column=SEQ))

    def first_entry(self, condition: str, *values: object) -> Entry | None:
        """The first entry that an SQL condition selects. The condition may end in an ORDER BY."""
        rows = self.query(f"SELECT {COLUMNS} FROM entries WHERE {condition} LIMIT 1", *values)
        return read_entry(rows[0]) if rows else None

    def at(self, position: int) -> Entry | None:
        return self.first_entry("position = ?", position)

    def last_of(self, thread_id: str, type: str) -> Entry | None:
        """A thread's latest entry of that type."""
        return self.first_entry("thread_id = ? AND +type = ? ORDER BY seq DESC", thread_id, type)

    def read_page(self, run_id: str, after: int, until: int = MAX_POSITION) -> list[tuple[Entry, int]]:
        """The next entries of a run and all below it, after that position. Each comes with its own position."""
        rows = _limit_bytes(self._tree_rows(run_id, after, until), PAGE_BYTES)
        return [(read_entry(row), row[POSITION]) for row in rows]

    def read_run(self, run_id: str, after: int, until: int = MAX_POSITION) -> tuple[list[Entry], int]:
        """The entries of `read_page`, and the position to go on from."""
        page = self.read_page(run_id, after, until)
        last_position = page[-1][1] if page else after
        return [entry for entry, _ in page], last_position

    def read_tree(self, run_id: str) -> Iterator[Entry]:
        """Every entry of a run and all below it."""
        return map(read_entry, self._tree_rows(run_id, 0))

    def read_tree_after(self, run_id: str, after: int, *, reveal: bool) -> Iterator[tuple[Entry, int]]:
        """Those after a position, each with its own. With `reveal`, secrets have their true values."""
        for row in self._tree_rows(run_id, after):
            if reveal and row[HIDDEN]:
                row = list(row)
                row[PAYLOAD] = self.secrets.reveal(row[PAYLOAD], row[HIDDEN])
            yield read_entry(row), row[POSITION]

    def spans(self, root_id: str) -> dict[str, tuple[int, int]]:
        """For each run of a tree, the position before its first entry and that of its last."""
        sql = "SELECT run_id, min(position) - 1, max(position) FROM entries WHERE root_id = ? GROUP BY run_id"
        return {run_id: (after, until) for run_id, after, until in self.query(sql, root_id)}

    def read_all(self, types: Collection[str]) -> Iterator[tuple[Entry, int]]:
        """Every entry of those types in the whole log, with its position."""
        sql = f"SELECT {COLUMNS} FROM entries WHERE type IN ({_placeholders(types)}) AND position > ? ORDER BY position"
        rows = self.scan(sql, list(types), 0, key_column=POSITION)
        return ((read_entry(row), row[POSITION]) for row in rows)

    def _tree_rows(self, run_id: str, after: int, until: int = MAX_POSITION) -> Iterator[Any]:
        # The ids below a run start with its own id and a dot, and "/" is the character after the dot.
        condition = "root_id = ? AND id > ? AND id < ? AND position <= ? AND position > ? ORDER BY position"
        values = (root_of(run_id), f"{run_id}.", f"{run_id}/", until)
        return self.scan(f"SELECT {COLUMNS} FROM entries WHERE {condition}", values, after, key_column=POSITION)


def check_thread_name(name: object) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise InputError(f"{clip(repr(name), 60)} cannot name a thread. Use 1 to {LONGEST_NAME} printable characters.")


def unknown_thread(name: str) -> NotFound:
    return NotFound(f"There is no thread {clip(name, 80)!r}.")


def _report_failure(batch: list[_Pending], failure: AxonError) -> None:
    for writer in {pending.writer for pending in batch}:
        writer.on_store_error(failure)


def _lock_keys(batch: list[_Pending]) -> Iterator[str]:
    """The keys that a commit locks. With a run's root among them, its entries commit in the order of position."""
    for writer in {pending.writer for pending in batch}:
        yield writer.thread.id
        yield root_of(writer.id)
    if any(type(pending.payload) in (Sent, SetAside) for pending in batch):
        yield event_rows.LOCK  # Or two commits with the same keys of events could each wait for the other.
    if any(pending.files for pending in batch):
        yield attachments.LOCK


def _chain(batch: list[_Pending], heads: dict[str, Head]) -> _Chained:
    """Numbers and hashes each entry after the head of its thread. It moves `heads` on as it goes."""
    rows: list[Sequence[object]] = []
    entries: list[Any] = []
    for pending in batch:
        writer, id, type, ms, payload, json, hidden, _ = astuple(pending)
        thread_id = writer.thread.id
        run_id = writer.id
        last_seq, last_hash = heads.get(thread_id, EMPTY_HEAD)
        seq = last_seq + 1
        hash = entry_hash(last_hash, id, type, thread_id, run_id, ms, seq, json, hidden, FORMAT)
        heads[thread_id] = (seq, hash)
        rows.append((id, type, thread_id, run_id, root_of(id), ms, seq, json.decode(), hidden, hash, FORMAT))
        entries.append(Event(id, type, thread_id, run_id, Time(ms, seq), payload))
    return _Chained(rows, entries, heads)


def _limit_bytes(rows: Iterator[Any], max_bytes: float) -> Iterator[Any]:
    """The rows up to and including the one that goes over `max_bytes`."""
    total = 0
    for row in rows:
        yield row
        total += len(row[PAYLOAD]) + ROW_OVERHEAD_BYTES
        if total > max_bytes:
            return


def _placeholders(values: Collection[object]) -> str:
    return ",".join("?" * len(values))
