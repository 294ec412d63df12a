"""Writes threads and events out as the lines of an export."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from axon.core.entries import Time
from axon.core.errors import NotFound, clip
from axon.store import chats, queries
from axon.store.export import event_lines
from axon.store.export.lines import AttachmentLine, EntryLine, HeaderLine, ThreadLine
from axon.store.log import SELECT_THREADS, Log

_SELECT_ENTRIES = "SELECT position, seq, id, type, thread_id, run_id, ms, payload, hidden, hash, format FROM entries"


def export(log: Log, thread_ids: Sequence[str]) -> Iterator[bytes]:
    """The lines for those threads and all that share a run with them. With no ids, the lines for everything."""
    encode = msgspec.json.Encoder().encode
    with log.snapshot():
        groups = queries.thread_groups(log) if thread_ids else {}
        wanted = sorted({member for id in thread_ids for member in groups.get(id, [id])})
        threads = _thread_rows(log, wanted)
        event_count, events = event_lines.select(log, wanted)
        yield encode(HeaderLine(format=log.database.format, threads=len(threads), events=event_count))
        for row in threads:
            yield encode(_thread_line(row, chats.title(log, row[0])))
        for row in _entry_rows(log, wanted):
            yield encode(_entry_line(row))
        yield from map(encode, _attachment_lines(log, wanted))
        yield from map(encode, events)


def _thread_rows(log: Log, wanted: list[str]) -> list[Any]:
    if not wanted:
        return list(log.scan(f"{SELECT_THREADS} WHERE t.id > ? ORDER BY t.id", (), "", key_column=0))
    rows = []
    for id in wanted:
        found = log.query(f"{SELECT_THREADS} WHERE t.id = ?", id)
        if not found:
            raise NotFound(f"There is no thread {clip(id, 80)!r}.")
        rows += found
    return rows


def _entry_rows(log: Log, wanted: list[str]) -> Iterable[Any]:
    """The entries, in the order of their positions."""
    if not wanted:
        return log.scan(f"{_SELECT_ENTRIES} WHERE position > ? ORDER BY position", (), 0, key_column=0)
    sql = f"{_SELECT_ENTRIES} WHERE thread_id = ? AND seq > ? ORDER BY seq"
    return sorted(row for id in wanted for row in log.scan(sql, (id,), 0, key_column=1))


def _attachment_lines(log: Log, wanted: list[str]) -> Iterator[AttachmentLine]:
    """The attachments that those threads refer to. Only one is in memory at a time."""
    if not log.is_migrated:
        return
    sql = "SELECT DISTINCT digest FROM attachment_refs"
    rows = [row for id in wanted for row in log.query(f"{sql} WHERE thread_id = ?", id)] if wanted else log.query(sql)
    for (digest,) in sorted(set(rows)):
        for (data,) in log.query("SELECT data FROM attachments WHERE digest = ?", digest):
            yield AttachmentLine(digest=digest, data=data)


def _thread_line(row: Any, title: str | None) -> ThreadLine:
    id, name, principal, created_ms, updated_ms, seq, hash = row
    return ThreadLine(
        id=id,
        name=name,
        principal=principal,
        created_ms=created_ms,
        updated_ms=updated_ms,
        seq=seq,
        hash=hash.hex(),
        title=title,
    )


def _entry_line(row: Any) -> EntryLine:
    _, seq, id, type, thread_id, run_id, ms, payload, hidden, hash, format = row
    return EntryLine(
        id=id,
        type=type,
        thread_id=thread_id,
        run_id=run_id,
        time=Time(ms, seq),
        payload=msgspec.Raw(payload),
        hidden=hidden,
        hash=hash.hex(),
        format=format,
    )
