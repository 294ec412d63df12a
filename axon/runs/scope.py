"""Scopes: where in a run the present code is."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct, field

from axon.contracts.tool import Assessment
from axon.policy.rules import Layer
from axon.runs.lifecycle import Lifecycle, State

if TYPE_CHECKING:
    from axon.runs.durable.replay import Replay
    from axon.runs.run import Run
    from axon.store.log import Thread

CLEANUP_SECONDS = 5


class Scope(Struct, eq=False):
    """The body of a run, or of a tool or a step inside one. It owns the tasks that its code starts."""

    run: "Run"
    parent: "Scope | None"
    requires: tuple[Layer, ...] = ()  # Rules for the calls that this code makes, beside those of its run.
    call_id: str | None = None  # Set in a tool's body.
    step_id: str | None = None  # Set in a step's function.
    replay: "Replay | None" = None  # Set in a durable script's own code.
    assessment: Assessment | None = None  # Set in the body of a tool whose effect varies.
    reentrant: bool = False  # The tool only waits for a run, which a resume can find and carry on.
    for_model: bool = False  # The call's result goes straight to a model, and not to code.
    had_side_effect: bool = False
    tasks: set["asyncio.Task[Any]"] = set()
    lifecycle: Lifecycle = field(default_factory=Lifecycle)

    def lineage(self) -> Iterator["Scope"]:
        """This scope, and each one above it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    @property
    def within(self) -> str | None:
        """The id of the call or step whose body this is."""
        return self.call_id or self.step_id

    @property
    def state(self) -> State:
        return max(self.lifecycle.state, self.run.lifecycle.state, self.run.tree.lifecycle.state)

    @property
    def has_ended(self) -> bool:
        return self.lifecycle.state is State.ENDED

    @property
    def is_unwinding(self) -> bool:
        """Whether a cancel that arrives now comes from Axon, and not from this code's own doing."""
        return self.has_ended or self.run.tree.is_ending

    @property
    def resumable(self) -> bool:
        """Whether a later process could find its way back to this point."""
        return not any(scope.blocks_resume for scope in self.lineage())

    @property
    def blocks_resume(self) -> bool:
        if not self.run.spec.resumable:
            return True
        return self.within is not None and not self.reentrant

    def note_side_effect(self) -> None:
        """Something was done or paid for, so no tool above this point may simply be tried again."""
        for scope in self.lineage():
            scope.had_side_effect = True

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Makes this the current scope."""
        token = current_scope.set(self)
        try:
            yield
        finally:
            current_scope.reset(token)

    @contextmanager
    def owning_current_task(self) -> Iterator[None]:
        """Has `close` cancel the present task, if that happens meanwhile."""
        task = asyncio.current_task()
        assert task
        is_borrowed = task not in self.tasks
        self.tasks.add(task)
        try:
            yield
        finally:
            if is_borrowed:
                self.tasks.discard(task)

    async def checkpoint(self) -> None:
        """Returns only if this code may start more work. Otherwise it waits, or raises `CancelledError`."""
        state = self.state
        if state is State.RUNNING:
            return
        if state >= State.STOPPING:
            await asyncio.sleep(0)  # Code that swallows the refusal in a loop must not starve other runs.
            raise asyncio.CancelledError
        if state is State.HALTING and not self._is_in_working_tool():
            await self.wait_for_stop()
        is_replaying = self.replay is not None and not self.replay.is_live
        if state is State.DRAINING and self.resumable and not is_replaying:
            await self.run.tree.waits.parking.until_draining_ends()

    def _is_in_working_tool(self) -> bool:
        return any(scope in self.run.tree.working_tools for scope in self.lineage())

    async def wait_for_stop(self) -> NoReturn:
        """Holds this code until its halting tree stops.

        The tools above it are unwound at once instead, since others that are in flight may need what they hold.
        """
        tools = [scope for scope in self.lineage() if scope.call_id]
        for scope in tools:
            scope.end()
        if tools:
            raise asyncio.CancelledError
        self.run.tree.stop_if_halted()
        await asyncio.Event().wait()
        raise AssertionError("only cancellation ends this wait")

    def end(self) -> None:
        """From here on, this code can start nothing."""
        self.lifecycle.advance(State.ENDED)

    async def close(self) -> None:
        """Ends the scope, and cancels the runs and calls that its code left unfinished."""
        self.end()
        if tasks := set(self.tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=CLEANUP_SECONDS)


class BatchItem(Struct, eq=False):
    """The item of an `axon.map` that a task works on. A replay tells its operations from another's by `label`."""

    run: "Run"
    label: str
    thread: "Thread"  # For the runs that it starts, and that name none.


current_item: ContextVar[BatchItem | None] = ContextVar("axon.item", default=None)


def item_of(run: "Run") -> BatchItem | None:
    """The item that the present code of that run works on, if any."""
    item = current_item.get()
    return item if item and item.run is run else None


current_scope: ContextVar[Scope | None] = ContextVar("axon.scope", default=None)

# True where the tasks that start are an author's: in a run, and anywhere in a server or a worker.
in_user_code = ContextVar("axon.in_user_code", default=False)
