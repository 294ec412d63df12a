"""Carries on the runs that an event goes to, in the process of its sender."""

from collections.abc import AsyncIterator

from axon.core.errors import InputError
from axon.runs.run import BaseRun
from axon.runs.stream import Result, drain
from axon.runtime.api import rights
from axon.runtime.open_project import OpenProject
from axon.runtime.parked import waking
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.store.waiting import events
from axon.store.waiting.events import StoredEvent


async def wake_receivers(project: OpenProject, event: StoredEvent, context: StartContext) -> AsyncIterator[BaseRun]:
    """Resumes the run that has the event and then, if that refuses it, the next. The caller awaits each run's stop."""
    tried = set()
    while (root_id := events.next_run(project.log, event)) and root_id not in tried:
        tried.add(root_id)
        if not rights.may_act_on(project.log, root_id):
            return
        if run := await waking.carry_on(project, root_id, context):
            yield run


async def deliver(project: OpenProject, event: StoredEvent) -> Result[object] | None:
    """The result of the last run that a new event wakes. It raises for that run's error, or an event set aside."""
    last = None
    async for last in wake_receivers(project, event, DEFAULT_CONTEXT):
        await last.wait()
    check_not_set_aside(project, event)
    return await drain(last) if last else None


def check_not_set_aside(project: OpenProject, event: StoredEvent) -> None:
    """The reason tells of a run's type, so only one who may act on that run is given it."""
    event = events.latest(project.log, event)
    if event.status == "set_aside" and event.run_id and rights.may_act_on(project.log, event.run_id):
        subject = f"The event {event.name!r}"
        raise InputError(describe_set_aside(subject, event.reason), public="The event does not fit, and was set aside.")


def describe_set_aside(subject: str, reason: str | None) -> str:
    return f"{subject} does not fit what the run waits for, and was set aside: {reason}"
