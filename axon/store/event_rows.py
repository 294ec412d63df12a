"""The changes to the table `events` that go with an entry, in that entry's transaction.

An event is `new` until it has been offered to the waits of its name, and then `stored` if none wanted it. It is
`reserved` for one wait at a time, and ends as `taken` or `set_aside`. An event with no `wait_id` is free.
One that is `pruned` is there only for its key.
"""

from axon.core.entries import Sent, WaitEnd
from axon.store import inbox
from axon.store.backends.base import Execute

KEPT_MS = 30 * 86_400_000  # How long an event waits to be taken, and how long its key counts.
LOCK = "events"  # The key of each transaction that stores or reserves an event, or frees a key.
IS_KEPT = "(ms > ? OR status = 'reserved')"  # Given the time up to which events have expired.
INSERT = "INSERT INTO events (id, name, key, sender, ms, payload, hidden, status)"
_RELEASE = "UPDATE events SET status = 'new', run_id = NULL, wait_id = NULL WHERE status = 'reserved' AND run_id = ?"


def add(execute: Execute, sent: Sent, ms: int, json: str, hidden: str) -> None:
    """Stores an event, unless its key is in use."""
    free_old_key(execute, sent.name, sent.key, ms)
    values = (sent.event_id, sent.name, sent.key, sent.sender, ms, json, hidden)
    execute(f"{INSERT} VALUES (?, ?, ?, ?, ?, ?, ?, 'new') ON CONFLICT DO NOTHING", values)


def add_from_entry(execute: Execute, sent: Sent, ms: int, position: int) -> None:
    """As `add`, for the event that a run's entry holds."""
    free_old_key(execute, sent.name, sent.key, ms)
    execute(
        f"{INSERT} SELECT ?, ?, ?, ?, ms, payload, hidden, 'new' FROM entries WHERE position = ?"
        " ON CONFLICT DO NOTHING",
        (sent.event_id, sent.name, sent.key, sent.sender, position),
    )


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


def take_or_release(execute: Execute, run_id: str, end: WaitEnd) -> None:
    if end.event_id:
        take(execute, end.event_id, run_id, end.wait_id)
    execute(f"{_RELEASE} AND wait_id = ?", (run_id, end.wait_id))


def release_of_run(execute: Execute, run_id: str) -> None:
    """Frees the events that were reserved for the run's waits which have closed."""
    execute(f"{_RELEASE} AND (SELECT open FROM waits WHERE waits.id = events.wait_id) = 0", (run_id,))


def set_aside(execute: Execute, id: str, reason: str) -> None:
    """It gives up its key, so that its sender can send it again, put right."""
    sql = "UPDATE events SET status = 'set_aside', reason = ?, key = NULL, wait_id = coalesce(wait_id, '') WHERE id = ?"
    execute(sql, (reason, id))
