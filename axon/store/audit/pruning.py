"""Removes old threads from the log."""

from axon.store import queries
from axon.store.log import Log

GROUPS_PER_TRANSACTION = 100  # Short transactions hold up no running process for long.

_IDLE_THREADS = """
SELECT id FROM threads t WHERE updated_ms < ?1 AND NOT EXISTS (
    SELECT 1 FROM runs r JOIN runs root ON root.id = r.root_id WHERE r.thread_id = t.id
    AND (root.ended_ms IS NULL OR EXISTS (SELECT 1 FROM waits a WHERE a.root_id = root.id AND open = 1))
)
"""


def prune(log: Log, before_ms: int, *, dry_run: bool) -> list[str]:
    """Removes the finished threads that have been idle since `before_ms`, and returns their ids.

    Threads that share a run go together or not at all: with a part of it missing, a resume would do that part again.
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
    with log.transaction(*thread_ids):
        for group in groups:
            if all(log.query(f"{_IDLE_THREADS} AND id = ?2", before_ms, id) for id in group):
                for id in group:
                    _remove_thread(log, id)
                removed += group
    return removed


def _remove_thread(log: Log, thread_id: str) -> None:
    for table in ("waits", "inbox", "requests", "lock_holders", "progress"):
        log.write(f"DELETE FROM {table} WHERE run_id IN (SELECT id FROM runs WHERE thread_id = ?)", thread_id)
    log.write("DELETE FROM entries WHERE thread_id = ?", thread_id)
    log.write("DELETE FROM runs WHERE thread_id = ?", thread_id)
    log.write("DELETE FROM threads WHERE id = ?", thread_id)
