"""Closes runs that have no process: those whose process has died, and stopped ones that are cancelled."""

from axon.core.entries import Abort, CallResult
from axon.core.errors import Cancelled, Interrupted
from axon.core.ids import root_of
from axon.runs.call_state import UNKNOWN_OUTCOME
from axon.runs.durable import journal
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log


def recover(log: Log, thread_id: str | None = None) -> None:
    """Closes the abandoned runs of one thread, or of all."""
    running = {root_of(id) for id in queries.unfinished(log, "running", thread_id)}
    for root_id in log.locks.maybe_free(running):
        recover_run(log, root_id)


def recover_run(log: Log, root_id: str) -> bool:
    """Closes the run if it is abandoned. False means that a process has it.

    A run's owner holds its lock until the closing entry is stored, so a free lock on an open run means death.
    """
    release = log.locks.attempt(root_id)
    if release is None:
        return False
    try:
        close_abandoned(log, root_id)
    finally:
        release()
    return True


def close_abandoned(log: Log, root_id: str) -> None:
    """Closes what is still `running` as interrupted. The caller holds the run's lock."""
    _close(log, root_id, ("running",), Interrupted("The process that ran it has ended."))


def close_cancelled(log: Log, root_id: str, by: str, *more_statuses: str) -> None:
    """Closes the runs that wait to go on as cancelled. The caller holds the run's lock."""
    _close(log, root_id, ("queued", "interrupted", "awaiting_approval", *more_statuses), Cancelled.requested(by))


def _close(log: Log, root_id: str, statuses: tuple[str, ...], reason: Cancelled) -> None:
    rows = [row for row in queries.tree(log, root_id) if row.status in statuses]
    if not rows:
        return
    saved_runs = journal.read(log.read_tree(root_id))
    deepest_first = sorted(rows, key=lambda row: -row.id.count("."))
    for row in deepest_first:
        writer = DetachedWriter.of(log, row)
        saved = saved_runs[row.id]
        if row.status != "running" and saved.start:  # A parked run was closed once, and each closing needs its start.
            writer.emit(saved.start)
        for record in saved.records.values():
            if record.is_call and record.call.status == "running":
                writer.emit(CallResult(record.id, ok=False, error=UNKNOWN_OUTCOME, cut=True, outcome_unknown=True))
        interrupted = isinstance(reason, Interrupted)
        writer.emit(Abort(saved.usage, saved.duration_ms, str(reason), interrupted, reason.by, cut=True))
    writer.flush()
