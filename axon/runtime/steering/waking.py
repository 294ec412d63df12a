"""Carries on a thread's stopped runs: those that a new turn has to wait for, and those that waited for another."""

from collections.abc import Iterator

from msgspec.structs import replace

from axon.core.errors import AlreadyRunning, AxonError, StoreError
from axon.core.ids import root_of
from axon.runs.host import Host
from axon.runs.run import BaseRun
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import StartContext
from axon.runtime.unattended.due import resume_if_due
from axon.runtime.unattended.restart import UNATTENDED
from axon.store import inbox, queries
from axon.store.log import Log
from axon.store.scheduling import waiting_messages


def wake(project: OpenProject, root_id: str, host: Host | None) -> bool:
    """Resumes a run in this process, if it is due and no other has it. Returns whether it was due."""
    if not inbox.is_due(project.log, root_id):
        return False
    if run := _resume(project, root_id, replace(UNATTENDED, host=host)):
        project.background_runs.add(run.done)
        run.done.add_done_callback(project.background_runs.discard)
    return True


def resume_behind(project: OpenProject, root_id: str, context: StartContext) -> Iterator[BaseRun]:
    """Resumes the runs that have waited in the threads of a tree. Wait for each to stop before taking the next."""
    log = project.log
    for thread_id in dict.fromkeys(row.thread_id for row in queries.tree(log, root_id)):
        tried = {root_id}
        while due := [id for id in _stopped_in(log, thread_id) if id not in tried and inbox.is_due(log, id)]:
            tried.add(due[0])
            if run := _resume(project, due[0], context):
                yield run


def _stopped_in(log: Log, thread_id: str) -> list[str]:
    """The root runs that have a message waiting for a thread, or wait there for the turn that has read theirs."""
    senders = [message.run_id for message in waiting_messages.in_thread(log, thread_id)]
    return sorted(map(root_of, {*senders, *queries.unfinished(log, "waiting", thread_id)}))


def _resume(project: OpenProject, root_id: str, context: StartContext) -> BaseRun | None:
    try:
        return resume_if_due(project, root_id, ResumeOptions(context=context))
    except AlreadyRunning:
        pass  # Whoever has it carries it on.
    except StoreError:
        raise
    except AxonError as error:  # It has been closed as failed, so it is out of the way.
        log_error(f"Resuming {root_id}", error)
    return None
