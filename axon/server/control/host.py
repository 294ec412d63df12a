"""The host of an attended run: a caller who reads the run's entries, and answers over the control API."""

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

MAX_WAIT_SECONDS = 600  # A page may be reloaded, or closed for good.


class HttpHost:
    """A host that only keeps the run waiting. Answers and decisions come through the inbox, from any process."""

    async def ask(self, id: str, question: Question) -> str | None:
        async with asyncio.timeout(None if question.timeout else MAX_WAIT_SECONDS):
            await asyncio.Event().wait()
        return None

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        await asyncio.sleep(0 if can_park else MAX_WAIT_SECONDS)
        return None


def start_context(project: OpenProject, *, attended: bool) -> StartContext:
    """How the control API starts or resumes a run."""
    host = HttpHost() if attended else None
    return StartContext(launch=replace(project.launch, attended=attended), host=host)


def send_answer(project: OpenProject, question_id: str, selected: str) -> None:
    """Answers the `ui:ask` entry of that id."""
    log = project.log
    entry = log.at(queries.position(log, question_id))
    if not entry or entry.type != "ui:ask":
        raise NotFound(f"There is no question {clip(question_id, 80)!r}.")
    options = entry.payload.options
    if selected not in options:
        raise InputError(f"{clip(selected, 80)!r} is not an option. {suggest(selected, options)}")
    answer = inbox.Message(id=question_id, run_id=entry.run_id, kind="answer", value=str(options.index(selected)))
    is_sent = _is_waiting(project, entry.run_id, question_id) and inbox.send(log, answer)
    if not is_sent:
        raise Conflict("That question no longer waits for an answer.")


def _is_waiting(project: OpenProject, run_id: str, question_id: str) -> bool:
    return (
        project.supervisor.status(run_id) == "running"
        and queries.launch(project.log, root_of(question_id)).attended
        and waits.is_open(project.log, question_id)
    )
