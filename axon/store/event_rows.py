"""The changes to the table `events` that go with an entry, in that entry's transaction.

An event is `new` until it has been offered to the waits of its name, and then `stored` if none wanted it. It is
`reserved` for one wait at a time, and ends as `taken` or `set_aside`. An event with no `wait_id` is free.
One that is `pruned` is there only for its key.

A `standby` has other data than the event that has its key, which no run has taken yet. So it may be a correction: it
takes that event's place if that is set aside, and is removed if that is taken. Its `wait_id` holds the key.
"""

from hashlib import sha256

from axon.core.entries import Sent, WaitEnd
from axon.core.json import canonical
from axon.store import inbox
from axon.store.backends.base import Execute

KEPT_MS = 30 * 86_400_000  # How long an event waits to be taken, and how long its key counts.
LOCK = "events"  # The key of each transaction that stores or reserves an event, or frees a key.
IS_KEPT = "(ms > ? OR status = 'reserved')"  # Given the time up to which events have expired.
# Of a wait and a refused event: the event came in time, and no wait for the same type has refused it.
MAY_FIT = (
    "waits.kind = 'event' AND waits.name = events.name AND coalesce(waits.due_ms, events.ms) >= events.ms"
    " AND replace(events.refused_by, waits.accepts, '') = events.refused_by"
)
_MAY_CORRECT = (
    "EXISTS (SELECT 1 FROM events WHERE name = ?2 AND key = ?3 AND digest != ?6"
    " AND status || '' IN ('new', 'stored', 'reserved'))"
    " AND NOT EXISTS (SELECT 1 FROM events WHERE status = 'standby' AND name = ?2 AND wait_id = ?3 AND digest = ?6)"
)
_IS_STANDBY = "status = 'standby' AND (name, wait_id)"
_NAME_AND_KEY = "SELECT name, key FROM events WHERE id = ?"
_RELEASE = "UPDATE events SET status = 'new', run_id = NULL, wait_id = NULL WHERE status = 'reserved' AND run_id = ?"


def add(execute: Execute, sent: Sent, ms: int, json: str, hidden: str) -> None:
    """Stores an event, unless it is a duplicate."""
    _add(execute, sent, ms, "SELECT ?7 AS payload, ?8 AS hidden", json, hidden)


def add_from_entry(execute: Execute, sent: Sent, ms: int, position: int) -> None:
    """As `add`, for the event that a run's entry holds."""
    _add(execute, sent, ms, "SELECT payload, hidden FROM entries WHERE position = ?7", position)


def _add(execute: Execute, sent: Sent, ms: int, select_data: str, *data_values: object) -> None:
    free_old_key(execute, sent.name, sent.key, ms)
    digest = "" if sent.key is None else sha256(canonical(sent.data).encode()).hexdigest()[:16]
    values = (sent.event_id, sent.name, sent.key, sent.sender, ms, digest, *data_values)
    insert = "INSERT INTO events (id, name, sender, ms, digest, payload, hidden, status, key, wait_id)"
    select = "SELECT ?1, ?2, ?4, ?5, ?6, payload, hidden"
    if sent.key is not None:
        execute(f"{insert} {select}, 'standby', NULL, ?3 FROM ({select_data}) AS data WHERE {_MAY_CORRECT}", values)
    new = f"{insert} {select}, 'new', ?3, NULL FROM ({select_data}) AS data"
    execute(f"{new} WHERE TRUE ON CONFLICT DO NOTHING", values)  # SQLite needs the WHERE to parse it.


def free_old_key(execute: Execute, name: str, key: str | None, ms: int) -> None:
    """Takes a key from the event that has it, if it no longer counts at that time."""
    if key is not None:
        execute("UPDATE events SET key = NULL WHERE name = ? AND key = ? AND ms <= ?", (name, key, ms - KEPT_MS))


def reserve(execute: Execute, id: str, sent_ms: int, run_id: str, wait_id: str) -> None:
    """Gives a free event to a pending wait, and tells its run."""
    execute("UPDATE waits SET status = 'ready' WHERE id = ?", (wait_id,))
    execute("UPDATE events SET status = 'reserved', run_id = ?, wait_id = ? WHERE id = ?", (run_id, wait_id, id))
    inbox.add(execute, inbox.Message(wait_id, run_id, "event", id, sent_ms))


def take(execute: Execute, id: str, run_id: str | None, wait_id: str) -> None:
    """An event that is taken keeps only its key, since its data is now in the taker's entry."""
    sql = "UPDATE events SET status = 'taken', payload = '', hidden = '', run_id = ?, wait_id = ? WHERE id = ?"
    execute(sql, (run_id, wait_id, id))
    execute(f"DELETE FROM events WHERE {_IS_STANDBY} IN ({_NAME_AND_KEY})", (id,))


def take_or_release(execute: Execute, run_id: str, end: WaitEnd) -> None:
    if end.event_id:
        take(execute, end.event_id, run_id, end.wait_id)
    execute(f"{_RELEASE} AND wait_id = ?", (run_id, end.wait_id))


def release_of_run(execute: Execute, run_id: str) -> None:
    """Frees the events that were reserved for the run's waits which have closed."""
    execute(f"{_RELEASE} AND (SELECT open FROM waits WHERE waits.id = events.wait_id) = 0", (run_id,))


def refuse(execute: Execute, id: str, wait_id: str, reason: str) -> None:
    """The event does not fit that wait. It is free again, for the waits that ask for another type."""
    execute(
        "UPDATE events SET status = 'new', wait_id = NULL, reason = ?3,"
        " refused_by = refused_by || ' ' || coalesce((SELECT accepts FROM waits WHERE waits.id = ?2), '')"
        " WHERE id = ?1 AND status IN ('new', 'stored', 'reserved')",
        (id, wait_id, reason),
    )
    set_aside_unless_awaited(execute, id)


def set_aside_unless_awaited(execute: Execute, id: str) -> None:
    """Sets a refused event aside, unless it may fit another wait. Its key goes to its first standby, if it has one."""
    is_awaited = f"EXISTS (SELECT 1 FROM waits WHERE status IN ('pending', 'ready') AND open = 1 AND {MAY_FIT})"
    execute(
        f"UPDATE events SET status = 'set_aside', wait_id = '' WHERE id = ? AND status = 'new' AND NOT {is_awaited}",
        (id,),
    )
    # Two rows cannot have one key, so the standby is picked, and gets the key only when the event has given it up.
    freed = f"{_NAME_AND_KEY} AND status = 'set_aside'"
    first_standby = f"SELECT min(position) FROM events WHERE {_IS_STANDBY} IN ({freed})"
    execute(f"UPDATE events SET status = 'new' WHERE position = ({first_standby})", (id,))
    execute("UPDATE events SET key = NULL WHERE id = ? AND status = 'set_aside'", (id,))
    execute("UPDATE events SET key = wait_id, wait_id = NULL WHERE status = 'new' AND wait_id IS NOT NULL", ())
