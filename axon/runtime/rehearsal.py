"""A rehearsal: a stopped run is replayed against the present code, and nothing is started or stored."""

import asyncio

from axon.core.errors import AxonError, Interrupted
from axon.core.tracebacks import with_location
from axon.runs.patches import stdio
from axon.runs.run import Run
from axon.runs.tree import ResumeMode, RunTree
from axon.runtime import resume
from axon.runtime.open_project import OpenProject
from axon.store import queries
from axon.store.log import Thread

CHECK_SECONDS = 0.005
IDLE_CHECKS = 3  # A nested script begins its replay a moment after its parent's has ended.


async def check(project: OpenProject, root_id: str) -> AxonError | None:
    """What would keep the run from going on, if anything."""
    saved_runs = resume.read(project, root_id)
    try:
        spec, launch = resume.prepare(project, root_id, saved_runs)
    except AxonError as error:
        return error
    if spec.source is None or not saved_runs[root_id].has_begun:  # Nothing of it is replayed.
        return None
    tree = RunTree(project.supervisor.services, launch, saved_runs, host=None, echo=None)
    tree.mode = ResumeMode(is_rehearsal=True)
    stdio.install(tree)
    row = queries.run(project.log, root_id)
    run = Run(tree, root_id, spec, Thread(row.thread_id, row.principal))
    caught_up = Interrupted("The rehearsal has ended.")
    try:
        await _until_caught_up(run)
    finally:
        run.stop(caught_up)
    await run.wait()
    if run.error is None or run.error is caught_up:
        return None
    return run.error if isinstance(run.error, AxonError) else AxonError(with_location(run.error))


async def _until_caught_up(run: Run) -> None:
    idle_checks = 0
    while idle_checks < IDLE_CHECKS and not run.task.done():
        await asyncio.sleep(CHECK_SECONDS)
        idle_checks = 0 if run.tree.work else idle_checks + 1
