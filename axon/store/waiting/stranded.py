"""Looks up the stranded runs: those that were parked, and failed on waking because the code did not fit their past.

Such a run still has its waits, and whatever has resolved them. Nothing wakes it while its status is `failed`.
"""

from axon.core.entries import Error, Paused
from axon.store import inbox
from axon.store.log import Log

_SELECT = (
    "SELECT id FROM runs WHERE status = 'failed' AND parent_id IS NULL"
    " AND EXISTS (SELECT 1 FROM waits WHERE waits.root_id = runs.id AND open = 1)"
)


def roots(log: Log) -> list[str]:
    """The oldest is first."""
    return [id for (id,) in log.query(f"{_SELECT} ORDER BY id") if _failed_on_waking(log, id)]


def is_stranded(log: Log, root_id: str) -> bool:
    return bool(log.query(f"{_SELECT} AND id = ?", root_id)) and _failed_on_waking(log, root_id)


def _failed_on_waking(log: Log, root_id: str) -> bool:
    """One that was last interrupted, and not parked, counts only if it is due: otherwise no wait would wake it."""
    last = "root_id = ?1 AND run_id = ?1 AND type IN ({}) ORDER BY position DESC"
    failure = log.first_entry(last.format("'pathway:error'"), root_id)
    if not (failure and isinstance(failure.payload, Error) and failure.payload.error_code == "diverged"):
        return False
    stop = log.first_entry(last.format("'pathway:paused', 'pathway:abort'"), root_id)
    return (stop is not None and isinstance(stop.payload, Paused)) or inbox.has_resolution(log, root_id)
