"""Resumes the parked runs that have a resolved wait to act on."""

import asyncio
from collections.abc import Callable
from contextvars import Context

from msgspec.structs import replace

from axon.core.errors import AxonError, StoreError
from axon.runs.durable.recovery import recover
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
    """Carries on each run that is due to its next stop, and returns those runs."""
    resumed: list[BaseRun] = []

    def start(root_id: str) -> asyncio.Future[None] | None:
        run = resume_if_due(project, root_id, ResumeOptions(context=context))
        if run is None:
            return None
        resumed.append(run)
        return run.done

    def report(root_id: str, error: AxonError) -> None:
        log_error(f"Resuming {root_id}", error)

    await drain_due(project, start, report, concurrency=project.settings.worker.concurrency)
    return resumed


async def drain_due(
    project: OpenProject,
    start: Callable[[str], asyncio.Future[None] | None],
    on_error: Callable[[str, AxonError], None],
    *,
    concurrency: int,
) -> None:
    """Starts each run that is due, some at a time, until none is. One may wake another.

    Args:
        start: Takes a root run's id. It returns a future for that run's next stop, or None if it has left the run.
        on_error: Is told of a run that `start` raised for. That run is not tried again.
    """
    refused: set[str] = set()
    going: set[asyncio.Future[None]] = set()
    recover(project.log)  # A run may have lost its process before it acted on its message.
    while True:
        resolve_due(project.log)
        for root_id in inbox.due_roots(project.log):
            if root_id in refused:
                continue
            if len(going) >= concurrency:
                going = await _until_one_stops(going)
            try:
                stopped = start(root_id)
            except StoreError:
                raise
            except AxonError as error:
                refused.add(root_id)
                on_error(root_id, error)
                continue
            if stopped:
                going.add(stopped)
        if not going:
            return
        going = await _until_one_stops(going)


async def _until_one_stops(going: set[asyncio.Future[None]]) -> set[asyncio.Future[None]]:
    """Returns those that are still going."""
    stopped, going = await asyncio.wait(going, return_when=asyncio.FIRST_COMPLETED)
    for future in stopped:
        future.result()
    return going
