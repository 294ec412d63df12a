"""The host of an attended run: a caller who reads the run's entries, and answers over the control API."""

import asyncio

from msgspec.structs import replace

from axon.core.entries import Question
from axon.runs.host import Verdict
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import StartContext
from axon.store.waiting.approvals import Approval

MAX_WAIT_SECONDS = 600  # A page may be reloaded, or closed for good.


class HttpHost:
    """A host that only keeps the run waiting. Answers and decisions come through the inbox, from any process."""

    async def ask(self, id: str, question: Question) -> None:
        if question.durable:  # Its run parks, as one does for an approval.
            return
        async with asyncio.timeout(None if question.timeout else MAX_WAIT_SECONDS):
            await asyncio.Event().wait()

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        await asyncio.sleep(0 if can_park else MAX_WAIT_SECONDS)
        return None


def start_context(project: OpenProject, *, attended: bool) -> StartContext:
    """How the control API starts or resumes a run."""
    host = HttpHost() if attended else None
    return StartContext(launch=replace(project.launch, attended=attended), host=host)
