"""Resumes the parked runs that have a resolved wait to act on."""

import asyncio
from contextvars import Context

from msgspec.structs import replace

from axon.core.errors import AxonError, StoreError
from axon.runs.run import BaseRun
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import StartContext
from axon.runtime.unattended.restart import UNATTENDED, must_wait, restart
from axon.store import inbox, interruptions
from axon.store.waiting.due import resolve_due

_UNASKED = ResumeOptions(context=UNATTENDED)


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
    """Resolves the waits that are due. If that run then has one to act on, it goes on, to its next stop."""
    resolve_due(project.log)
    try:
        if run := resume_if_due(project, root_id):
            await run.wait()
    except AxonError as error:
        log_error(f"Resuming {root_id}", error)


async def resume_all_due(project: OpenProject, context: StartContext) -> list[BaseRun]:
    """Carries on each run that is due to its next stop, some at a time, until none is. One may wake another."""
    resumed: list[BaseRun] = []
    going: set[asyncio.Future[None]] = set()
    while True:
        resolve_due(project.log)
        count_before = len(resumed)
        for root_id in inbox.due_roots(project.log):
            if len(going) >= project.settings.worker.concurrency:
                _, going = await asyncio.wait(going, return_when=asyncio.FIRST_COMPLETED)
            try:
                run = resume_if_due(project, root_id, ResumeOptions(context=context))
            except StoreError:
                raise
            except AxonError as error:
                log_error(f"Resuming {root_id}", error)
                continue
            if run:
                resumed.append(run)
                going.add(run.done)
        if len(resumed) == count_before:
            return resumed
        await asyncio.wait(going)
