"""Limits on how often a caller may make requests, and try credentials."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from hashlib import sha256

from starlette.exceptions import HTTPException

PACE_SECONDS = 0.1  # Between checks for an address that has failed too often.
LONGEST_WAIT_SECONDS = 10
MOST_REMEMBERED = 10_000


class Rates:
    """A bucket of tokens for each key, kept as the time at which it is full again."""

    def __init__(self, count: int, seconds: float) -> None:
        self._count, self._seconds, self._cost = count, seconds, seconds / count
        self._full_at: dict[str, float] = {}
        self._sweep_at = 1024

    def spend(self, key: str) -> None:
        """Takes a token, or answers 429."""
        if wait := self.take(key):
            raise self.refusal(wait)

    def take(self, key: str) -> float:
        """Takes a token and returns 0, or returns the seconds until there is one."""
        now = time.monotonic()
        full_at = max(self._full_at.get(key, now), now) + self._cost
        if (wait := full_at - now - self._seconds) > 1e-6:
            return wait
        self._full_at[key] = full_at
        if len(self._full_at) > self._sweep_at:
            self._full_at = {key: at for key, at in self._full_at.items() if at > now}
            self._sweep_at = 1024 + 2 * len(self._full_at)
        return 0

    def refund(self, key: str) -> None:
        if key in self._full_at:
            self._full_at[key] -= self._cost

    def seconds_until_full(self, key: str) -> float:
        return max(self._full_at.get(key, 0) - time.monotonic(), 0)

    def refusal(self, wait: float) -> HTTPException:
        said = f"That is over {self._count:,} requests in {self._seconds} s (server.rate). Slow down."
        return HTTPException(429, said, {"Retry-After": str(math.ceil(wait))})


class Guesses:
    """Limits guessing at credentials, without locking out the others at a guesser's address.

    Once an address has failed too often, its credentials are still checked, but each waits its turn at a slow pace.
    Those that have already worked from that address do not wait.
    """

    def __init__(self, count: int, seconds: float) -> None:
        self._failures = Rates(count, seconds)
        self._turns = Rates(round(LONGEST_WAIT_SECONDS / PACE_SECONDS), LONGEST_WAIT_SECONDS)
        self._proven: OrderedDict[bytes, None] = OrderedDict()  # The least recently used first.

    async def check(self, address: str, credentials: str, identify: Callable[[], Awaitable[str | None]]) -> str | None:
        """What `identify` returns. A failure past the limit is answered with 429."""
        key = sha256(f"{address} {credentials}".encode()).digest()
        # It counts as a failure until it succeeds, so that guesses made all at once are limited too.
        wait = self._failures.take(address)
        if wait and key not in self._proven:
            await self._wait_turn(address, wait)
        principal = None
        try:
            principal = await identify()
        finally:
            self._remember(key, proven=bool(principal and credentials))
        if principal and not wait:
            self._failures.refund(address)
        if wait and not principal:
            raise self._failures.refusal(wait)
        return principal

    async def _wait_turn(self, address: str, wait: float) -> None:
        if self._turns.take(address):
            raise self._failures.refusal(wait)
        await asyncio.sleep(self._turns.seconds_until_full(address))

    def _remember(self, key: bytes, *, proven: bool) -> None:
        self._proven.pop(key, None)
        if proven:
            self._proven[key] = None
        if len(self._proven) > MOST_REMEMBERED:
            self._proven.popitem(last=False)
