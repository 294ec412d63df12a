"""Finds runs whose process has died, and closes what they left open."""

from axon.core.entries import Abort, CallResult
from axon.core.errors import Cancelled, Interrupted
from axon.core.ids import root_of
from axon.runs.durable import journal
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log


def recover(log: Log, thread_id: str | None = None) -> None:
    """Closes the abandoned runs of one thread, or of all."""
    for root_id in log.locks.maybe_free({root_of(id) for id in queries.unfinished(log, "running", thread_id)}):
        recover_run(log, root_id)


def recover_run(log: Log, root_id: str) -> bool:
    """A run's owner holds its lock until the closing entry is stored, so a free lock on an open run means death."""
    if release := log.locks.attempt(root_id):
        try:
            close_abandoned(log, root_id)
        finally:
            release()
    return bool(release)


def close_abandoned(log: Log, root_id: str) -> None:
    _close(log, root_id, ("running",), Interrupted("The process that ran it has ended."))


def close_cancelled(log: Log, root_id: str, by: str, *also: str) -> None:
    """Ends the runs that wait to go on, and those with a status in `also`."""
    _close(log, root_id, ("queued", "interrupted", "awaiting_approval", *also), Cancelled.requested(by))


def _close(log: Log, root_id: str, states: tuple[str, ...], reason: Cancelled) -> None:
    """The caller holds the run's lock."""
    rows = [row for row in queries.tree(log, root_id) if row.status in states]
    if not rows:
        return
    saved_runs = journal.read(log.read_tree(root_id))
    for row in sorted(rows, key=lambda row: -row.id.count(".")):
        writer, saved = DetachedWriter.of(log, row), saved_runs[row.id]
        if row.status != "running" and saved.start:  # A parked run was closed once, and each closing needs its start.
            writer.emit(saved.start)
        for call in saved.records.values():
            if call.open and call.started:
                writer.emit(CallResult(call.id, False, None, journal.UNKNOWN_OUTCOME, cut=True, outcome_unknown=True))
        writer.emit(
            Abort(saved.usage, saved.duration_ms, str(reason), isinstance(reason, Interrupted), reason.by, cut=True)
        )
    writer.flush()
