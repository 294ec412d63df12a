"""Moves a test's clock, and lets the project's runs act on what that brings, as a server would."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from axon.core.errors import Cancelled, Parked
from axon.core.ids import Clock, now_ms
from axon.runs.run import Run
from axon.runs.tree import RunTree
from axon.runtime.api.waiting import WaitingOperation
from axon.runtime.open_project import OpenProject
from axon.runtime.unattended.due import resume_if_due
from axon.store import inbox
from axon.store.waiting import waits
from axon.store.waiting.due import resolve_due

PATIENCE_SECONDS = 30
PAUSE_SECONDS = 0.002  # More than a deadline is rounded up by, so that a move of a sleep's length ends that sleep.
QUIET_PASSES = 50  # Of the event loop. More than a script needs to get from one wait to the next.


class Timeline:
    """The root runs of one test, and the time that passes for them."""

    def __init__(self, project: OpenProject) -> None:
        self._project = project
        self.latest: dict[str, Run] = {}  # Each root run's latest start, in the order of their first.

    def note_start(self, run: Run) -> None:
        self.latest[run.id] = run

    async def advance(self, ms: int) -> None:
        """Moves the clock from one deadline to the next, so that a wait which follows a wake counts from that wake."""
        await self.settle()
        while (due_ms := waits.next_due_ms(self._project.log)) is not None and (gap_ms := due_ms - now_ms()) <= ms:
            Clock.ahead_ms += max(gap_ms, 0)
            ms -= max(gap_ms, 0)
            await self.settle()
        Clock.ahead_ms += ms
        await self.settle()

    async def settle(self) -> None:
        """Wakes the runs that are due, and returns once every run has ended, has parked or can only wait."""
        __tracebackhide__ = True
        project = self._project
        deadline = project.loop.time() + PATIENCE_SECONDS
        while True:
            resolve_due(project.log)
            for root_id in inbox.due_roots(project.log):
                resume_if_due(project, root_id)
            before = self._progress()
            await asyncio.sleep(PAUSE_SECONDS)
            for _ in range(QUIET_PASSES):
                await asyncio.sleep(0)
            project.log.flush()
            working = [run for run in project.supervisor.roots if not _only_waits(run.tree)]
            if not working and before == self._progress() and not inbox.due_roots(project.log):
                return
            if project.loop.time() > deadline:
                names = ", ".join(f"the {run.kind} {run.name!r}" for run in working) or "a run"
                raise AssertionError(
                    f"After {PATIENCE_SECONDS} s, {names} has neither ended nor come to a wait. "
                    "The test's clock moves axon.sleep, and not asyncio.sleep or time.sleep."
                )

    @asynccontextmanager
    async def raising_failures(self) -> AsyncIterator[None]:
        """Raises the error of the first run that fails inside the block, since nobody else may be waiting for it."""
        __tracebackhide__ = True
        ended_before = {run for run in self.latest.values() if run.done.done()}
        yield
        for run in self.latest.values():
            if run not in ended_before and run.error and not isinstance(run.error, Parked | Cancelled):
                raise run.error

    def _progress(self) -> dict[Run, int]:
        return {run: run.tree.progress for run in self._project.supervisor.roots}


def _only_waits(tree: RunTree) -> bool:
    """Whether a tree stays in the process, and does nothing more until one of its waits is resolved."""
    root_id = tree.root.id
    if tree.is_ending or inbox.has_resolution(tree.log, root_id) or not waits.pending(tree.log, root_id, limit=1):
        return False
    if tree.waits.parking.is_imminent:
        return False
    # A wait that cannot park counts as work, and so does each plain script, step or tool above it.
    waiting = {work for work in tree.work if isinstance(work, WaitingOperation)}
    scopes = [*(operation.scope for operation in waiting), *tree.queued_turns]
    return tree.work <= waiting | {above for scope in scopes for above in scope.lineage()}
