"""One attempt at a model request: its deadlines, and what it uses."""

import asyncio
from collections.abc import Callable
from functools import partial
from math import ceil, inf
from time import monotonic
from typing import Protocol

from msgspec.structs import replace

from axon.core.entries import Usage
from axon.core.errors import ProviderError
from axon.core.settings import Retry
from axon.engines.base import Engine, ModelRequest, ModelResponse
from axon.models.prices import Price

BYTES_A_TOKEN = 4  # For whatever the provider has not counted.
CHECK_EVERY_BYTES = 256  # How often a reply that is streaming is held against the budget.

# Takes what an attempt has used so far, and raises `BudgetExceeded` if that is too much.
BudgetCheck = Callable[[Usage], None]


class Audience(Protocol):
    """Whoever is shown a reply as it comes."""

    def text(self, piece: str) -> None: ...

    def thinking(self, piece: str) -> None: ...


class Attempt:
    """The listener of one stream. It passes tokens on and counts them.

    It ends the request when they stop, or pass the budget. A server's pings are not tokens.
    """

    def __init__(
        self, retry: Retry, audience: Audience, price: Price, prompt_bytes: int, check_budget: BudgetCheck | None
    ) -> None:
        self._audience, self._price, self._check_budget = audience, price, check_budget
        self._first, self._idle = retry.first_token_timeout_ms / 1000, retry.idle_timeout_ms / 1000
        self._began = monotonic()
        self._heard = 0.0
        self._prompt_tokens = prompt_bytes // BYTES_A_TOKEN + 1
        self._written = 0  # Bytes of the reply so far.
        self._next_check = CHECK_EVERY_BYTES if check_budget else inf
        self._reported: Usage | None = None
        self._written_when_reported = 0
        self._accepted = self._timed_out = False

    def accepted(self) -> None:
        self._accepted = True

    def text(self, piece: str) -> None:
        self._audience.text(piece)
        self.unshown(piece)

    def thinking(self, piece: str) -> None:
        self._audience.thinking(piece)
        self.unshown(piece)

    def unshown(self, piece: str) -> None:
        self._heard = monotonic()
        self._written += len(piece) if piece.isascii() else len(piece.encode(errors="replace"))
        if self._written > self._next_check:
            self._hold_against_budget()

    def alive(self) -> None:
        self._heard = monotonic()

    def counted(self, usage: Usage) -> None:
        if usage.tokens or usage.cost_usd:
            self._reported = usage
            self._written_when_reported = self._written if usage.output_tokens else 0

    def finished(self) -> None:
        self._timer.cancel()
        self._next_check = inf  # Cutting it off now would save nothing.

    async def run(self, engine: Engine, turn: ModelRequest) -> ModelResponse:
        """The engine's reply, with its usage complete and priced."""
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._watch(lambda: deadline.reschedule(0))
                try:
                    reply = await engine.stream(turn, self)
                finally:
                    self._timer.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            self._timed_out = True
            seconds, key = (self._idle, "idle") if self._heard else (self._first, "first_token")
            raise ProviderError(f"no token came for {seconds:g} s (retry.{key}_timeout_ms)", transient=True) from None
        self._accepted = True
        if self._reported is None:
            self.counted(reply.usage)
        reply.usage = self.usage()
        return reply

    def may_be_billed(self, error: BaseException) -> bool:
        """Whether the provider may have worked on an attempt that ended with `error`.

        It has not if it could not be reached, or if it gave an error status before any token.
        """
        if self._written or self._reported or self._timed_out or isinstance(error, asyncio.CancelledError):
            return True
        return self._accepted and isinstance(error, ProviderError) and error.status is None

    def usage(self, *, cached: bool = False) -> Usage:
        """The provider's last count, with an estimate of what that leaves out.

        With `cached`, a prompt that the provider has not counted is priced as if it came from its cache.
        """
        usage = self._reported or Usage(cost_usd=None)
        if not usage.input_tokens:
            cache_read = self._prompt_tokens if cached else 0
            usage = replace(usage, input_tokens=self._prompt_tokens, cache_read_tokens=cache_read)
        uncounted = Usage(output_tokens=ceil((self._written - self._written_when_reported) / BYTES_A_TOKEN))
        usage += replace(uncounted, cost_usd=self._price.of(uncounted) or 0.0)
        return usage if usage.cost_usd is not None else replace(usage, cost_usd=self._price.of(usage))

    def _hold_against_budget(self) -> None:
        assert self._check_budget
        self._next_check = self._written + CHECK_EVERY_BYTES
        # A cached prompt costs a fraction, and a reply must not be cut off for dollars that were never spent.
        self._check_budget(self.usage(cached=True))

    def _watch(self, expire: Callable[[], None]) -> None:
        """Looks at the clock now and then, which is far cheaper than moving a timer for each token."""
        left = (self._heard + self._idle if self._heard else self._began + self._first) - monotonic()
        then = partial(self._watch, expire) if left > 0 else expire
        self._timer = asyncio.get_running_loop().call_later(min(left, self._idle), then)
