"""Parks a tree once its waits are all that is left of it."""

import asyncio
from contextvars import Context
from typing import TYPE_CHECKING, Any

from axon.core.errors import Parked
from axon.core.ids import now_ms
from axon.runs.lifecycle import State
from axon.runs.waits.base import Wait
from axon.runs.waits.wake_order import WakeOrder

if TYPE_CHECKING:
    from axon.runs.tree import RunTree

SHORT_WAIT_MS = 10_000  # A wait with no more than this to go is not worth parking for.
FIRST_CHECK_SECONDS = 0.01
LAST_CHECK_SECONDS = 0.25
GRACE_SECONDS = 2  # How long other branches may start new work while an approval waits. A poller would never stop.
MAX_DESCRIBED = 20


class Parking:
    """The waits of one tree that can outlast its process.

    An approval parks the tree even though other branches could go on, so that a person gets to see it. Any other wait
    does so only when nothing else could happen meanwhile.
    """

    def __init__(self, tree: "RunTree", order: WakeOrder) -> None:
        self._tree = tree
        self._loop = tree.root.loop
        self._order = order
        self._waits: dict[str, tuple[Wait[Any], asyncio.Future[None]]] = {}
        self._approvals: set[str] = set()
        self._approval_since = 0.0
        self._next_check: asyncio.TimerHandle | None = None
        self._drain_ended = asyncio.Event()

    def __contains__(self, wait_id: str) -> bool:
        return wait_id in self._waits

    @property
    def is_imminent(self) -> bool:
        """Whether the tree parks at the next check, unless something happens first."""
        return self._next_check is not None and bool(self._waits) and self._has_only_long_waits()

    async def park_unless(self, wait: Wait[Any], woken: "asyncio.Future[Any]") -> None:
        """It seldom returns: the tree parks, unless other work keeps it going until the wait is resolved."""
        self._waits[wait.id] = wait, woken
        if wait.summary.kind == "approval":
            if not self._approvals:
                self._approval_since = self._loop.time()
            self._approvals.add(wait.id)
        if not self._tree.launch.stays:
            self._check_in(FIRST_CHECK_SECONDS)
        try:
            await woken
        finally:
            del self._waits[wait.id]
            if wait.id in self._approvals:
                self._approvals.remove(wait.id)
                self._end_draining()

    async def until_draining_ends(self) -> None:
        await self._drain_ended.wait()

    def _end_draining(self) -> None:
        if self._tree.lifecycle.state is State.DRAINING:
            self._tree.lifecycle.stop_draining()
            self._drain_ended.set()
            self._drain_ended.clear()
            self._approval_since = self._loop.time()

    def _check_in(self, seconds: float) -> None:
        if self._next_check:
            self._next_check.cancel()
        self._next_check = self._loop.call_later(seconds, self._check, seconds, self._tree.progress, context=Context())

    def _check(self, seconds: float, progress_before: int) -> None:
        tree = self._tree
        self._next_check = None
        if not self._waits or tree.is_ending:
            return
        if self._approvals and self._loop.time() > self._approval_since + GRACE_SECONDS:
            tree.lifecycle.advance(State.DRAINING)
        if progress_before != tree.progress:
            self._check_in(FIRST_CHECK_SECONDS)
        elif self._has_only_long_waits():
            tree.root.stop(self._parked())
        else:
            self._check_in(min(seconds * 2, LAST_CHECK_SECONDS))

    def _has_only_long_waits(self) -> bool:
        tree = self._tree
        if self._order or not tree.is_idle:
            return False
        if not self._approvals and any(replay.can_go_on_alone for replay in tree.replays):
            return False
        soon_ms = now_ms() + SHORT_WAIT_MS
        for wait, woken in self._waits.values():
            due_ms = wait.summary.due_ms
            is_short = due_ms is not None and due_ms <= soon_ms and wait.id not in self._approvals
            if is_short or woken.done():
                return False
        return True

    def _parked(self) -> Parked:
        waits = sorted((wait for wait, _ in self._waits.values()), key=lambda wait: (not wait.needs_person, wait.order))
        described = waits[:MAX_DESCRIBED]
        root_id = self._tree.root.id
        if len(self._approvals) == len(waits):
            lines = [f"The run {root_id} is parked until somebody decides:"]
        else:
            lines = [f"The run {root_id} is parked. It waits for:"]
        for wait in described:
            lines += wait.describe()
        if len(waits) > MAX_DESCRIBED:
            hint = ": see `axon approvals`" if waits[MAX_DESCRIBED].needs_person else ""
            lines.append(f"  and {len(waits) - MAX_DESCRIBED} more{hint}.")
        if any(wait.summary.due_ms is not None and wait.id not in self._approvals for wait in waits):
            lines.append("When the time comes, `axon serve`, `axon worker` or `axon resume --due` wakes it.")
        approvals = [wait.id for wait in waits if wait.id in self._approvals]
        return Parked("\n".join(lines), approvals, run_id=root_id, waits=[wait.summary for wait in described])
