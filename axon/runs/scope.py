"""Where code is running: in the body of a run, or in a tool or a step inside one."""

import asyncio
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

from axon.policy.rules import Layer

if TYPE_CHECKING:
    from axon.runs.durable.replay import Replay
    from axon.runs.run import Run

CLEANUP_SECONDS = 5


class Scope(Struct, eq=False):
    """A tool's body has a `call_id`, a step's has a `step`, and a durable script's has a `replay`."""

    run: "Run"
    parent: "Scope | None"
    requires: tuple[Layer, ...] = ()
    call_id: str | None = None
    step: str | None = None
    replay: "Replay | None" = None
    reason: str = ""  # Why the call was judged to have the effect that it has.
    reentrant: bool = False
    for_model: bool = False  # The call's result goes straight to a model, and not to code.
    tasks: set["asyncio.Task[Any]"] = set()
    closed: bool = False
    had_side_effect: bool = False

    def lineage(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    @property
    def within(self) -> str | None:
        return self.call_id or self.step

    @property
    def resumable(self) -> bool:
        """Whether a later process could find its way back to this point."""
        return not any(scope.is_opaque for scope in self.lineage())

    @property
    def is_opaque(self) -> bool:
        return not self.run.spec.resumable or bool(self.within and not self.reentrant)

    def note_side_effect(self) -> None:
        """Something was done or paid for, so no tool above this point may simply be tried again."""
        for scope in self.lineage():
            scope.had_side_effect = True

    async def checkpoint(self) -> None:
        """Returns only if this code may start more work."""
        tree = self.run.tree
        if self.closed or self.run.stopped or tree.root.stopped:
            await asyncio.sleep(0)  # Code that swallows the refusal in a loop must not starve other runs.
            raise asyncio.CancelledError
        if tree.halt and not any(scope.call_id and scope in tree.working for scope in self.lineage()):
            await self.wait_for_stop()
        if tree.overdue and self.resumable and not (self.replay and not self.replay.caught_up.is_set()):
            await tree.overdue.wait()

    async def wait_for_stop(self) -> NoReturn:
        """The tools above this code are unwound at once, since others in flight may need what they hold."""
        if tools := [scope for scope in self.lineage() if scope.call_id]:
            for scope in tools:
                scope.closed = True
            raise asyncio.CancelledError
        self.run.tree.settle()
        await asyncio.Event().wait()
        raise AssertionError("only cancellation ends this wait")

    async def close(self) -> None:
        """Cancels the runs and calls that this code started and left unfinished."""
        self.closed = True
        if tasks := set(self.tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=CLEANUP_SECONDS)


current_scope: ContextVar[Scope | None] = ContextVar("axon.scope", default=None)
