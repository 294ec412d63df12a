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


def lock_key(name: str) -> int:
    """The number by which the system knows a named lock."""
    return int.from_bytes(sha256(name.encode(errors="replace")).digest()[:7])


class LockBackend(Protocol):
    """Numbered locks that belong to a whole process: bytes of a file, or Postgres's advisory locks."""

    def take(self, key: int, wait: bool) -> bool: ...

    def release(self, key: int) -> None: ...

    def taken(self) -> Collection[int]:
        """The keys that it can cheaply tell are held, by any process."""


class Locks:
    """Named locks, which exclude both other processes and the other tasks of this one."""

    def __init__(self, backend: LockBackend) -> None:
        self._backend = backend
        # The system's locks are the whole process's, so its tasks queue here. The first of a queue has its turn.
        self._queues: dict[str, deque[asyncio.Event]] = {}

    def maybe_free(self, names: Collection[str]) -> list[str]:
        """The names that are not known to be held. One look at all of them is cheaper than a try at each."""
        names = [name for name in names if name not in self._queues]
        taken = self._backend.taken() if len(names) > 1 else ()
        return [name for name in names if lock_key(name) not in taken]

    async def acquire(self, name: str) -> Release:
        """Waits for the lock, and returns the function that releases it."""
        queue = self._queues.setdefault(name, deque())
        turn = asyncio.Event()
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
        turn = asyncio.Event()
        self._queues[name] = deque([turn])
        return partial(self._leave, name, turn)

    @contextmanager
    def blocking(self, name: str) -> Iterator[None]:
        """Holds a lock for a moment's work with no `await` in it. The wait for it blocks the thread."""
        self._backend.take(lock_key(name), wait=True)
        try:
            yield
        finally:
            self._backend.release(lock_key(name))

    def _leave(self, name: str, turn: asyncio.Event) -> None:
        """Leaves a lock's queue, releasing the lock if this was its holder, and wakes the next task."""
        queue = self._queues.get(name)
        if queue is None or turn not in queue:  # Releasing twice is harmless.
            return
        if queue[0] is turn:
            self._backend.release(lock_key(name))
        queue.remove(turn)
        if queue:
            queue[0].set()
        else:
            del self._queues[name]

    def _take(self, name: str) -> bool:
        return self._backend.take(lock_key(name), wait=False)
