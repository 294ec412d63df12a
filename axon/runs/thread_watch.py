"""Tells the turns that wait for a thread when to look at it again."""

import asyncio

from axon.runs.durable.recovery import recover
from axon.store.log import Log
from axon.store.scheduling import waiting_messages
from axon.store.scheduling.waiting_messages import Holder, WaitingMessage


class ThreadState:
    """Who has a thread and who waits for it. It is read once, however many turns ask."""

    def __init__(self, log: Log, thread_id: str) -> None:
        self._log = log
        self._thread_id = thread_id
        self._rows: tuple[list[Holder], list[WaitingMessage]] | None = None

    def read(self) -> tuple[list[Holder], list[WaitingMessage]]:
        """Looks at the thread, after closing those of its runs whose process has died."""
        if self._rows is None:
            log = self._log
            recover(log, self._thread_id)
            holders = waiting_messages.holders(log, self._thread_id)
            self._rows = holders, waiting_messages.in_thread(log, self._thread_id)
        return self._rows

    @property
    def holders(self) -> list[Holder]:
        return self.read()[0]

    @property
    def messages(self) -> list[WaitingMessage]:
        return self.read()[1]


class ThreadWatch:
    """The threads that this process's turns wait for.

    A change in this process is passed on at once. One in another is seen when the supervisor next reads the inbox.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._waiters: dict[str, list[asyncio.Future[ThreadState]]] = {}

    def next_state(self, thread_id: str) -> "asyncio.Future[ThreadState]":
        """A future for the next time that the thread may have changed."""
        future: asyncio.Future[ThreadState] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(thread_id, []).append(future)
        return future

    def notify(self, thread_id: str) -> None:
        if waiters := self._waiters.pop(thread_id, None):
            state = ThreadState(self._log, thread_id)
            for future in waiters:
                if not future.done():
                    future.set_result(state)

    def notify_all(self) -> None:
        for thread_id in list(self._waiters):
            self.notify(thread_id)
