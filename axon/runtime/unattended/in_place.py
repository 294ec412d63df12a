"""Under a lock or a schedule, an interrupted durable run is resumed in place of a new run of the same work."""

from msgspec.structs import replace

from axon.core.entries import LaunchOptions, Start
from axon.core.errors import AlreadyRunning, AxonError, StoreError
from axon.core.json import canonical, to_jsonable
from axon.runs.durable.recovery import recover_run, requeue
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runtime import exclusive
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import StartContext, current_identity
from axon.store import interruptions, projections, queries
from axon.store.backends.locks import Release
from axon.store.log import Log


def start_or_resume(project: OpenProject, spec: RunSpec, launch: LaunchOptions, context: StartContext) -> Run:
    """Starts a root run, unless there is an interrupted one to resume in its place."""
    root_id = _find_interrupted(project, spec, launch)
    if root_id is None:
        return project.supervisor.start_root(spec, launch, context)
    from axon.runtime.resume import ResumeOptions
    from axon.runtime.unattended.restart import restart

    project.supervisor.check_room(context)
    options = ResumeOptions(limits=launch.limits, context=context)
    try:
        run = restart(project, root_id, _lock(project.log, root_id, spec), options)
    except StoreError:
        raise
    except AxonError as error:
        return _start_only_to_fail(project, spec, launch, context, root_id, error)
    _note_launch(project.log, launch, root_id)
    assert isinstance(run, Run)
    return run


def enqueue_or_requeue(project: OpenProject, spec: RunSpec, launch: LaunchOptions) -> str:
    """Stores a root run for a worker, unless there is an interrupted one to queue in its place. Returns the id."""
    log = project.log
    root_id = _find_interrupted(project, spec, launch)
    if root_id is None:
        return project.supervisor.enqueue(spec, launch)
    if release := log.locks.attempt(root_id):  # If another process has it, that is resuming it already.
        try:
            if interruptions.is_outstanding(log, root_id):
                requeue(log, root_id)
        finally:
            release()
    _note_launch(log, launch, root_id)
    return root_id


def _find_interrupted(project: OpenProject, spec: RunSpec, launch: LaunchOptions) -> str | None:
    """The oldest interrupted run that does the same work, under one of the same locks or for the same schedule."""
    if spec.kind != "script" or not spec.resumable:
        return None
    lock_names = exclusive.lock_names(spec, current_identity.get().principal, launch)
    if not lock_names and not launch.tick:
        return None
    log = project.log
    log.migrate()
    log.flush()
    candidates = {id for name in lock_names for id in interruptions.roots_with_lock(log, name)}
    if launch.tick:
        candidates.update(row.id for row in queries.last_scheduled_runs(log, launch.tick.job_digest))
    for root_id in sorted(candidates):
        row = queries.run(log, root_id)
        if row.status == "running" and not recover_run(log, root_id):
            continue
        if interruptions.is_outstanding(log, root_id) and _is_same_work(project, row, spec, launch):
            return root_id
    return None


def _is_same_work(project: OpenProject, row: queries.RunRow, spec: RunSpec, launch: LaunchOptions) -> bool:
    identity = current_identity.get()
    if (row.kind, row.name, row.principal) != (spec.kind, spec.name, identity.principal):
        return False
    if spec.thread and project.log.thread(identity.principal, spec.thread).id != row.thread_id:
        return False
    first, _ = next(project.log.read_tree_after(row.id, 0, reveal=True))
    start = first.payload
    assert isinstance(start, Start) and start.launch
    earlier = project.relocate_launch(start.launch)
    return (
        start.resumable
        and canonical(start.args) == canonical(to_jsonable(spec.args))
        and (earlier.stdin or "") == (launch.stdin or "")
        and earlier.workdir == launch.workdir
        and canonical(earlier.context) == canonical(identity.context)
        and earlier.visit == identity.visit  # Anonymous callers share a principal, and must not get each other's runs.
    )


def _lock(log: Log, root_id: str, spec: RunSpec) -> Release:
    """Takes the lock of an interrupted run. It raises if another process has got to the run first."""
    release = log.locks.attempt(root_id)
    if release and interruptions.is_outstanding(log, root_id):
        return release
    if release:
        release()
    raise AlreadyRunning(f"Skipped: {spec.name!r} is already running, in {root_id}.")


def _start_only_to_fail(
    project: OpenProject, spec: RunSpec, launch: LaunchOptions, context: StartContext, root_id: str, error: AxonError
) -> Run:
    """Gives the starter a run that says why the interrupted one was not resumed. That one stays its schedule's last."""

    async def fail(run: Run) -> None:
        raise error

    _note_launch(project.log, replace(launch, idempotency=None), root_id)
    return project.supervisor.start_root(replace(spec, body=fail, resumable=False), replace(launch, tick=None), context)


def _note_launch(log: Log, launch: LaunchOptions, root_id: str) -> None:
    projections.note_launch(log.database.execute, launch, root_id)
