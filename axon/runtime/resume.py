"""Carries a stopped run on, in whichever process is asked to."""

from contextlib import ExitStack

from msgspec.structs import replace

from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError, Conflict
from axon.core.ids import root_of
from axon.core.settings import Budget
from axon.core.tracebacks import shorten
from axon.runs.durable import journal
from axon.runs.durable.journal import SavedRun
from axon.runs.durable.recovery import close_abandoned
from axon.runs.finished import FinishedRun
from axon.runs.run import BaseRun, RunSpec
from axon.runtime.project import Project
from axon.runtime.start_script import prepare_script
from axon.runtime.start_turn import prepare_resumed_turn
from axon.runtime.tool_proxy import prepare_call
from axon.store import approvals, queries
from axon.store.backends.locks import Release
from axon.store.log import Thread


def resume(project: Project, run_id: str, *, force: bool = False, limits: Budget = Budget()) -> BaseRun:  # noqa: B008
    project.log.flush()
    root_id = root_of(queries.run(project.log, run_id).id)
    release = project.log.locks.attempt(root_id)
    if release is None:
        raise Conflict(f"The run {root_id} is going on, in this or another process.")
    return resume_locked(project, root_id, release, force=force, limits=limits)


def resume_locked(
    project: Project,
    root_id: str,
    release: Release,
    *,
    force: bool,
    limits: Budget = Budget(),  # noqa: B008 - It is frozen.
    if_decided: bool = False,
    keep_lock: bool = False,
) -> BaseRun:
    """The caller has the run's lock. With `if_decided`, a run that has no decision to act on is left as it is.

    The lock goes to the run, or else is released. With `keep_lock` it stays the caller's if this raises.
    """
    log = project.log
    with ExitStack() as stack:
        stack.callback(tuple if keep_lock else release)
        log.migrate()
        close_abandoned(log, root_id)
        saved_runs = read(project, root_id)
        if if_decided and not approvals.has_unused(log, root_id):  # Its owner got there first.
            return FinishedRun(log, root_id, saved_runs[root_id], lambda output: output)
        spec, launch = prepare(project, root_id, saved_runs, force)
        row = queries.run(log, root_id)
        stack.pop_all()
    launch = replace(launch, limits=launch.limits.overridden(limits))
    saved_runs = saved_runs if saved_runs[root_id].has_begun else {}
    return project.runs.own(root_id, spec, Thread(row.thread_id, row.principal), launch, saved_runs, release)


def read(project: Project, root_id: str, *, reveal: bool = True) -> dict[str, SavedRun]:
    return journal.read(project.log.read_tree(root_id, reveal=reveal))


def prepare(
    project: Project, root_id: str, saved_runs: dict[str, SavedRun], force: bool
) -> tuple[RunSpec, LaunchOptions]:
    """Raises if the run cannot go on."""
    journal.reopen(saved_runs, root_id)
    saved = saved_runs[root_id]
    start = saved.start
    assert start and start.launch
    if saved.end and not saved.end.cut:
        raise Conflict(f"The run {root_id} has come to its own end ({saved.end.status}). Start a new one.")
    launch, is_new = project.here(start.launch), saved.queued is not None and not saved.has_begun
    if is_new and not launch.model:  # A worker's --model.
        launch = replace(launch, model=project.launch.model)
    if not start.resumable and not is_new:
        raise Conflict(f"The run {root_id} cannot be resumed: only turns, single calls and DURABLE scripts can.")
    for each in saved_runs.values():
        if each.start and each.start.source and not force and not is_new and each.is_open:
            script = project.scripts.get(each.start.name)
            if script.digest != each.start.source:
                raise Conflict(
                    f"{shorten(script.path)} has changed since the run {root_id} began. "
                    f"Restore it, pass --force to go on with the new code, or: axon cancel {root_id}"
                )
    if start.kind == "turn":
        return prepare_resumed_turn(project, saved, launch), launch
    if start.kind == "tool":
        return prepare_call(project, project.tools.by_id(start.name), start.args), launch
    spec = prepare_script(project, start.name, start.args, None)
    if not spec.resumable and not is_new:
        raise ConfigError(f"The script {start.name!r} is no longer DURABLE, so it would repeat what it has done.")
    return spec, launch
