"""Carries on a stopped run that a new turn has to wait for."""

from msgspec.structs import replace

from axon.core.errors import AlreadyRunning, AxonError, StoreError
from axon.runs.host import Host
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.unattended.due import resume_if_due
from axon.runtime.unattended.restart import UNATTENDED
from axon.store import inbox


def wake(project: OpenProject, root_id: str, host: Host | None) -> bool:
    """Resumes a run in this process, if it is due and no other has it. Returns whether it was due."""
    if not inbox.is_due(project.log, root_id):
        return False
    run = None
    try:
        run = resume_if_due(project, root_id, ResumeOptions(context=replace(UNATTENDED, host=host)))
    except AlreadyRunning:
        pass  # It is tried again at the next look.
    except StoreError:
        raise
    except AxonError as error:  # It has been closed as failed, so it is out of the way.
        log_error(f"Resuming {root_id}", error)
    if run:
        project.background_runs.add(run.done)
        run.done.add_done_callback(project.background_runs.discard)
    return True
