"""Threads as JSON Lines, to move them between stores with their hash chains intact."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain as joined
from typing import Any

import msgspec
from msgspec import Raw, Struct

from axon.core.entries import Time
from axon.core.errors import InputError, NotFound, clip
from axon.core.ids import root_of
from axon.store import audit, projections
from axon.store.log import HEADS, SET_HEAD, Log
from axon.store.rows import chain, read_entry
from axon.store.schema import check_format

BATCH = 500


class Line(Struct, tag_field="line", tag=str.lower):
    pass


class Export(Line):
    format: int
    threads: int


class Thread(Line):
    id: str
    name: str | None
    principal: str
    created_ms: int
    updated_ms: int
    seq: int
    hash: str


class Entry(Line):
    """`payload` is the very text that was hashed."""

    id: str
    type: str
    thread_id: str
    run_id: str
    time: Time
    payload: Raw
    hidden: str
    hash: str
    format: int = 1


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Export | Thread | Entry).decode


def export(log: Log, thread_ids: Sequence[str]) -> Iterator[bytes]:
    """Those threads, with all that share a run with them; or else every thread."""
    with log.snapshot():
        groups = audit.groups(log) if thread_ids else {}
        wanted = {each for id in thread_ids for each in groups.get(id, [id])}
        if wanted:
            rows = [row for id in sorted(wanted) for row in log.query(f"{HEADS} WHERE t.id = ?", id)]
        else:
            rows = list(log.scan(f"{HEADS} WHERE t.id > ? ORDER BY t.id", (), "", at=0))
        for id in wanted - {row[0] for row in rows}:
            raise NotFound(f"There is no thread {clip(id, 80)!r}.")
        yield _encode(Export(log.database.format, len(rows)))
        yield from (_encode(Thread(*row[:6], hash=row[6].hex())) for row in rows)  # type: ignore[misc]
        select = (
            "SELECT position, id, type, thread_id, run_id, ms, seq, payload, hidden, hash, format FROM entries WHERE"
        )
        found: Iterable[Any] = log.scan(f"{select} position > ? ORDER BY position", (), 0, at=0)
        if wanted:
            each = (log.scan(f"{select} thread_id = ? AND seq > ? ORDER BY seq", (id,), 0, at=6) for id in wanted)
            found = sorted(joined.from_iterable(each))
        for _, id, type, thread_id, run_id, ms, seq, payload, hidden, link, format in found:
            yield _encode(Entry(id, type, thread_id, run_id, Time(ms, seq), Raw(payload), hidden, link.hex(), format))


def load(log: Log, lines: Iterable[bytes], source: str) -> tuple[int, int]:
    """Stores all or nothing. It gives the counts of the threads and of the entries that were new."""
    loader, number = _Loader(log), 0
    with log.transaction("import"):
        try:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    loader.add(_decode(line.removeprefix(b"\xef\xbb\xbf" * (number == 1))))
            number = 0
            return loader.finish()
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            place = f"{source}:{number}" if number else source
            hint = " Give the file as `axon export` wrote it: UTF-8, not compressed." * (number == 1)
            raise InputError(f"{place}: {str(error).rstrip('.')}.{hint} Nothing was imported.") from None


class _Loader:
    def __init__(self, log: Log) -> None:
        self._log, self._expected = log, -1
        self._threads: dict[str, Thread] = {}
        self._heads: dict[str, tuple[int, bytes]] = {}  # As far as the lines have come.
        self._stored: dict[str, tuple[int, bytes]] = {}  # Where the two must agree.
        self._batch: list[tuple[Any, tuple[object, ...]]] = []
        self._added = 0

    def add(self, line: Export | Thread | Entry) -> None:
        if isinstance(line, Export) != (self._expected < 0):
            raise ValueError("give one whole file that `axon export` wrote")
        if isinstance(line, Export):
            check_format("That export", line.format)
            self._expected = line.threads
        elif isinstance(line, Thread):
            self._threads[line.id], self._heads[line.id] = line, (0, b"")
            sql = "SELECT seq, hash FROM entries WHERE thread_id = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
            self._stored[line.id] = next(iter(self._log.query(sql, line.id, line.seq)), (0, b""))
        else:
            self._add_entry(line)

    def _add_entry(self, line: Entry) -> None:
        id, type, thread, run, ms, seq = line.id, line.type, line.thread_id, line.run_id, line.time.ms, line.time.seq
        last, link = self._heads.get(thread, (-2, b""))
        link = chain(link, id, type, thread, run, ms, seq, json := bytes(line.payload), line.hidden, line.format)
        if seq != last + 1 or link.hex() != line.hash:
            raise ValueError("this entry breaks its thread's hash chain, so the file has been changed. Export it again")
        self._heads[thread], (stored, stored_link) = (seq, link), self._stored[thread]
        if seq == stored and link != stored_link:
            raise ValueError(f"the thread {self._threads[thread].name or thread} is here already, with another history")
        if seq > stored:
            entry = read_entry((id, type, thread, run, ms, seq, json, 0, line.hidden, line.format))
            self._batch.append(
                (entry, (id, type, thread, run, root_of(id), ms, seq, json.decode(), line.hidden, link, line.format))
            )
            if len(self._batch) >= BATCH:
                self._store()

    def _store(self) -> None:
        database, batch, self._batch = self._log.database, self._batch, []
        positions = database.add_entries([row for _, row in batch]) if batch else ()
        for (entry, _), position in zip(batch, positions, strict=True):
            projections.update(database.execute, entry, position)
        self._added += len(batch)

    def finish(self) -> tuple[int, int]:
        self._store()
        whole = all(self._heads[id] == (each.seq, bytes.fromhex(each.hash)) for id, each in self._threads.items())
        if not whole or len(self._threads) != self._expected:
            raise ValueError("its end is missing. Export it again")
        grown = [each for id, each in self._threads.items() if each.seq > self._stored[id][0]]
        for each in grown:
            row = each.id, each.name, each.principal, each.created_ms, each.updated_ms, *self._heads[each.id]
            self._log.database.execute(SET_HEAD, row)
        return len(grown), self._added
