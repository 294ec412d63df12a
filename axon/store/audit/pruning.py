"""Removes old threads and events from the log."""

from msgspec import Struct

from axon.core.ids import now_ms
from axon.store import attachments, event_rows, queries
from axon.store.audit.removal import remove_thread
from axon.store.log import Log

GROUPS_PER_TRANSACTION = 100  # Short transactions hold up no running process for long.

_IDLE_THREADS = """
SELECT id FROM threads t WHERE updated_ms < ?1 AND NOT EXISTS (
    SELECT 1 FROM runs r JOIN runs root ON root.id = r.root_id WHERE r.thread_id = t.id
    AND (root.ended_ms IS NULL OR EXISTS (SELECT 1 FROM waits a WHERE a.root_id = root.id AND open = 1))
)
"""
_EXPIRED = f"NOT {event_rows.IS_KEPT}"
# A free event that a run waits for is about to be reserved.
_UNTAKEN = """
ms < ?1 AND ms > ?2 AND (status IN ('set_aside', 'standby') OR status IN ('new', 'stored') AND NOT EXISTS (
    SELECT 1 FROM waits w WHERE w.kind = 'event' AND w.status = 'pending' AND w.name = events.name
))
"""


class Pruned(Struct, frozen=True):
    """What was removed: the ids of threads, how many old events that nobody took, and how many that had expired."""

    threads: list[str]
    events: int
    expired_events: int


def prune(log: Log, before_ms: int, *, dry_run: bool) -> Pruned:
    """Removes what has been of no use since `before_ms`. With `dry_run`, it only says what that is."""
    threads = _prune_threads(log, before_ms, dry_run=dry_run)
    expired_ms = now_ms() - event_rows.KEPT_MS
    with log.snapshot() if dry_run else log.transaction(event_rows.LOCK):
        ((untaken,),) = log.query(f"SELECT count(*) FROM events WHERE {_UNTAKEN}", before_ms, expired_ms)
        ((expired,),) = log.query(f"SELECT count(*) FROM events WHERE {_EXPIRED}", expired_ms)
        if not dry_run:
            _remove_events(log, before_ms, expired_ms)
    return Pruned(threads, events=untaken, expired_events=expired)


def _remove_events(log: Log, before_ms: int, expired_ms: int) -> None:
    """A key counts for its whole time, so an event that has one loses only its data."""
    log.write(f"DELETE FROM events WHERE {_EXPIRED}", expired_ms)
    log.write(f"DELETE FROM events WHERE key IS NULL AND {_UNTAKEN}", before_ms, expired_ms)
    emptied = "status = 'pruned', payload = '', hidden = '', wait_id = ''"
    log.write(f"UPDATE events SET {emptied} WHERE {_UNTAKEN}", before_ms, expired_ms)


def _prune_threads(log: Log, before_ms: int, *, dry_run: bool) -> list[str]:
    """Removes the finished threads that have been idle since `before_ms`, and returns their ids.

    Threads that share a run go together or not at all: with a part of it missing, a resume would do that part again.
    So do the versions of a chat.
    """
    groups = _idle_groups(log, before_ms)
    if dry_run:
        return [id for group in groups for id in group]
    removed: list[str] = []
    for start in range(0, len(groups), GROUPS_PER_TRANSACTION):
        removed += _remove_if_still_idle(log, groups[start : start + GROUPS_PER_TRANSACTION], before_ms)
    return removed


def _idle_groups(log: Log, before_ms: int) -> list[list[str]]:
    """The groups of threads in which every thread is idle. A thread that shares no run is a group of one."""
    with log.snapshot():
        idle = {id: [id] for (id,) in log.query(_IDLE_THREADS, before_ms)}
        group_of = idle | queries.thread_groups(log)
    groups = [group for id, group in group_of.items() if id == group[0]]
    return [group for group in groups if all(id in idle for id in group)]


def _remove_if_still_idle(log: Log, groups: list[list[str]], before_ms: int) -> list[str]:
    removed = []
    thread_ids = [id for group in groups for id in group]
    with log.transaction(*thread_ids, attachments.LOCK):
        for group in groups:
            if all(log.query(f"{_IDLE_THREADS} AND id = ?2", before_ms, id) for id in group):
                for id in group:
                    remove_thread(log, id)
                removed += group
    return removed
