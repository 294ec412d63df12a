"""Applies expiries, and resumes the parked runs that have a decision to act on."""

from contextlib import suppress
from contextvars import Context

from axon.core.errors import AxonError, Conflict
from axon.runs.run import BaseRun
from axon.runtime import resume
from axon.runtime.error_log import log_error, report_failure
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import StartContext
from axon.store import approvals, inbox, waits
from axon.store.log import Log

UNATTENDED = StartContext(on_start=report_failure, unlimited=True)  # For a run that nobody waits for.


def expire(log: Log) -> None:
    """Resolves each wait whose time has come. Its run is then due to be resumed."""
    log.flush()
    for id, kind in waits.overdue(log):
        if kind == "approval":
            with suppress(Conflict):
                approvals.decide(log, id, approved=False, by="expiry", reason="Nobody decided in time.")


def resume_if_due(project: OpenProject, root_id: str) -> BaseRun | None:
    """Carries on a run that has a resolved wait to act on, unless another process has the run."""
    if not inbox.has_resolution(project.log, root_id):
        return None
    release = project.log.locks.attempt(root_id)
    if release is None:
        return None
    options = ResumeOptions(only_if_resolved=True, context=UNATTENDED)
    return Context().run(resume.resume_or_release, project, root_id, release, options)


async def settle(project: OpenProject, root_id: str) -> None:
    """Applies the expiries that are due. If that run then has a decision to act on, it goes on, to its next stop."""
    expire(project.log)
    try:
        if run := resume_if_due(project, root_id):
            await run.wait()
    except AxonError as error:
        log_error(f"Resuming {root_id}", error)
