"""The one retry layer: pacing, backoff and fallback models around a single model request, with each attempt charged."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from itertools import takewhile

from axon.core.entries import FailedUsage, Retrying, Usage
from axon.core.errors import ContextOverflow, ProviderError
from axon.core.messages import Assistant, ToolResults, User
from axon.core.settings import Retry
from axon.engines.base import Engine, Listener, ModelRequest, ModelResponse
from axon.models.attempt import Attempt, BudgetCheck
from axon.models.limits import LONGEST_HOLD, Refusals
from axon.models.registry import Model
from axon.models.remedies import files_are_to_blame, remedy

LONGEST_RETRY_AFTER = 60  # Seconds. A provider that asks for more, and more than max_delay_ms, is given up on.
MAX_FREE_REFUSALS = 30  # A request that is refused this often, while others get through, is itself the trouble.
MAX_RECOVERIES = 2  # How often engines may adapt to an error, in one request.
REMINDER = User("You have not replied since the tool results above. Carry on with the task, or give your final answer.")


class Account(ABC):
    """Pays for a request's attempts, and records those that fail."""

    @abstractmethod
    def reserve(self, model: Model) -> AbstractAsyncContextManager[BudgetCheck | None]:
        """Holds room in the budget for one attempt. With no budget, there is no check to give."""

    @abstractmethod
    def check_budget(self) -> None:
        """Raises `BudgetExceeded` if nothing is left for another attempt."""

    @abstractmethod
    def spend(self, usage: Usage) -> None: ...

    @abstractmethod
    def record(self, notice: FailedUsage | Retrying) -> None: ...

    @abstractmethod
    async def screen_error(self, error: ProviderError) -> None:
        """May change the message of an error that broke a reply off, since that can quote the reply."""


class RetryLoop:
    """The attempts at one request. A model that is given up on leaves `models`, which is the caller's own list."""

    def __init__(
        self, models: list[Model], retry: Retry, *, account: Account, listener: Listener, prompt_bytes: int
    ) -> None:
        self._models = models
        self._retry = retry
        self._account = account
        self._listener = listener
        self._prompt_bytes = prompt_bytes
        self._failures = 0
        self._retries = 0  # Of the current model only.
        self._free_refusals = 0  # Likewise. They use up no retry.
        self._refusals = Refusals()  # Likewise.
        self._recoveries = 0

    async def complete(self, request: ModelRequest) -> ModelResponse:
        """A priced response, from the model that is then first in the list."""
        while True:
            model = self._models[0]
            try:
                return await self._paced_attempt(model, request)
            except ProviderError as error:
                self._failures += 1
                if error.problem == "too_many_bytes" and files_are_to_blame(request):
                    error.problem = "refused_file"
                delay = await self._plan_next_attempt(model, request, error)
                if delay is None:
                    error.model = model.name
                    error.args = (_error_message(model, error, self._retries + self._free_refusals),)
                    raise
                self._account.check_budget()
                if error.problem == "empty_reply":
                    request = _with_reminder(request)
                self._record_retry(model, error, delay)
            await asyncio.sleep(delay)

    async def _paced_attempt(self, model: Model, request: ModelRequest) -> ModelResponse:
        """One attempt, once it is its turn. No deadline runs and no budget is held until then."""
        engine = await model.engine()
        ticket = await model.pacer.acquire()
        try:
            response = await self._attempt(model, engine, request)
        except BaseException as error:
            if isinstance(error, ProviderError) and self._is_rate_limit(error):
                model.pacer.refused(ticket, self._refusals, error.retry_after)
            else:
                model.pacer.failed()
            raise
        model.pacer.served(ticket, self._refusals)
        return response

    def _is_rate_limit(self, error: ProviderError) -> bool:
        """Whether an error is a refusal that a slower pace would mend."""
        return error.status == 429 and _is_worth_waiting(self._retry, error) and self._free_refusals < MAX_FREE_REFUSALS

    async def _attempt(self, model: Model, engine: Engine, request: ModelRequest) -> ModelResponse:
        """One attempt, which is charged however it ends."""
        async with self._account.reserve(model) as check_budget:
            attempt = Attempt(
                model, self._retry, self._listener, prompt_bytes=self._prompt_bytes, check_budget=check_budget
            )
            try:
                response = await attempt.run(engine, request)
                _check_not_empty(response, request)
            except BaseException as error:
                if attempt.may_be_billed(error):
                    usage = attempt.total_usage()
                    self._account.spend(usage)
                    self._account.record(FailedUsage(model.name, usage))
                    if isinstance(error, ProviderError):
                        await self._account.screen_error(error)
                raise
            self._account.spend(response.usage)
            return response

    async def _plan_next_attempt(self, model: Model, request: ModelRequest, error: ProviderError) -> float | None:
        """Retries, recovers or falls back, in that order. Returns the seconds to wait, or None to give up."""
        if await self._is_free_refusal(model, error):
            self._free_refusals += 1
            if self._refusals.is_singled_out and not error.retry_after:
                return min(self._retry.delay(self._free_refusals - 1), LONGEST_HOLD)
            return error.retry_after or 0  # The pacer does the rest of the waiting.
        if self._retries < self._retry.max_retries and _is_worth_waiting(self._retry, error):
            delay = self._retry.delay(self._retries) if error.retry_after is None else error.retry_after
            self._retries += 1
            return delay
        if self._recoveries < MAX_RECOVERIES and await model.recover(request, error):
            self._recoveries += 1
            return 0
        if len(self._models) > 1 and should_fall_back(error):
            del self._models[0]
            self._retries = 0
            self._free_refusals = 0
            self._refusals = Refusals()
            return 0
        return None

    async def _is_free_refusal(self, model: Model, error: ProviderError) -> bool:
        """Whether an error is a rate limit that other requests are getting through."""
        if not self._is_rate_limit(error):
            return False
        if self._refusals.is_singled_out:
            return model.pacer.has_recent_reply()
        if self._retries < self._retry.max_retries:
            return model.pacer.is_getting_through()
        return await model.pacer.will_get_through()

    def _record_retry(self, failed: Model, error: ProviderError, delay: float) -> None:
        notice = Retrying(
            attempt=self._failures,
            status=error.status,
            delay_ms=round(delay * 1000),
            model=self._models[0].name,
            error=f"{failed.name}: {error}",
            failed_model=failed.name,
        )
        self._account.record(notice)


def _check_not_empty(response: ModelResponse, request: ModelRequest) -> None:
    """Raises for a reply that ends the turn with neither text nor a call."""
    if response.stop != "end" or response.calls or response.text.strip():
        return
    if request.params.stop:  # The reply may have begun with one of those.
        return
    for message in reversed(request.messages):  # A reply that was paused may have said it all before the pause.
        if not isinstance(message, Assistant):
            break
        if message.text.strip():
            return
    reason = "its reply held thinking but no answer" if response.thinking.strip() else "its reply was empty"
    raise ProviderError(reason, transient=True, problem="empty_reply")


def _with_reminder(request: ModelRequest) -> ModelRequest:
    """The request with a reminder to answer, if it ends in tool results.

    A model that says nothing after tool results takes its turn to be over, and would do so again.
    """
    unanswered = list(takewhile(lambda message: not isinstance(message, Assistant), reversed(request.messages)))
    if REMINDER not in unanswered and any(isinstance(message, ToolResults) for message in unanswered):
        return request.replace(messages=(*request.messages, REMINDER))
    return request


def _is_worth_waiting(retry: Retry, error: ProviderError) -> bool:
    """Whether an error may pass, and soon enough to try the same model again."""
    longest = max(retry.max_delay_ms / 1000, LONGEST_RETRY_AFTER)
    return error.transient and (error.retry_after or 0) <= longest


def should_fall_back(error: ProviderError) -> bool:
    """Whether the next model takes over from one that was given up on with this error."""
    if isinstance(error, ContextOverflow) or error.problem == "quota_spent":
        return True
    # A bad key or a bad request is the author's to fix, and a switch of model would hide it.
    return error.status not in (400, 401, 403, 422)


def _error_message(model: Model, error: ProviderError, retries: int) -> str:
    times = f" {retries + 1} times" if retries else ""
    return f"{model.name} failed{times}: {error}\n{remedy(model, error)}".rstrip()
