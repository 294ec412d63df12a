"""The host of a run whose caller says that it attends: it reads the entries, and answers over the control API."""

import asyncio

from msgspec.structs import replace

from axon.core.entries import Question
from axon.core.errors import Conflict, InputError, NotFound, clip, suggest
from axon.core.ids import root_of
from axon.runs.host import Verdict
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import StartContext
from axon.store import inbox, queries, waits
from axon.store.approvals import Approval

PATIENCE_SECONDS = 600  # A page may be reloaded, or closed for good.


class HttpHost:
    """A host that only keeps the run waiting. Answers and decisions come through the inbox, from any process."""

    async def ask(self, id: str, question: Question) -> str | None:
        async with asyncio.timeout(None if question.timeout else PATIENCE_SECONDS):
            await asyncio.Event().wait()
        return None

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        await asyncio.sleep(0 if can_park else PATIENCE_SECONDS)
        return None


def start_context(project: OpenProject, *, attended: bool) -> StartContext:
    """How the control API starts or resumes a run."""
    return StartContext(launch=replace(project.launch, attended=attended), host=HttpHost() if attended else None)


def answer(project: OpenProject, id: str, selected: str) -> None:
    """Answers the `ui:ask` entry of that id."""
    log = project.log
    asked = log.at(queries.position(log, id))
    if not asked or asked.type != "ui:ask":
        raise NotFound(f"There is no question {clip(id, 80)!r}.")
    options = asked.payload.options
    if selected not in options:
        raise InputError(f"{clip(selected, 80)!r} is not an option. {suggest(selected, options)}")
    is_running = project.supervisor.status(asked.run_id) == "running"
    is_waiting = is_running and queries.launch(log, root_of(id)).attended and waits.is_open(log, id)
    if not (is_waiting and inbox.send(log, inbox.Message(id, asked.run_id, "answer", str(options.index(selected))))):
        raise Conflict("That question no longer waits for an answer.")
