"""The one way to wait for something from outside the run.

A wait is opened by an entry, which the store indexes. Whoever resolves it, in any process, leaves a message in the
inbox. Until then the host is asked, if there is one, and then the tree parks, if it can.
"""

import asyncio
from abc import ABC, abstractmethod
from contextvars import Context
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from axon.core.errors import Parked
from axon.runs.host import Host
from axon.runs.lifecycle import State

if TYPE_CHECKING:
    from axon.runs.tree import RunTree

R = TypeVar("R")
IDLE_CHECK_SECONDS = 0.01
GRACE_SECONDS = 2  # How long other branches may start new work while one waits. A poller would never stop.
MAX_DESCRIBED = 20


class Wait(ABC, Generic[R]):
    """One kind of thing that a run can wait for. `R` is what resolves it."""

    id: str
    can_park: bool

    @abstractmethod
    def resolution(self) -> R | None:
        """What has resolved it, according to the store."""

    @abstractmethod
    async def ask_host(self, host: Host) -> None:
        """Asks the person who is there, and sends any answer to the inbox."""

    def before_parking(self) -> None:
        """Called when nobody is there to resolve it."""
        return

    def describe(self) -> list[str]:
        """Lines that say what a parked run waits for, and how to resolve it."""
        return []

    @property
    def order(self) -> tuple[int, str]:
        """Where it goes in a list of waits."""
        return len(self.id), self.id


class Waits:
    """The waits of one tree of runs. It parks the tree once they are all that is left."""

    def __init__(self, tree: "RunTree") -> None:
        self._tree = tree
        self._loop = tree.root.loop
        self._woken: dict[str, asyncio.Future[None]] = {}
        self._parkable: dict[str, Wait[Any]] = {}
        self._waiting_since = 0.0
        self._idle_check: asyncio.TimerHandle | None = None
        self._drain_ended = asyncio.Event()

    async def wait(self, wait: Wait[R]) -> R | None:
        """What resolves the wait, whose opening entry is stored. None means that nobody did, and it cannot park."""
        resolution = wait.resolution()
        if resolution is not None:
            return resolution
        woken = self._woken[wait.id] = self._loop.create_future()
        try:
            if self._tree.host:
                await self._ask_host(self._tree.host, wait, woken)
                resolution = wait.resolution()
            if resolution is None and wait.can_park:
                wait.before_parking()
                await self._park(wait, woken)
                resolution = wait.resolution()
            return resolution
        finally:
            del self._woken[wait.id]

    def wake(self, wait_id: str) -> None:
        """The inbox has a message for that wait."""
        woken = self._woken.get(wait_id)
        if woken and not woken.done():
            woken.set_result(None)

    async def until_draining_ends(self) -> None:
        await self._drain_ended.wait()

    async def _ask_host(self, host: Host, wait: Wait[Any], woken: "asyncio.Future[None]") -> None:
        """Returns when the host has had its say, or when somebody else is quicker."""
        asking = self._loop.create_task(wait.ask_host(host), context=Context())  # It is no part of the run's code.
        try:
            with self._tree.busy(asking):
                await asyncio.wait([asking, woken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
        if asking.done():
            asking.result()

    async def _park(self, wait: Wait[Any], woken: "asyncio.Future[None]") -> None:
        """It rarely returns: the tree parks, unless other work keeps it going until the wait is resolved."""
        self._parkable[wait.id] = wait
        if self._idle_check is None:
            self._waiting_since = self._loop.time()
            self._park_if_idle(emitted_before=-1)
        try:
            await woken
        finally:
            del self._parkable[wait.id]
            self._end_draining()

    def _end_draining(self) -> None:
        if self._tree.lifecycle.state is State.DRAINING:
            self._tree.lifecycle.stop_draining()
            self._drain_ended.set()
            self._drain_ended.clear()
            self._waiting_since = self._loop.time()

    def _park_if_idle(self, emitted_before: int) -> None:
        tree = self._tree
        self._idle_check = None
        if not self._parkable or tree.is_ending:
            return
        if self._loop.time() > self._waiting_since + GRACE_SECONDS:
            tree.lifecycle.advance(State.DRAINING)
        is_quiet = emitted_before == tree.emitted and tree.is_idle
        if is_quiet and not any(self._woken[id].done() for id in self._parkable):
            tree.root.stop(self._parked())
        else:
            self._idle_check = self._loop.call_later(IDLE_CHECK_SECONDS, self._park_if_idle, tree.emitted)

    def _parked(self) -> Parked:
        waits = sorted(self._parkable.values(), key=lambda wait: wait.order)
        lines = [f"The run {self._tree.root.id} is parked until somebody decides:"]
        for wait in waits[:MAX_DESCRIBED]:
            lines += wait.describe()
        if len(waits) > MAX_DESCRIBED:
            lines.append(f"  and {len(waits) - MAX_DESCRIBED} more: see `axon approvals`.")
        return Parked("\n".join(lines), [wait.id for wait in waits])
