"""Events: storing one, and reserving it for the wait that is to take it. `store/event_rows.py` has their states."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from axon.core.entries import Sent
from axon.core.errors import Busy, InputError, NotFound, StoreError, clip
from axon.core.ids import new_id, now_ms, root_of
from axon.core.json import to_json
from axon.store import event_rows
from axon.store.event_rows import IS_KEPT, KEPT_MS, LOCK, MAY_FIT
from axon.store.log import MAX_POSITION, Log
from axon.store.queries import Page
from axon.store.waiting.event_data import to_event_data

LONGEST_NAME = 256  # In characters. It holds for a key too.
LARGEST_DATA = 256 << 10  # In bytes of JSON.
MAX_STORED = 100_000  # Events that no run waits for.
_SELECT = "SELECT position, id, name, key, sender, ms, status, run_id, reason, payload FROM events"


class StoredEvent(Struct, frozen=True):
    """An event. `status` is stored, standby, reserved, taken, set_aside or pruned. `reason` says why it was set aside.

    `run_id` is the run that it went to. One that has been taken has its `data` only in that run's entries.
    """

    id: str
    name: str
    key: str | None
    sender: str
    sent_ms: int
    status: str
    run_id: str | None
    reason: str | None
    data: Any


def check_name(name: object, subject: str = "name an event") -> None:
    is_valid = isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable() and name == name.strip()
    if not is_valid:
        problem = (
            f"cannot {subject}. Use text of 1 to {LONGEST_NAME} printable characters, with no space at either end."
        )
        raise InputError(f"{clip(repr(name), 60)} {problem}", public=f"That {problem}")


def new(name: str, data: object, key: str | None, sender: str) -> Sent:
    """An event that is ready to be stored. It raises for one that cannot be."""
    check_name(name)
    if key is not None:
        check_name(key, "be an event's key")
    return Sent(new_id("ev"), name, to_event_data(name, data, LARGEST_DATA), key, sender)


def check_room(log: Log, name: str) -> None:
    """Raises if too many events wait to be taken, unless a run is waiting for this one."""
    ((span,),) = log.query("SELECT (SELECT max(position) FROM events) - (SELECT min(position) FROM events)")
    if (span or 0) < MAX_STORED - 1 or _longest_waiting(log, name, now_ms()):
        return
    remove_expired(log)
    ((count,),) = log.query("SELECT count(*) FROM events WHERE status IN ('new', 'stored', 'standby')")
    if count >= MAX_STORED:
        raise Busy(
            f"The event {name!r} was not stored: {MAX_STORED:,} events are waiting for a run to take them. "
            "See `axon events`, and remove old ones with `axon prune`.",
            public="The event was not stored, since too many are waiting. Try again later.",
        )


def send(log: Log, sent: Sent) -> tuple[StoredEvent, bool]:
    """Stores an event from outside any run, and offers it. With False, its key was in use: that is the earlier one."""
    log.migrate()
    check_room(log, sent.name)
    hidden = ""
    if log.secrets.occur_in(to_json(sent)):
        sent, hidden = log.secrets.redact_payload(sent)
    with log.transaction(LOCK):
        event_rows.add(log.database.execute, sent, now_ms(), to_json(sent).decode(), hidden)
        sql = "SELECT id FROM events WHERE id = ? UNION ALL SELECT id FROM events WHERE name = ? AND key = ?"
        ids = [id for (id,) in log.query(sql, sent.event_id, sent.name, sent.key)]
    log.database.check_attached()
    offer(log, sent.name)
    event = find(log, sent.event_id) or get(log, next(id for id in ids if id != sent.event_id))
    return event, event.id == sent.event_id


def offer_new(log: Log) -> None:
    """Offers each event that has been sent or released since it was last offered."""
    for (name,) in log.query("SELECT DISTINCT name FROM events WHERE status = 'new'"):
        offer(log, name)


def offer_released(log: Log) -> None:
    """Offers what a cancelled wait or a dead process has left. If that fails, the next look at what is due does it."""
    with suppress(StoreError):
        offer_new(log)


def offer(log: Log, name: str) -> None:
    """Reserves the free events of that name, the oldest first, each for the wait that has waited longest."""
    has_reserved = _pass_on_refused(log, name)
    while event := _oldest_free(log, name):
        wait = _longest_waiting(log, name, sent_ms=event[1])
        if wait is None and _mark_offered(log, name):
            break
        if wait and _reserve(log, name, event, wait):
            has_reserved = True
    else:
        _mark_offered(log, name)
    if has_reserved:
        log.on_message()


def _pass_on_refused(log: Log, name: str) -> bool:
    """Reserves each event that a wait has refused for a wait of another type. True means that it has reserved one.

    An event stays `new` while each such wait is busy with another event, and is set aside once there is none.
    """
    has_reserved = False
    select = "SELECT id, ms FROM events WHERE status = 'new' AND refused_by != '' AND name || '' = ? ORDER BY position"
    for event_id, sent_ms in log.query(select, name):
        wait = _next_to_try(log, event_id)
        with log.transaction(LOCK, *([root_of(wait[1])] if wait else [])):
            if wait is None:
                event_rows.set_aside_unless_awaited(log.database.execute, event_id)
            elif wait == _next_to_try(log, event_id):
                event_rows.reserve(log.database.execute, event_id, sent_ms, wait[1], wait[0])
                has_reserved = True
    return has_reserved


def _next_to_try(log: Log, event_id: str) -> tuple[str, str] | None:
    """The id and the run of the first pending wait that a refused event may fit."""
    sql = (
        "SELECT waits.id, waits.run_id FROM events, waits WHERE events.id = ? AND events.status = 'new'"
        f" AND waits.status = 'pending' AND {MAY_FIT} ORDER BY waits.position LIMIT 1"
    )
    rows = log.query(sql, event_id)
    return rows[0] if rows else None


def _oldest_free(log: Log, name: str) -> tuple[str, int] | None:
    """Of those that no wait has refused."""
    sql = "SELECT id, ms FROM events WHERE name = ? AND wait_id IS NULL AND ms > ? AND refused_by = ''"
    rows = log.query(f"{sql} ORDER BY position LIMIT 1", name, now_ms() - KEPT_MS)
    return rows[0] if rows else None


def _longest_waiting(log: Log, name: str, sent_ms: int) -> tuple[str, str] | None:
    """The id and the run of the first wait for that name whose deadline had not passed by `sent_ms`."""
    sql = (
        "SELECT id, run_id FROM waits WHERE kind = 'event' AND status = 'pending' AND name = ?1"
        " AND coalesce(due_ms, ?2) >= ?2 ORDER BY position LIMIT 1"
    )
    rows = log.query(sql, name, sent_ms)
    return rows[0] if rows else None


def _reserve(log: Log, name: str, event: tuple[str, int], wait: tuple[str, str]) -> bool:
    """False means that another process has changed the event or the wait meanwhile."""
    event_id, sent_ms = event
    wait_id, run_id = wait
    with log.transaction(LOCK, root_of(run_id)):  # The second key keeps the wait's run from closing it meanwhile.
        if (_oldest_free(log, name), _longest_waiting(log, name, sent_ms)) != (event, wait):
            return False
        event_rows.reserve(log.database.execute, event_id, sent_ms, run_id, wait_id)
    return True


def _mark_offered(log: Log, name: str) -> bool:
    """Notes that no wait wants the new events of that name. False means that one does after all."""
    select_new = "SELECT id FROM events WHERE status = 'new' AND refused_by = '' AND name || '' = ?"  # By status.
    if not log.query(f"{select_new} LIMIT 1", name):
        return True
    with log.transaction(LOCK):
        new_ids = log.query(select_new, name)  # A release takes no lock. One from here on is left for the next offer.
        event = _oldest_free(log, name)
        if event and _longest_waiting(log, name, sent_ms=event[1]):
            return False
        for (id,) in new_ids:
            log.write("UPDATE events SET status = 'stored' WHERE id = ? AND status = 'new'", id)
    return True


def read(log: Log, id: str) -> Sent:
    """An event that is reserved for the caller, with the true values of its secrets."""
    ((json, hidden),) = log.query("SELECT payload, hidden FROM events WHERE id = ?", id)
    return msgspec.json.decode(log.secrets.reveal(json, hidden) if hidden else json, type=Sent)


def find(log: Log, id: str) -> StoredEvent | None:
    """A standby is gone once the event that had its key has been taken."""
    rows = log.query(f"{_SELECT} WHERE id = ?", id)
    return _read_row(rows[0]) if rows else None


def get(log: Log, id: str) -> StoredEvent:
    event = find(log, id)
    if event is None:
        raise NotFound(f"There is no event {clip(id, 80)!r}.")
    return event


def next_run(log: Log, event: StoredEvent) -> str | None:
    """The root run that has to act before more can become of an event. For a standby, it has the earlier event."""
    sql = "SELECT run_id FROM events WHERE id = ? AND status = 'reserved' UNION ALL SELECT run_id FROM events"
    rows = log.query(f"{sql} WHERE name = ? AND key = ? AND status = 'reserved'", event.id, event.name, event.key)
    return root_of(rows[0][0]) if rows else None


def latest(log: Log, event: StoredEvent) -> StoredEvent:
    """What has become of an event. For a standby that turned out to be a duplicate, it is the one that was taken."""
    if found := find(log, event.id):
        return found
    (row,) = log.query(f"{_SELECT} WHERE name = ? AND key = ?", event.name, event.key)
    return _read_row(row)


def page(log: Log, limit: int, cursor: str | None = None, *, with_taken: bool = False) -> Page[StoredEvent]:
    """A page of the events that have not expired, the newest first."""
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) <= 18):
        raise InputError(f"{clip(cursor, 60)!r} is not a cursor. Pass the next_cursor of an earlier page.")
    condition = f"{IS_KEPT} AND status != 'pruned'" + ("" if with_taken else " AND status != 'taken'")
    sql = f"{_SELECT} WHERE {condition} AND position < ? ORDER BY position DESC LIMIT ?"
    rows = log.query(sql, now_ms() - KEPT_MS, int(cursor or MAX_POSITION), limit + 1)
    return Page([_read_row(row) for row in rows[:limit]], str(rows[limit - 1][0]) if len(rows) > limit else None)


def remove_expired(log: Log) -> None:
    """Removes the events that are too old to be taken, or for their key to count. One that is reserved stays."""
    expired = "FROM events WHERE status IN ('stored', 'standby', 'taken', 'set_aside', 'pruned') AND ms <= ?"
    before_ms = now_ms() - KEPT_MS
    if log.query(f"SELECT 1 {expired} LIMIT 1", before_ms):
        with log.transaction(LOCK):
            log.write(f"DELETE {expired}", before_ms)


def _read_row(row: Any) -> StoredEvent:
    _, id, name, key, sender, sent_ms, status, run_id, reason, json = row
    sent = msgspec.json.decode(json, type=Sent) if json else None
    return StoredEvent(
        id=id,
        name=name,
        key=sent.key if sent and status == "standby" else key,
        sender=sender,
        sent_ms=sent_ms,
        status="stored" if status == "new" else status,
        run_id=None if status == "new" else run_id,
        reason=reason if status == "set_aside" else None,
        data=sent.data if sent else None,
    )
