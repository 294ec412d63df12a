"""The host of a run whose caller says that it attends: it reads the entries, and answers over the control API."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from axon.core.entries import Question
from axon.core.errors import Conflict, InputError, NotFound, StoreError, clip, suggest
from axon.runs.host import Verdict
from axon.runtime.project import Project
from axon.runtime.supervisor import origin
from axon.store import queries
from axon.store.approvals import Approval
from axon.store.log import Log

PATIENCE_SECONDS = 600  # A page may be reloaded, or closed for good.
POLL_SECONDS = 0.1


class HttpHost:
    """An answer goes through the store, so any process may take it."""

    def __init__(self, log: Log) -> None:
        self._log = log

    async def ask(self, id: str, question: Question) -> str | None:
        self._log.write("INSERT INTO answers VALUES (?, NULL)", id)
        try:
            async with asyncio.timeout(None if question.timeout else PATIENCE_SECONDS):
                while not (found := self._log.query(_ANSWERED, id)):
                    await asyncio.sleep(POLL_SECONDS)
            return str(found[0][0])
        finally:
            with suppress(StoreError):
                self._log.write("DELETE FROM answers WHERE ask_id = ?", id)

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        """The decision comes by the usual route. A run that cannot park is kept waiting for it."""
        await asyncio.sleep(0 if can_park else PATIENCE_SECONDS)
        return None


_ANSWERED = "SELECT selected FROM answers WHERE ask_id = ? AND selected IS NOT NULL"


def attach(attended: bool) -> None:
    if attended:
        project = Project.current()
        origin.set(replace(origin.get(), host=HttpHost(project.log), launch=replace(project.launch, attended=True)))


def answer(project: Project, id: str, selected: str) -> None:
    asked = project.log.at(queries.position(project.log, id))
    if not asked or asked.type != "ui:ask":
        raise NotFound(f"There is no question {clip(id, 80)!r}.")
    if selected not in asked.payload.options:
        raise InputError(f"{clip(selected, 80)!r} is not an option. {suggest(selected, asked.payload.options)}")
    claim = "UPDATE answers SET selected = ? WHERE ask_id = ? AND selected IS NULL RETURNING 1"
    if project.runs.status(asked.run_id) != "running" or not project.log.query(claim, selected, id):
        raise Conflict("That question no longer waits for an answer.")
