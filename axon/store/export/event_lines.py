"""Events as lines of an export. No thread's chain holds them, so an import merges each with what the log knows."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from axon.core.entries import Entry, Sent, WaitEnd
from axon.core.ids import now_ms
from axon.store import event_rows
from axon.store.event_rows import KEPT_MS
from axon.store.export.lines import EventLine
from axon.store.log import Log

_SELECT = "SELECT position, id, name, key, sender, ms, status, run_id, wait_id, reason, payload, hidden FROM events"
_INSERT = "INSERT INTO events (id, name, key, sender, ms, status, run_id, wait_id, reason, payload, hidden)"
_IS_KEY_FREE = "NOT EXISTS (SELECT 1 FROM events other WHERE other.name = ?2 AND other.key = ?3)"
_NO_DATA = b"null"


def select(log: Log, thread_ids: Collection[str]) -> tuple[int, Iterator[EventLine]]:
    """How many events go into an export, and their lines. Without threads, that is all which have not expired."""
    if thread_ids:
        sql = f"{_SELECT} WHERE status = 'reserved' AND run_id IN (SELECT id FROM runs WHERE thread_id = ?)"
        reserved = sorted(row for id in thread_ids for row in log.query(sql, id))
        return len(reserved), map(_line, reserved)
    expired_ms = now_ms() - KEPT_MS
    ((count,),) = log.query(f"SELECT count(*) FROM events WHERE {event_rows.IS_KEPT}", expired_ms)
    sql = f"{_SELECT} WHERE {event_rows.IS_KEPT} AND position > ? ORDER BY position"
    return count, map(_line, log.scan(sql, (expired_ms,), 0, key_column=0))


def _line(row: Any) -> EventLine:
    _, id, name, key, sender, ms, status, run_id, wait_id, reason, payload, hidden = row
    return EventLine(
        id=id,
        name=name,
        key=key,
        sender=sender,
        ms=ms,
        status="stored" if status == "new" else status,
        run_id=run_id,
        wait_id=wait_id,
        reason=reason,
        payload=msgspec.Raw(payload or _NO_DATA),
        hidden=hidden,
    )


def note_taken(log: Log, entry: Entry) -> None:
    """Remembers the event that an imported entry took, so that an older export cannot bring it back."""
    end = entry.payload
    if isinstance(end, WaitEnd) and end.event_id and entry.time.ms > now_ms() - KEPT_MS:
        log.write(
            f"{_INSERT} SELECT ?, name, NULL, ?, ?, 'taken', run_id, id, NULL, '', '' FROM waits WHERE id = ?"
            " ON CONFLICT DO NOTHING",
            *(end.event_id, end.sender or "", entry.time.ms, end.wait_id),
        )


def merge(log: Log, line: EventLine) -> bool:
    """Stores an event, once the entries of its export are stored. True means that a run can now take it."""
    has_data = line.status not in ("taken", "pruned")
    if has_data:
        _check_data(line)
    is_expired = line.ms <= now_ms() - KEPT_MS
    if is_expired and not _is_awaited(log, line):
        return False
    key = None if is_expired else line.key
    event_rows.free_old_key(log.database.execute, line.name, key, now_ms())
    is_untaken = line.status in ("stored", "reserved")
    place = ("new", None, None) if is_untaken else (line.status, line.run_id, line.wait_id or "")
    payload = bytes(line.payload).decode() if has_data else ""
    sql = f"{_INSERT} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"
    row = (line.id, line.name, key, line.sender, line.ms, *place, line.reason, payload, line.hidden)
    is_new = bool(log.query(sql, *row))
    if not is_new:
        _merge_with_known(log, line, key)
    if _is_awaited(log, line) and log.query("SELECT 1 FROM events WHERE id = ? AND wait_id IS NULL", line.id):
        assert line.run_id and line.wait_id
        event_rows.reserve(log.database.execute, line.id, line.ms, line.run_id, line.wait_id)
    return is_new and is_untaken


def _check_data(line: EventLine) -> None:
    sent = msgspec.json.decode(line.payload, type=Sent)
    if (sent.event_id, sent.name) != (line.id, line.name):
        raise ValueError("this event does not match its data, so the file has been changed. Export it again")


def _is_awaited(log: Log, line: EventLine) -> bool:
    """Whether the event was reserved for a wait that has nothing else yet in this log."""
    sql = "SELECT 1 FROM waits WHERE id = ? AND run_id = ? AND name = ? AND kind = 'event' AND status = 'pending'"
    return line.status == "reserved" and bool(log.query(sql, line.wait_id, line.run_id, line.name))


def _merge_with_known(log: Log, line: EventLine, key: str | None) -> None:
    """An event that either log has seen taken is taken. What `note_taken` left of one lacks its key."""
    if line.status == "taken":
        event_rows.take(log.database.execute, line.id, line.run_id, line.wait_id or "")
    sql = f"UPDATE events SET key = ?3, ms = ?4 WHERE id = ?1 AND status = 'taken' AND key IS NULL AND {_IS_KEY_FREE}"
    log.write(sql, line.id, line.name, key, line.ms)


def reopen_waits(log: Log) -> None:
    """Has each wait go on whose event, as the import shows, another run has taken."""
    stale = (
        "FROM inbox WHERE kind = 'event' AND NOT EXISTS"
        " (SELECT 1 FROM events e WHERE e.id = inbox.value AND e.status = 'reserved' AND e.wait_id = inbox.id)"
    )
    log.write(f"UPDATE waits SET status = 'pending' WHERE id IN (SELECT id {stale})")
    log.write(f"DELETE {stale}")
