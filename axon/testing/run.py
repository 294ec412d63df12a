"""A run as a test follows it, through all its waits."""

from typing import Any

from axon.core.entries import WaitSummary
from axon.core.errors import Parked
from axon.runtime.project import Project
from axon.store import queries
from axon.store.log import MAX_POSITION
from axon.store.waiting import approvals, waits
from axon.store.waiting.approvals import Approval
from axon.testing.timeline import Timeline


class WatchedRun:
    """A root run of a test. Its attributes always give its present state."""

    def __init__(self, project: Project, timeline: Timeline, id: str) -> None:
        self.id = id
        self._project = project
        self._timeline = timeline

    def __repr__(self) -> str:
        run = self._timeline.latest[self.id]
        return f"<{run.kind} {run.name} {self.id}>"

    @property
    def status(self) -> str:
        """As `axon runs` shows it. A run that waits in the process is `running`."""
        self._project.log.flush()
        return queries.run(self._project.log, self.id).status

    @property
    def waits(self) -> list[WaitSummary]:
        """What it waits for. Each has an `id`, a `kind`, a `name` and a `due_ms`."""
        self._project.log.flush()
        return waits.pending(self._project.log, self.id, limit=MAX_POSITION)

    @property
    def approvals(self) -> list[Approval]:
        """The approvals that it waits for. Each has an `id`, a `tool`, its `args` and a `decider`."""
        return [approvals.get(self._project.log, wait.id) for wait in self.waits if wait.kind == "approval"]

    @property
    def output(self) -> Any:
        """What it returned. This raises its error if it failed, and fails the test if it has not ended."""
        __tracebackhide__ = True
        run = self._timeline.latest[self.id]
        if not run.done.done() or isinstance(run.error, Parked):
            raise AssertionError(f"The {run.kind} {run.name!r} has no output yet. {self._describe_waits()}")
        if run.error:
            raise run.error
        return run.value

    async def answer(self, value: Any) -> None:
        """Answers the one question that it waits for, and lets it go on."""
        __tracebackhide__ = True
        questions = [wait for wait in self.waits if wait.kind == "question"]
        if len(questions) != 1:
            remedy = " Choose one with project.answer(id, value)." if questions else ""
            raise AssertionError(f"The run has {len(questions)} open questions. {self._describe_waits()}{remedy}")
        await self._project.answer(questions[0].id, value)

    def _describe_waits(self) -> str:
        waited_for = waits.describe_tree(self._project.log, self.id)
        return f"It waits for {waited_for}." if waited_for else f"Its status is {self.status}."
