"""Parks again the runs that a bad deploy has stranded, once the code has been mended."""

from axon.core.errors import AxonError, Diverged
from axon.runs.durable.recovery import park_again
from axon.runtime.open_project import OpenProject
from axon.runtime.parked import rehearsal
from axon.store import inbox
from axon.store.waiting import stranded
from axon.store.waiting.due import resolve_due


async def restore_stranded(project: OpenProject) -> dict[str, AxonError]:
    """Parks each stranded run that would now go on, so that it is woken as any other is.

    It returns, by id, what still stops those that are due. Finding that out stores nothing.
    """
    log = project.log
    roots = stranded.roots(log)
    if roots:
        resolve_due(log)
    still_stopped: dict[str, AxonError] = {}
    for root_id in roots:
        error = await rehearsal.check(project, root_id)
        if error is None:
            _park(project, root_id)
        elif inbox.has_resolution(log, root_id):
            message = f"The run {root_id} is due, and still cannot go on: {error}"
            still_stopped[root_id] = Diverged(f"{message}\nTo give it up: axon cancel {root_id}")
    return still_stopped


def _park(project: OpenProject, root_id: str) -> None:
    log = project.log
    release = log.locks.attempt(root_id)
    if release is None:  # Another process has it.
        return
    try:
        if stranded.is_stranded(log, root_id):
            log.migrate()
            park_again(log, root_id)
    finally:
        release()
