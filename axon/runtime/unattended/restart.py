"""The one way in which a run is resumed unasked. It sees to it that a run which cannot go on is not tried for ever."""

from axon.core.entries import Entry
from axon.core.errors import AlreadyRunning, AxonError, Diverged, StoreError
from axon.core.tracebacks import with_location
from axon.runs.durable.crashes import CrashCounter
from axon.runs.durable.journal import Journal
from axon.runs.durable.recovery import close_abandoned, close_failed
from axon.runs.run import BaseRun
from axon.runtime import resume
from axon.runtime.error_log import report_failure
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import StartContext
from axon.store import interruptions
from axon.store.backends.locks import Release

UNATTENDED = StartContext(on_start=report_failure, unlimited=True)  # For a run that nobody waits for.
SUSPECT_CRASHES = 2  # After so many in a row, a run may be their cause.
MAX_CRASHES = 5
PROBATION_SECONDS = 300


def restart(project: OpenProject, root_id: str, release: Release, options: ResumeOptions) -> BaseRun:
    """Carries on a run whose lock the caller has. The lock goes to the run, or is given up if this raises.

    `AlreadyRunning` and `StoreError` mean "not now". With any other `AxonError`, the run has been closed as failed.
    """
    try:
        close_abandoned(Journal(project.log, root_id))
        crashes = interruptions.crashes(project.log, root_id)
        _check_crashes(project, root_id, crashes)
        run = _resume_or_fail(project, root_id, release, options)
    except BaseException:
        release()
        raise
    if crashes >= SUSPECT_CRASHES:
        _put_on_probation(project, run)
    return run


def must_wait(project: OpenProject, crashes: int) -> bool:
    """Whether a run with so many crashes has to wait. Suspects go one at a time, so the next crash counts for one."""
    return SUSPECT_CRASHES <= crashes < MAX_CRASHES and bool(project.supervisor.on_probation)


def _check_crashes(project: OpenProject, root_id: str, crashes: int) -> None:
    if must_wait(project, crashes):
        raise AlreadyRunning(f"Skipped: the run {root_id} was in {crashes} crashes, and waits to be resumed alone.")
    if crashes >= MAX_CRASHES:
        error = AxonError(
            f"The process of the run {root_id} died {crashes} times in a row at the same point, so the run may be "
            f"the cause, as by using up the memory. When that is put right: axon resume {root_id}"
        )
        close_failed(project.log, root_id, error)
        raise error


def _resume_or_fail(project: OpenProject, root_id: str, release: Release, options: ResumeOptions) -> BaseRun:
    try:
        return resume.resume_locked(project, root_id, release, options)
    except (AlreadyRunning, StoreError):
        raise
    except AxonError as cause:  # Code that cannot even start does not ask for what the run has recorded.
        error = Diverged(
            f"The run {root_id} cannot go on: {with_location(cause)} When that is put right: axon resume {root_id}"
        )
        close_failed(project.log, root_id, error)
        raise error from None


def _put_on_probation(project: OpenProject, run: BaseRun) -> None:
    """Keeps other suspects waiting until this one gets further, stops, or has lasted for a good while."""
    counter = CrashCounter(run.id, project.log.read_tree(run.id))
    suspects = project.supervisor.on_probation
    suspects.add(run)
    timer = project.loop.call_later(PROBATION_SECONDS, suspects.discard, run)

    def end_probation(_: object = None) -> None:
        timer.cancel()
        suspects.discard(run)

    def on_entry(entry: Entry, position: int, size: int) -> None:
        counter.add(entry)
        if not counter.count:
            end_probation()

    run.listeners.append(on_entry)
    run.done.add_done_callback(end_probation)
