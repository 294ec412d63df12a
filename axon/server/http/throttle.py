"""Limits on how often a caller may make requests, and try credentials."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import TypeVar

from starlette.exceptions import HTTPException

T = TypeVar("T")
SLOW_CHECK_SECONDS = 0.1  # The time between checks for an address that has failed too often.
MAX_WAIT_SECONDS = 10
MAX_PROVEN_CREDENTIALS = 10_000
MIN_KEYS_TO_PRUNE = 1024
ROUNDING_SECONDS = 1e-6


class RateLimiter:
    """A token bucket for each key, kept as the time at which it is full again."""

    def __init__(self, count: int, seconds: float) -> None:
        self._count = count
        self._seconds = seconds
        self._seconds_per_token = seconds / count
        self._full_at: dict[str, float] = {}
        self._prune_above = MIN_KEYS_TO_PRUNE

    def spend(self, key: str) -> None:
        """Takes a token, or raises 429."""
        if wait := self.try_take(key):
            raise self.refusal(wait)

    def try_take(self, key: str) -> float:
        """Takes a token and returns 0, or returns the seconds until there is one."""
        now = time.monotonic()
        full_at = max(self._full_at.get(key, now), now) + self._seconds_per_token
        wait = full_at - now - self._seconds
        if wait > ROUNDING_SECONDS:
            return wait
        self._full_at[key] = full_at
        if len(self._full_at) > self._prune_above:
            self._forget_full_buckets(now)
        return 0

    def refund(self, key: str) -> None:
        if key in self._full_at:
            self._full_at[key] -= self._seconds_per_token

    def seconds_until_full(self, key: str) -> float:
        return max(self._full_at.get(key, 0) - time.monotonic(), 0)

    def refusal(self, wait: float) -> HTTPException:
        """The 429 for a caller who must wait so many seconds."""
        message = f"That is over {self._count:,} requests in {self._seconds} s (server.rate). Slow down."
        return HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})

    def _forget_full_buckets(self, now: float) -> None:
        self._full_at = {key: full_at for key, full_at in self._full_at.items() if full_at > now}
        self._prune_above = MIN_KEYS_TO_PRUNE + 2 * len(self._full_at)


class GuessLimiter:
    """Limits guessing at credentials, without locking out the others at a guesser's address.

    Once an address has failed too often, its credentials are still checked, but each waits in a slow queue.
    Those that have already worked from that address do not wait.
    """

    def __init__(self, count: int, seconds: float) -> None:
        self._failures = RateLimiter(count, seconds)
        self._slow_queue = RateLimiter(round(MAX_WAIT_SECONDS / SLOW_CHECK_SECONDS), MAX_WAIT_SECONDS)
        self._proven: OrderedDict[bytes, None] = OrderedDict()  # The least recently used comes first.

    async def check(self, address: str, credentials: str, identify: Callable[[], Awaitable[T | None]]) -> T | None:
        """Returns what `identify` returns. A failure past the limit raises 429."""
        key = sha256(f"{address} {credentials}".encode()).digest()
        # It counts as a failure until it succeeds, so that guesses made all at once are limited too.
        retry_after = self._failures.try_take(address)
        is_over_limit = retry_after > 0
        if is_over_limit and key not in self._proven:
            await self._wait_in_queue(address, retry_after)
        principal = None
        try:
            principal = await identify()
        finally:
            self._remember(key, proven=bool(principal and credentials))
        if principal and not is_over_limit:
            self._failures.refund(address)
        if is_over_limit and not principal:
            raise self._failures.refusal(retry_after)
        return principal

    async def _wait_in_queue(self, address: str, retry_after: float) -> None:
        is_full = self._slow_queue.try_take(address) > 0
        if is_full:
            raise self._failures.refusal(retry_after)
        await asyncio.sleep(self._slow_queue.seconds_until_full(address))

    def _remember(self, key: bytes, *, proven: bool) -> None:
        self._proven.pop(key, None)
        if proven:
            self._proven[key] = None
        if len(self._proven) > MAX_PROVEN_CREDENTIALS:
            self._proven.popitem(last=False)
