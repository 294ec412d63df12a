"""Reads an export into the log, checking each thread's hash chain on the way."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from hashlib import sha256

import msgspec

from axon.core.entries import Entry
from axon.core.errors import InputError
from axon.core.ids import root_of
from axon.store import attachments, chats, projections
from axon.store.export import event_lines
from axon.store.export.lines import AttachmentLine, EntryLine, EventLine, HeaderLine, ThreadLine
from axon.store.formats.rows import EMPTY_HEAD, Head, entry_hash, read_entry
from axon.store.formats.schema import check_format
from axon.store.log import UPSERT_THREAD, Log

BATCH_SIZE = 500

_AnyLine = HeaderLine | ThreadLine | EntryLine | AttachmentLine | EventLine
_decode = msgspec.json.Decoder(_AnyLine).decode
_BAD_INPUT = (msgspec.DecodeError, ValueError, RecursionError)


class Imported(msgspec.Struct, frozen=True):
    """How many threads grew, how many entries were new, and how many new events wait to be taken."""

    threads: int
    entries: int
    events: int


def load(log: Log, lines: Iterable[bytes], source: str) -> Imported:
    """Imports all of an export or nothing."""
    loader = _Loader(log)
    number = 0
    with log.transaction("import", attachments.LOCK):
        try:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    loader.add(_decode(line.removeprefix(BOM_UTF8) if number == 1 else line))
        except _BAD_INPUT as error:
            place = f"{source}:{number}" if number else source
            hint = " Give the file as `axon export` wrote it: UTF-8, not compressed." if number == 1 else ""
            raise _refusal(place, error, hint) from None
        try:
            return loader.finish()
        except _BAD_INPUT as error:
            raise _refusal(source, error) from None


def _refusal(place: str, error: Exception, hint: str = "") -> InputError:
    return InputError(f"{place}: {str(error).rstrip('.')}.{hint} Nothing was imported.")


class _Loader:
    """Takes the lines of one export in order, and stores what the log lacks. Bad input raises `ValueError`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._header: HeaderLine | None = None
        self._threads: dict[str, ThreadLine] = {}
        self._file_heads: dict[str, Head] = {}  # How far the lines have come in each thread.
        self._stored_heads: dict[str, Head] = {}  # The last entry that the log and the file must both have.
        self._batch: list[tuple[Entry, Sequence[object]]] = []
        self._digests: set[str] = set()  # Of the attachments that the new entries refer to.
        self._entries_added = 0
        self._events_read = 0
        self._events_added = 0

    def add(self, line: _AnyLine) -> None:
        is_first = self._header is None
        if isinstance(line, HeaderLine) != is_first:
            raise ValueError("give one whole file that `axon export` wrote")
        if isinstance(line, HeaderLine):
            check_format("That export", line.format)
            self._header = line
        elif isinstance(line, ThreadLine):
            self._add_thread(line)
        elif isinstance(line, EntryLine):
            self._add_entry(line)
        elif isinstance(line, AttachmentLine):
            self._add_attachment(line)
        else:
            self._add_event(line)

    def finish(self) -> Imported:
        """Stores the rest."""
        self._store_batch()
        if not self._is_complete():
            raise ValueError("its end is missing. Export it again")
        for digest in self._digests:
            if not attachments.is_stored(self._log.database, digest):
                raise ValueError(f"the attachment {digest} is missing from it. Export it again")
        grown = 0
        for id, thread in self._threads.items():
            stored_seq, _ = self._stored_heads[id]
            if thread.seq > stored_seq:
                seq, hash = self._file_heads[id]
                row = (id, thread.name, thread.principal, thread.created_ms, thread.updated_ms, seq, hash)
                self._log.database.execute(UPSERT_THREAD, row)
                grown += 1
            if thread.title:
                chats.import_title(self._log, id, thread.title, is_newer=thread.seq > stored_seq)
        event_lines.reopen_waits(self._log)
        return Imported(threads=grown, entries=self._entries_added, events=self._events_added)

    def _is_complete(self) -> bool:
        header = self._header
        if header is None or len(self._threads) != header.threads or self._events_read != header.events:
            return False
        return all(self._file_heads[id] == (line.seq, bytes.fromhex(line.hash)) for id, line in self._threads.items())

    def _add_thread(self, line: ThreadLine) -> None:
        self._threads[line.id] = line
        self._file_heads[line.id] = EMPTY_HEAD
        sql = "SELECT seq, hash FROM entries WHERE thread_id = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
        rows = self._log.query(sql, line.id, line.seq)
        self._stored_heads[line.id] = rows[0] if rows else EMPTY_HEAD

    def _add_entry(self, line: EntryLine) -> None:
        seq = line.time.seq
        json = bytes(line.payload)
        hash = self._extend_chain(line, json)
        stored_seq, stored_hash = self._stored_heads[line.thread_id]
        if seq == stored_seq and hash != stored_hash:
            name = self._threads[line.thread_id].name or line.thread_id
            raise ValueError(f"the thread {name} is here already, with another history")
        if seq <= stored_seq:
            return
        identity = (line.id, line.type, line.thread_id, line.run_id)
        no_position = 0
        entry = read_entry((*identity, line.time.ms, seq, json, no_position, line.hidden, line.format))
        row = (*identity, root_of(line.id), line.time.ms, seq, json.decode(), line.hidden, hash, line.format)
        self._batch.append((entry, row))
        if len(self._batch) >= BATCH_SIZE:
            self._store_batch()

    def _add_attachment(self, line: AttachmentLine) -> None:
        if sha256(line.data).hexdigest() != line.digest:
            raise ValueError("this attachment does not match its digest, so the file has been changed. Export it again")
        self._store_batch()
        if self._log.query("SELECT 1 FROM attachment_refs WHERE digest = ? LIMIT 1", line.digest):
            attachments.store(self._log.database, {line.digest: line.data})

    def _add_event(self, line: EventLine) -> None:
        self._store_batch()  # It may be reserved for a wait that one of those entries opens.
        self._events_read += 1
        self._events_added += event_lines.merge(self._log, line)

    def _extend_chain(self, line: EntryLine, json: bytes) -> bytes:
        """Checks that the entry follows the last one of its thread, and returns its hash."""
        if line.thread_id in self._file_heads:
            last_seq, last_hash = self._file_heads[line.thread_id]
            seq = line.time.seq
            hash = entry_hash(
                last_hash,
                line.id,
                line.type,
                line.thread_id,
                line.run_id,
                line.time.ms,
                seq,
                json,
                line.hidden,
                line.format,
            )
            if seq == last_seq + 1 and hash.hex() == line.hash:
                self._file_heads[line.thread_id] = (seq, hash)
                return hash
        raise ValueError("this entry breaks its thread's hash chain, so the file has been changed. Export it again")

    def _store_batch(self) -> None:
        if not self._batch:
            return
        database = self._log.database
        positions = database.add_entries([row for _, row in self._batch])
        for (entry, _), position in zip(self._batch, positions, strict=True):
            if entry.type != "event:sent":  # Its event may have been taken since, by a run that is not in the file.
                projections.update(database.execute, entry, position)
            event_lines.note_taken(self._log, entry)
            self._digests.update(attachments.note_references(database, entry))
        self._entries_added += len(self._batch)
        self._batch = []
