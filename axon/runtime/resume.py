"""Carries a stopped run on, in whichever process is asked to."""

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import Abort, Complete, Error, LaunchOptions
from axon.core.errors import ConfigError, Conflict
from axon.core.ids import root_of
from axon.core.settings import Budget
from axon.runs.durable.journal import Journal
from axon.runs.durable.records import SavedRun
from axon.runs.durable.recovery import close_abandoned
from axon.runs.finished import FinishedRun
from axon.runs.run import BaseRun
from axon.runs.spec import RunSpec
from axon.runs.tree import ResumeMode
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.runtime.start_script import prepare_resumed_script
from axon.runtime.start_turn import prepare_resumed_turn
from axon.runtime.tool_proxy import prepare_call
from axon.store import inbox, queries
from axon.store.backends.locks import Release
from axon.store.log import Thread


class ResumeOptions(Struct, frozen=True, kw_only=True):
    """How to carry a run on."""

    force: bool = False  # Past a divergence.
    retry_failed: bool = False  # Even the failures that its script caught are tried again. It implies `force`.
    limits: Budget = Budget()  # They replace those that it was started with.
    only_if_resolved: bool = False  # A run that has no resolved wait to act on is left as it is.
    context: StartContext = DEFAULT_CONTEXT


def resume(project: OpenProject, run_id: str, options: ResumeOptions) -> BaseRun:
    """Carries on the tree that a run belongs to."""
    project.log.flush()
    root_id = root_of(queries.run(project.log, run_id).id)
    release = project.log.locks.attempt(root_id)
    if release is None:
        raise Conflict(f"The run {root_id} is going on, in this or another process.")
    return resume_or_release(project, root_id, release, options)


def resume_or_release(project: OpenProject, root_id: str, release: Release, options: ResumeOptions) -> BaseRun:
    """`resume_locked`, which also gives up the lock if the run cannot go on."""
    try:
        return resume_locked(project, root_id, release, options)
    except BaseException:
        release()
        raise


def resume_locked(project: OpenProject, root_id: str, release: Release, options: ResumeOptions) -> BaseRun:
    """Carries on a run whose lock the caller has. The lock goes to the run, or stays the caller's if this raises."""
    log = project.log
    log.migrate()
    journal = Journal(log, root_id, reveal=True)
    close_abandoned(journal)
    saved_runs = journal.read()
    if options.only_if_resolved and not inbox.has_resolution(log, root_id):  # Its owner got there first.
        release()
        return FinishedRun(log, root_id, saved_runs[root_id])
    spec, launch = prepare(project, root_id, saved_runs, retry_failed=options.retry_failed, limits=options.limits)
    row = queries.run(log, root_id)
    thread = Thread(row.thread_id, row.principal)
    if not saved_runs[root_id].has_begun:  # It comes from the queue.
        saved_runs = {}
    run = project.supervisor.own(root_id, spec, thread, launch, options.context, release, saved_runs=saved_runs)
    run.tree.mode = ResumeMode(force=options.force or options.retry_failed, retry_failed=options.retry_failed)
    return run


def read(project: OpenProject, root_id: str, *, reveal: bool = True) -> dict[str, SavedRun]:
    """A tree's journal. With `reveal`, secrets have their true values."""
    return Journal(project.log, root_id, reveal=reveal).read()


def prepare(
    project: OpenProject,
    root_id: str,
    saved_runs: dict[str, SavedRun],
    *,
    retry_failed: bool = False,
    limits: Budget | None = None,
) -> tuple[RunSpec, LaunchOptions]:
    """What to run again, and how. It raises if the run cannot go on."""
    saved = saved_runs[root_id]
    start = saved.start
    assert start and start.launch
    if saved.end and not _may_go_on(saved, retry_failed=retry_failed):
        raise Conflict(f"The run {root_id} has come to its own end ({saved.end.status}). Start a new one.")
    saved.reopen()
    launch = project.relocate_launch(start.launch)
    if limits:
        launch = replace(launch, limits=launch.limits.overridden(limits))
    if not saved.has_begun:
        launch = replace(launch, model=launch.model or project.launch.model)  # A worker's --model.
    elif not start.resumable:
        raise Conflict(f"The run {root_id} cannot be resumed: only turns, single calls and DURABLE scripts can.")
    if start.kind == "turn":
        spec = prepare_resumed_turn(project, saved, launch)
    elif start.kind == "tool":
        spec = prepare_call(project, project.tools.by_id(start.name), start.args)
    elif launch.evaluation and launch.evaluation.has_file:
        from axon.evals.batch import prepare_resumed_eval

        spec = prepare_resumed_eval(project, start)
    elif launch.evaluation and launch.evaluation.has_replays:
        from axon.evals.replay.batch import prepare_resumed_replays

        spec = prepare_resumed_replays(project, start, launch)
    else:
        spec = prepare_resumed_script(project, start)
    if saved.has_begun and not spec.resumable:
        raise ConfigError(f"The script {start.name!r} is no longer DURABLE, so it would repeat what it has done.")
    return replace(spec, concealed=start.concealed), launch


def _may_go_on(saved: SavedRun, *, retry_failed: bool) -> bool:
    if saved.is_open:
        return True
    if saved.is_durable_script:
        was_skipped = isinstance(saved.end, Abort) and not saved.records
        return retry_failed if isinstance(saved.end, Complete) else not was_skipped
    return isinstance(saved.end, Error) and saved.end.resumable
