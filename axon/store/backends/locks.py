"""Named locks that hold across processes, and end with the process that holds them."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import Protocol

POLL_SECONDS = 0.02
Release = Callable[[], None]


def number(name: str) -> int:
    return int.from_bytes(sha256(name.encode(errors="replace")).digest()[:7])


class LockBackend(Protocol):
    """The system's side of it."""

    def take(self, key: int, wait: bool) -> bool: ...

    def release(self, key: int) -> None: ...

    def taken(self) -> Collection[int]:
        """Those that it can cheaply tell are held, by any process."""


class Locks:
    def __init__(self, keeper: LockBackend) -> None:
        self._keeper = keeper
        # The system's locks are the whole process's, so its tasks queue here. The first of a queue has its turn.
        self._queues: dict[str, deque[asyncio.Event]] = {}

    def maybe_free(self, names: Collection[str]) -> list[str]:
        """Spares a try at each of many."""
        names = [name for name in names if name not in self._queues]
        taken = self._keeper.taken() if len(names) > 1 else ()
        return [name for name in names if number(name) not in taken]

    async def acquire(self, name: str) -> Release:
        """Waits for the lock, and returns the function that releases it."""
        queue, turn = self._queues.setdefault(name, deque()), asyncio.Event()
        queue.append(turn)
        try:
            if queue[0] is not turn:
                await turn.wait()
            while not self._take(name):
                await asyncio.sleep(POLL_SECONDS)
        except BaseException:
            self._leave(name, turn)
            raise
        return partial(self._leave, name, turn)

    def attempt(self, name: str) -> Release | None:
        """Takes the lock only if it is free."""
        if name in self._queues or not self._take(name):
            return None
        self._queues[name] = deque([turn := asyncio.Event()])
        return partial(self._leave, name, turn)

    @contextmanager
    def blocking(self, name: str) -> Iterator[None]:
        """For a moment's work with no `await` in it."""
        self._keeper.take(number(name), True)
        try:
            yield
        finally:
            self._keeper.release(number(name))

    def _leave(self, name: str, turn: asyncio.Event) -> None:
        if turn not in (queue := self._queues.get(name, deque())):  # Releasing twice is harmless.
            return
        if queue[0] is turn:
            self._keeper.release(number(name))
        queue.remove(turn)
        if queue:
            queue[0].set()
        else:
            del self._queues[name]

    def _take(self, name: str) -> bool:
        return self._keeper.take(number(name), False)
