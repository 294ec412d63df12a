"""The one retry layer: backoff and fallback models around a single model request, with each attempt charged."""

import asyncio
from contextlib import AbstractAsyncContextManager
from itertools import takewhile
from typing import Protocol

from axon.core.entries import FailedUsage, Retrying, Usage
from axon.core.errors import ContextOverflow, ProviderError
from axon.core.messages import Assistant, ToolResults, User
from axon.core.settings import Retry
from axon.engines.base import ModelRequest, ModelResponse
from axon.models.attempt import Attempt, Audience, BudgetCheck
from axon.models.registry import Model

LONGEST_RETRY_AFTER = 60  # Seconds. A provider that asks for more, and more than max_delay_ms, is given up on.
REMINDER = User("You have not replied since the tool results above. Carry on with the task, or give your final answer.")


class Requester(Audience, Protocol):
    """Whoever makes a request, pays for its attempts and records those that fail."""

    prompt_bytes: int

    def reserve(self, model: Model) -> AbstractAsyncContextManager[BudgetCheck | None]:
        """Holds room in the budget for one attempt. With no budget, there is no check to give."""

    def check_budget(self) -> None:
        """Raises `BudgetExceeded` if nothing is left for another attempt."""

    def spend(self, usage: Usage) -> None: ...

    def lost(self, notice: FailedUsage) -> None: ...

    def retrying(self, notice: Retrying) -> None: ...


async def complete(models: list[Model], turn: ModelRequest, retry: Retry, requester: Requester) -> ModelResponse:
    """A priced reply from `models[0]`. A model that is given up on leaves the list."""
    attempts = retries = adapted = 0
    while True:
        model = models[0]
        try:
            return await _try_once(model, turn, retry, requester)
        except ProviderError as error:
            attempts += 1
            delay = _delay(retry, retries, error)
            if delay is not None:
                retries += 1
            elif adapted < 2 and _adapt(model, turn, error):
                delay, adapted = 0, adapted + 1
            elif len(models) > 1 and _another_may_do(error):
                del models[0]
                delay = retries = 0
            else:
                error.model = model.name
                error.args = (_final_words(model, error, retries),)
                raise
            requester.check_budget()
            if error.problem == "empty_reply":
                turn = _with_reminder(turn)
            notice = Retrying(
                attempt=attempts,
                status=error.status,
                delay_ms=round(delay * 1000),
                model=models[0].name,
                error=f"{model.name}: {error}",
                failed_model=model.name,
            )
            requester.retrying(notice)
        await asyncio.sleep(delay)


async def _try_once(model: Model, turn: ModelRequest, retry: Retry, requester: Requester) -> ModelResponse:
    """One attempt, which is charged however it ends."""
    engine = await model.engine()
    async with requester.reserve(model) as check_budget:
        attempt = Attempt(retry, requester, model.price, requester.prompt_bytes, check_budget)
        try:
            reply = await attempt.run(engine, turn)
            _check_not_empty(reply, turn)
        except BaseException as error:
            if attempt.may_be_billed(error):
                usage = attempt.usage()
                requester.spend(usage)
                requester.lost(FailedUsage(model.name, usage))
            raise
        requester.spend(reply.usage)
        return reply


def _check_not_empty(reply: ModelResponse, turn: ModelRequest) -> None:
    """Raises for a reply that ends the turn with neither text nor a call."""
    if reply.stop != "end" or reply.calls or reply.text.strip():
        return
    for message in reversed(turn.messages):  # A reply that was paused may have said it all before the pause.
        if not isinstance(message, Assistant):
            break
        if message.text.strip():
            return
    said = "its reply held thinking but no answer" if reply.thinking.strip() else "its reply was empty"
    raise ProviderError(said, transient=True, problem="empty_reply")


def _with_reminder(turn: ModelRequest) -> ModelRequest:
    """A model that says nothing after tool results takes its turn to be over, and would do so again."""
    unanswered = list(takewhile(lambda message: not isinstance(message, Assistant), reversed(turn.messages)))
    if REMINDER not in unanswered and any(isinstance(message, ToolResults) for message in unanswered):
        return turn.followed_by(REMINDER)
    return turn


def _delay(retry: Retry, retries: int, error: ProviderError) -> float | None:
    """Seconds until the same model's next try, or None if it gets none."""
    if not error.transient or retries >= retry.max_retries:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= max(retry.max_delay_ms / 1000, LONGEST_RETRY_AFTER) else None
    return retry.delay(retries)


def _adapt(model: Model, turn: ModelRequest, error: ProviderError) -> bool:
    """Two refusals say how to ask again."""
    if error.problem == "stale_reasoning":
        return turn.forget_reasoning()
    return error.problem == "needs_responses" and model.switch_to_responses()


def _another_may_do(error: ProviderError) -> bool:
    """A bad key or a bad request is the author's to fix, and a switch of model would hide it."""
    return (
        isinstance(error, ContextOverflow) or error.problem == "quota_spent" or error.status not in (400, 401, 403, 422)
    )


def _final_words(model: Model, error: ProviderError, retries: int) -> str:
    message = f"{model.name} failed{f' {retries + 1} times' if retries else ''}: {error}"
    if error.status in (401, 403) and model.key_source:
        return f"{message}\nCheck the key in {model.key_source}."
    if error.status == 404:
        return f"{message}\nCheck the model's name and the provider's base URL."
    return message
