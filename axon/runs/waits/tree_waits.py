"""The waits of one tree of runs, while a process has the tree."""

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

from axon.core.errors import StoreError
from axon.core.ids import now_ms
from axon.runs.host import Host
from axon.runs.waits.base import Wait
from axon.runs.waits.parking import Parking
from axon.runs.waits.wake_order import WakeOrder
from axon.store import inbox
from axon.store.waiting.due import resolve_due

if TYPE_CHECKING:
    from axon.runs.tree import RunTree

R = TypeVar("R")
CLOCK_CHECK_MS = 1000  # A deadline goes by the clock, which may jump, and the loop's timers do not.


class TreeWaits:
    """Holds each waiting task of a tree until its wait is resolved."""

    def __init__(self, tree: "RunTree") -> None:
        self._tree = tree
        self._loop = tree.root.loop
        self._woken: dict[str, asyncio.Future[None]] = {}
        self._deadlines: dict[str, int] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_ms = 0
        self._order = WakeOrder(tree)
        self.parking = Parking(tree, self._order)

    async def wait(self, wait: Wait[R]) -> R | None:
        """What resolves the wait, whose opening entry is stored. None means that nobody did, and it cannot park."""
        message = inbox.get(self._tree.log, wait.id)
        if message is None and (resolution := wait.resolution()) is not None:
            return resolution
        woken = self._woken[wait.id] = self._loop.create_future()
        try:
            if message:
                self._order.add(message, woken, can_park=wait.can_park)
                await woken
            else:
                await self._until_resolved(wait, woken)
            return wait.resolution()
        finally:
            del self._woken[wait.id]
            self._deadlines.pop(wait.id, None)
            if self._alarm and not self._deadlines:
                self._alarm.cancel()
                self._alarm = None

    def wake(self, message: inbox.Message) -> None:
        """The inbox has that message. To be told twice does no harm."""
        if woken := self._woken.get(message.id):
            self._deadlines.pop(message.id, None)
            self._order.add(message, woken, can_park=message.id in self.parking)

    async def _until_resolved(self, wait: Wait[Any], woken: "asyncio.Future[None]") -> None:
        if wait.summary.due_ms is not None:
            self._deadlines[wait.id] = wait.summary.due_ms
            self._set_alarm(wait.summary.due_ms)
        if wait.needs_person:
            if self._tree.host:
                await self._ask_host(self._tree.host, wait, woken)
            if wait.resolution() is not None or not wait.can_park:
                return
            wait.announce()
        if wait.can_park:
            await self.parking.park_unless(wait, woken)
        else:
            await woken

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

    def _set_alarm(self, due_ms: int) -> None:
        """Has the one timer of all the waits go off by `due_ms`."""
        now = now_ms()
        alarm_ms = min(due_ms, now + CLOCK_CHECK_MS)
        if self._alarm and self._alarm_ms <= alarm_ms:
            return
        if self._alarm:
            self._alarm.cancel()
        self._alarm_ms = alarm_ms
        self._alarm = self._loop.call_later((alarm_ms - now) / 1000, self._on_alarm, context=Context())

    def _on_alarm(self) -> None:
        self._alarm = None
        now = now_ms()
        if any(due_ms <= now for due_ms in self._deadlines.values()):
            with suppress(StoreError):  # The run finds that out for itself, when it next writes.
                resolve_due(self._tree.log)
        if self._deadlines:  # One that is still overdue was resolved elsewhere, and its message is on the way.
            self._set_alarm(
                min(due_ms if due_ms > now else now + CLOCK_CHECK_MS for due_ms in self._deadlines.values())
            )
