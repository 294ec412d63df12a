"""One attempt at a model request: its deadlines, and what it uses."""

import asyncio
from collections.abc import Callable
from math import ceil, inf
from time import monotonic

from msgspec.structs import replace

from axon.core.entries import Usage
from axon.core.errors import ConfigError, ProviderError
from axon.core.settings import Retry
from axon.engines.base import Engine, Listener, ModelRequest, ModelResponse
from axon.models.params import without_unsupported_params
from axon.models.registry import Model
from axon.models.stop_sequences import StopReached, StopSequences

BYTES_A_TOKEN = 4  # For whatever the provider has not counted.
CHECK_EVERY_BYTES = 256  # How often a reply that is streaming is checked against the budget.

# Takes what an attempt has used so far, and raises `BudgetExceeded` if that is too much.
BudgetCheck = Callable[[Usage], None]


class Attempt(Listener):
    """One call of an engine, and the listener of its stream.

    It passes text and thinking on to another listener, and counts all output. It ends the request when tokens stop
    coming, or pass the budget. A server's pings are not tokens.
    """

    def __init__(
        self, model: Model, retry: Retry, listener: Listener, *, prompt_bytes: int, check_budget: BudgetCheck | None
    ) -> None:
        self._model = model
        self._listener = listener
        self._accepted = False

        self._first_token_seconds = retry.first_token_timeout_ms / 1000
        self._idle_seconds = retry.idle_timeout_ms / 1000
        self._started_at = monotonic()
        self._last_token_at: float | None = None
        self._timed_out = False

        self._prompt_tokens = prompt_bytes // BYTES_A_TOKEN + 1
        self._output_bytes = 0
        self._reported: Usage | None = None  # The provider's last count.
        self._reported_bytes = 0  # How much of the output that count covers.
        self._service_tier: str | None = None  # The one that was asked for, until the response says.

        self._check_budget = check_budget
        self._next_check_bytes = CHECK_EVERY_BYTES if check_budget else inf

    def accepted(self) -> None:
        self._accepted = True

    def text(self, piece: str) -> None:
        try:
            self._listener.text(piece)
        finally:  # The piece that brings a stop sequence is paid for too.
            self.other_output(piece)

    def texts(self, pieces: list[str]) -> None:
        if self._check_budget:  # The budget may end the reply at any piece.
            super().texts(pieces)
        else:
            self.other_output("".join(pieces))
            self._listener.texts(pieces)

    def thinking(self, piece: str) -> None:
        self._listener.thinking(piece)
        self.other_output(piece)

    def other_output(self, piece: str) -> None:
        self._last_token_at = monotonic()
        self._output_bytes += len(piece) if piece.isascii() else len(piece.encode(errors="replace"))
        if self._output_bytes > self._next_check_bytes:
            self._enforce_budget()

    def alive(self) -> None:
        self._last_token_at = monotonic()

    def working_silently(self) -> None:
        self._started_at = monotonic()
        self._last_token_at = None

    def usage(self, usage: Usage) -> None:
        if usage.tokens or usage.cost_usd:
            self._reported = usage
            self._reported_bytes = self._output_bytes if usage.output_tokens else 0

    def finished(self) -> None:
        self._timer.cancel()
        self._next_check_bytes = inf  # Ending the request now would save nothing.

    async def run(self, engine: Engine, request: ModelRequest) -> ModelResponse:
        """The engine's response, with its usage complete and priced."""
        if requested_tier := request.params.extra.get("service_tier"):
            self._service_tier = str(requested_tier)
        sent = without_unsupported_params(request, self._model)
        if request.params.stop:
            response = await self._stream_until_stop(engine, sent, request.params.stop)
        else:
            response = await self._stream_until_deadline(engine, sent)
        self._accepted = True
        self._service_tier = response.service_tier or self._service_tier
        if response.usage != self._reported:
            self.usage(response.usage)
        return replace(response, usage=self.total_usage())

    def may_be_billed(self, error: BaseException) -> bool:
        """Whether the provider may have worked on an attempt that ended with `error`.

        It has not if it could not be reached, or if it gave an error status before any token.
        """
        if self._output_bytes or self._reported or self._timed_out or isinstance(error, asyncio.CancelledError):
            return True
        return self._accepted and isinstance(error, ProviderError) and error.status is None

    def total_usage(self, *, assume_cached: bool = False) -> Usage:
        """The provider's last count, with an estimate of what that leaves out.

        With `assume_cached`, a prompt that the provider has not counted is priced as if it came from its cache.
        """
        price = self._model.price
        usage = self._reported or Usage(cost_usd=None)
        if usage.cost_usd == 0 and self._model.zero_cost_is_unknown:
            usage = replace(usage, cost_usd=None)
        if not usage.input_tokens:
            cache_read = self._prompt_tokens if assume_cached else 0
            usage = replace(usage, input_tokens=self._prompt_tokens, cache_read_tokens=cache_read)
        if uncounted_bytes := self._output_bytes - self._reported_bytes:
            uncounted = Usage(output_tokens=ceil(uncounted_bytes / BYTES_A_TOKEN))
            usage += replace(uncounted, cost_usd=price.of(uncounted, self._service_tier) or 0.0)
        if usage.cost_usd is None:
            usage = replace(usage, cost_usd=price.of(usage, self._service_tier))
        return usage

    def _enforce_budget(self) -> None:
        assert self._check_budget
        self._next_check_bytes = self._output_bytes + CHECK_EVERY_BYTES
        # A cached prompt costs a fraction, and a reply must not be ended for dollars that were never spent.
        self._check_budget(self.total_usage(assume_cached=True))

    async def _stream_until_stop(self, engine: Engine, request: ModelRequest, stop: tuple[str, ...]) -> ModelResponse:
        self._listener = sequences = StopSequences(stop, self._listener)
        try:
            return sequences.finish(await self._stream_until_deadline(engine, request))
        except StopReached:
            return sequences.reply_so_far()

    async def _stream_until_deadline(self, engine: Engine, request: ModelRequest) -> ModelResponse:
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._watch(deadline)
                try:
                    response = await engine.stream(request, self)
                finally:
                    self._timer.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            self._timed_out = True
            raise self._timeout_error() from None
        if not isinstance(response, ModelResponse):
            raise ConfigError(
                f"The engine of {self._model.name} returned {type(response).__name__}. Return an axon.ModelResponse."
            )
        return response

    def _watch(self, deadline: asyncio.Timeout) -> None:
        """Expires `deadline` once a token is overdue. Looking now and then is cheaper than a timer for each token."""
        if self._last_token_at is None:
            due_at = self._started_at + self._first_token_seconds
        else:
            due_at = self._last_token_at + self._idle_seconds
        seconds_left = due_at - monotonic()
        loop = asyncio.get_running_loop()
        if seconds_left > 0:
            self._timer = loop.call_later(min(seconds_left, self._idle_seconds), self._watch, deadline)
        else:
            self._timer = loop.call_later(0, deadline.reschedule, 0)

    def _timeout_error(self) -> ProviderError:
        if self._last_token_at is None:
            message = f"no token came for {self._first_token_seconds:g} s (retry.first_token_timeout_ms)"
        else:
            message = f"no token came for {self._idle_seconds:g} s (retry.idle_timeout_ms)"
        return ProviderError(message, transient=True)
