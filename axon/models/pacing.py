"""Makes model requests wait their turn, so that they keep within a provider's limits. `limits` decides when."""

import asyncio
from collections import deque
from math import inf
from time import monotonic

from axon.models.limits import LearnedLimit, ProviderLimit, Refusals, Ticket


class ProviderPacer:
    """Starts the waiting requests of one provider's models as its limits allow."""

    def __init__(self, max_concurrency: int | None = None, rate: str | None = None) -> None:
        self.limit = ProviderLimit(max_concurrency, rate)
        self._waiting: deque[Pacer] = deque()  # The models that have a queue. They take turns.
        self._timer: asyncio.TimerHandle | None = None

    def add(self, pacer: "Pacer") -> None:
        """Notes that a model has a request waiting."""
        if pacer not in self._waiting:
            self._waiting.append(pacer)
        self.dispatch()

    def dispatch(self) -> None:
        """Starts each request that is due, and sets a timer for the next."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting:
            now = monotonic()
            pacer = min(self._waiting, key=lambda pacer: max(pacer.next_start(), now))
            seconds = pacer.next_start() - now
            if seconds > 0:
                if seconds < inf:
                    self._timer = asyncio.get_running_loop().call_later(seconds, self.dispatch)
                return
            self._waiting.remove(pacer)
            if pacer.start_first(now):
                self._waiting.append(pacer)


class Pacer:
    """The queue of one model's requests. Each ticket from `acquire` goes back to `served`, `refused` or `failed`."""

    def __init__(self, provider: ProviderPacer) -> None:
        self._provider = provider
        self._limit = LearnedLimit()
        self._queue: deque[asyncio.Future[Ticket]] = deque()
        self._request_ended = asyncio.Event()

    async def acquire(self) -> Ticket:
        """Waits until a request may start."""
        if not self._queue:
            now = monotonic()
            self._limit.forget_if_stale(now)
            if self.next_start() <= now:
                return self._start(now)
        turn: asyncio.Future[Ticket] = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._provider.add(self)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # Its turn came just as it was cancelled.
                self.failed()
            raise

    def served(self, ticket: Ticket, refusals: Refusals) -> None:
        self._limit.served(ticket, refusals, monotonic())
        self._release()

    def refused(self, ticket: Ticket, refusals: Refusals, retry_after: float | None) -> None:
        now = monotonic()
        self._limit.refused(ticket, refusals, now, retry_after=retry_after, others_wait=bool(self._queue))
        if retry_after and not refusals.is_singled_out:
            self._provider.limit.hold(now + retry_after)
        self._release()

    def failed(self) -> None:
        self._limit.failed()
        self._release()

    def has_recent_reply(self) -> bool:
        return self._limit.has_recent_reply(monotonic())

    def is_getting_through(self) -> bool:
        """Whether a refusal only means that there were too many requests, since others have replies."""
        return self._limit.is_getting_through(monotonic())

    async def will_get_through(self) -> bool:
        """As `is_getting_through`, but it waits for the requests in flight if only they can tell."""
        while self._limit.in_flight and self._limit.limit < inf and not self.is_getting_through():
            self._request_ended.clear()
            await self._request_ended.wait()
        return self.is_getting_through()

    def next_start(self) -> float:
        return max(self._limit.next_start(), self._provider.limit.next_start())

    def start_first(self, now: float) -> bool:
        """Starts the request that has waited longest, unless it was cancelled. Returns whether more are waiting."""
        turn = self._queue.popleft()
        if not turn.cancelled():
            turn.set_result(self._start(now))
        return bool(self._queue)

    def _start(self, now: float) -> Ticket:
        self._provider.limit.start(now)
        return self._limit.start(now)

    def _release(self) -> None:
        self._provider.limit.end()
        self._request_ended.set()
        self._provider.dispatch()
