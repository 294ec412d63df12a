"""Closes runs that have no process: those whose process has died, and stopped ones that are not to go on."""

from collections.abc import Callable

from msgspec.structs import replace

from axon.core.entries import Abort, CallResult, Error, Paused
from axon.core.errors import AxonError, Cancelled
from axon.core.ids import root_of
from axon.core.states import PARKED
from axon.runs.call_state import UNKNOWN_OUTCOME
from axon.runs.durable.journal import Journal
from axon.runs.durable.records import SavedRun
from axon.store import inbox, interruptions, queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log
from axon.store.waiting import waits

_NO_LIMIT = 1 << 60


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
        close_abandoned(Journal(log, root_id))
    finally:
        release()
    return True


def close_abandoned(journal: Journal) -> None:
    """Closes what is still `running` in a tree as interrupted. The caller holds the run's lock."""
    log = journal.log
    root_id = journal.root_id
    rows = [row for row in queries.tree(log, root_id) if row.status == "running"]
    if not rows:
        return
    cancel = inbox.get(log, root_id)  # Its process never acted on this, and still it must not be resumed unasked.
    by = cancel.value if cancel else None

    def abort(saved: SavedRun) -> Abort:
        reason = "The process that ran it has ended."
        crashes = journal.crashes.count + 1
        return Abort(saved.usage, saved.duration_ms, reason, interrupted=True, by=by, crashes=crashes, cut=True)

    _close(journal, root_id, rows, abort)


def close_cancelled(log: Log, run_id: str, by: str, *more_statuses: str) -> None:
    """Closes a run and those below it as cancelled, if they wait to go on. The caller holds the root's lock."""
    statuses = ("queued", "interrupted", *PARKED, *more_statuses)
    rows = [row for row in queries.tree(log, run_id) if row.status in statuses]
    reason = str(Cancelled.requested(by))
    journal = Journal(log, root_of(run_id))
    _close(journal, run_id, rows, lambda saved: Abort(saved.usage, saved.duration_ms, reason, by=by, cut=True))


def close_failed(log: Log, root_id: str, error: AxonError) -> None:
    """Closes a stopped run, and what is parked below it, as failed and resumable. The caller holds the run's lock."""
    rows = [row for row in queries.tree(log, root_id) if row.id == root_id or row.status in PARKED]

    def failure(saved: SavedRun) -> Error:
        return Error(saved.usage, saved.duration_ms, str(error), type(error).__name__, error_code=error.code, cut=True)

    _close(Journal(log, root_id), root_id, rows, failure)


def park_again(log: Log, root_id: str) -> None:
    """Takes back the failure of a run that diverged as it woke. The caller holds the run's lock."""
    rows = [row for row in queries.tree(log, root_id) if row.status == "failed"]
    pending = waits.pending(log, root_id, limit=_NO_LIMIT)
    approvals = tuple(wait.id for wait in pending if wait.kind == "approval")
    reason = f"The run {root_id} is parked again, since its code has been put right."

    def paused(saved: SavedRun) -> Paused:
        return Paused(saved.usage, saved.duration_ms, reason, approvals, needs_approval=bool(approvals), cut=True)

    _close(Journal(log, root_id), root_id, rows, paused)


def requeue(log: Log, root_id: str) -> None:
    """Hands an interrupted run to the queue, which takes back each run of its own that is interrupted.

    The caller holds the run's lock.
    """
    saved = Journal(log, root_id).read()[root_id]
    assert saved.start and saved.start.launch
    crashes = interruptions.crashes(log, root_id)
    writer = DetachedWriter.of(log, queries.run(log, root_id))
    writer.emit(replace(saved.start, launch=replace(saved.start.launch, queued=True)))
    reason = "It was queued in place of a new run."
    writer.emit(Abort(saved.usage, saved.duration_ms, reason, interrupted=True, crashes=crashes, cut=True))
    writer.flush()


def _close(
    journal: Journal, top_id: str, rows: list[queries.RunRow], ending: Callable[[SavedRun], Abort | Error | Paused]
) -> None:
    """Closes each of the runs with its `ending`. One below `top_id` that has come to its own end keeps that."""
    if not rows:
        return
    saved_runs = journal.read()
    writer = None
    deepest_first = sorted(rows, key=lambda row: -row.id.count("."))
    for row in deepest_first:
        saved = saved_runs[row.id]
        if row.id != top_id and not saved.is_open:
            continue
        writer = DetachedWriter.of(journal.log, row)
        if row.status != "running" and saved.start:  # A parked run was closed once, and each closing needs its start.
            writer.emit(saved.start)
        for record in saved.records.values():
            if record.is_call and record.call.status == "running":
                writer.emit(CallResult(record.id, ok=False, error=UNKNOWN_OUTCOME, cut=True, outcome_unknown=True))
        writer.emit(ending(saved))
    if writer:
        writer.flush()
