"""Applies expiries, and resumes the parked runs that have a decision to act on."""

from contextlib import suppress
from contextvars import Context

from msgspec.structs import replace

from axon.core.errors import AxonError, Conflict
from axon.runs.run import BaseRun
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.unattended.restart import UNATTENDED, must_wait, restart
from axon.store import approvals, inbox, interruptions, waits
from axon.store.log import Log

_UNASKED = ResumeOptions(context=UNATTENDED)


def expire(log: Log) -> None:
    """Resolves each wait whose time has come. Its run is then due to be resumed."""
    log.flush()
    for id, kind in waits.overdue(log):
        if kind == "approval":
            with suppress(Conflict):
                approvals.decide(log, id, approved=False, by="expiry", reason="Nobody decided in time.")


def resume_if_due(project: OpenProject, root_id: str, options: ResumeOptions = _UNASKED) -> BaseRun | None:
    """Carries on a run that has a resolved wait to act on, unless another process has the run.

    If the run cannot go on, it is closed as failed, and this raises the reason.
    """
    log = project.log
    if not inbox.is_due(log, root_id) or must_wait(project, interruptions.crashes(log, root_id)):
        return None
    release = log.locks.attempt(root_id)
    if release is None:
        return None
    return Context().run(restart, project, root_id, release, replace(options, only_if_resolved=True))


async def settle(project: OpenProject, root_id: str) -> None:
    """Applies the expiries that are due. If that run then has a decision to act on, it goes on, to its next stop."""
    expire(project.log)
    try:
        if run := resume_if_due(project, root_id):
            await run.wait()
    except AxonError as error:
        log_error(f"Resuming {root_id}", error)
