"""Wakes a tree's resolved waits one at a time, in the order in which they were resolved.

A run that wakes late may find a timer due and an event waiting. It must take the path that it would have taken on
time, so the first of them has its effect, such as cancelling the other, before the second is let through.
"""

import asyncio
import heapq
from contextvars import Context
from typing import TYPE_CHECKING, NamedTuple

from axon.store.inbox import Message

if TYPE_CHECKING:
    from axon.runs.tree import RunTree

QUIET_PASSES = 20  # Of the event loop. More than an outcome needs to reach the script above the one that has it.
BUSY_PASSES = 400  # A tree may never come to rest.
LONGEST_HOLD_SECONDS = 10  # How long the work that one wait set off may hold up the next.
HOLD_CHECK_SECONDS = 0.01


class _Resolved(NamedTuple):
    """A wait that is resolved and not yet woken. Those of the same moment go in the order of their ids."""

    ms: int
    id_length: int
    id: str
    number: int  # Tells it from an earlier resolution of the same wait, which was set aside.
    woken: "asyncio.Future[None]"
    can_park: bool


class WakeOrder:
    """The queue of a tree's resolved waits."""

    def __init__(self, tree: "RunTree") -> None:
        self._tree = tree
        self._loop = tree.root.loop
        self._heap: list[_Resolved] = []
        self._queued: set[asyncio.Future[None]] = set()
        self._added = 0
        self._last_woken: tuple[int, float] | None = None  # When it was resolved, and the loop's time when it woke.
        self._context = Context()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, message: Message, woken: "asyncio.Future[None]", *, can_park: bool) -> None:
        if woken.done() or woken in self._queued:
            return
        if not self._heap:
            self._look_again(0, 0)
        self._added += 1
        self._queued.add(woken)
        heapq.heappush(self._heap, _Resolved(message.ms, len(message.id), message.id, self._added, woken, can_park))

    def _look_again(self, quiet_passes: int, passes: int) -> None:
        self._loop.call_soon(self._on_loop_pass, self._tree.progress, quiet_passes, passes, context=self._context)

    def _on_loop_pass(self, progress_before: int, quiet_passes: int, passes: int) -> None:
        quiet_passes = quiet_passes + 1 if progress_before == self._tree.progress else 0
        if quiet_passes < QUIET_PASSES and passes < BUSY_PASSES:
            self._look_again(quiet_passes, passes + 1)
            return
        first = self._heap[0]
        if not first.woken.done() and self._must_hold(first):
            self._loop.call_later(HOLD_CHECK_SECONDS, self._look_again, 0, 0, context=self._context)
            return
        heapq.heappop(self._heap)
        self._queued.discard(first.woken)
        if not first.woken.done():
            first.woken.set_result(None)
            self._last_woken = first.ms, self._loop.time()
        if self._heap:
            self._look_again(0, 0)

    def _must_hold(self, resolved: _Resolved) -> bool:
        """A replay may yet come to an earlier wait. Work in flight gets the time that it would have had."""
        tree = self._tree
        if not resolved.can_park:
            return False
        if any(not replay.caught_up.is_set() for replay in tree.replays):
            return True
        if self._last_woken is None or tree.is_idle:
            return False
        last_ms, woken_at = self._last_woken
        return self._loop.time() < woken_at + min((resolved.ms - last_ms) / 1000, LONGEST_HOLD_SECONDS)
