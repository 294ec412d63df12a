"""One model request of a turn, from the middleware down to the retry layer.

ask, request_unrecorded -> MIDDLEWARE -> around_model -> RetryLoop -> Attempt -> Engine
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from axon.core.entries import AgentMessage, FailedUsage, Reply, Retrying, Thinking, Usage, Withheld
from axon.core.errors import ConfigError, IncompleteReply, ProviderError
from axon.core.messages import ToolResults
from axon.core.settings import Retry
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.models.attempt import BudgetCheck
from axon.models.registry import Model
from axon.models.retry import Account, RetryLoop
from axon.runs.run import Run
from axon.turn.draft import Draft
from axon.turn.replies import read_call

if TYPE_CHECKING:
    from axon.turn.hooks.turn_hooks import TurnHooks

CallNext = Callable[[ModelRequest], Awaitable[ModelResponse]]
# Runs once around a request, with its retries and fallbacks inside. It may pass a changed copy to `call_next`.
Middleware = Callable[[ModelRequest, CallNext], Awaitable[ModelResponse]]


def keep_run_busy(run: Run) -> Middleware:
    """Middleware that counts a request as a side effect, and keeps the run from parking while it is in flight."""

    async def middleware(request: ModelRequest, call_next: CallNext) -> ModelResponse:
        run.scope.note_side_effect()
        with run.tree.busy(object()):
            return await call_next(request)

    return middleware


# What surrounds every model request, outermost first. Each is given the run, and returns its middleware.
MIDDLEWARE: tuple[Callable[[Run], Middleware], ...] = (keep_run_busy,)


async def ask(
    run: Run,
    models: list[Model],
    request: ModelRequest,
    retry: Retry,
    size: int,
    hooks: "TurnHooks | None",
    *,
    draft: Draft,
    withheld: Withheld | None = None,
    raise_refusal: bool = False,
) -> tuple[str, Reply]:
    """Asks for the conversation's next reply, streams it into `draft` and records it.

    `size` is about the prompt's bytes. `withheld` is what the request leaves out, which is recorded if a reply comes.
    With `raise_refusal`, a reply that is a refusal is not recorded, so that the caller can ask again.
    """
    started_at = time.monotonic()
    response = await _send(run, models, request, retry, size, draft, hooks)
    draft.finish()
    if hooks:
        with charged_on_error(run, models[0], response):
            response = await hooks.accept_reply(response)
    if raise_refusal and response.stop == "refused":
        run.emit(FailedUsage(models[0].name, response.usage))
        if hooks:
            hooks.raw_replies.hold(None)
        raise _refusal_error(models[0], response)
    if withheld:
        run.emit(withheld)
    calls = tuple(read_call(run.new_id(), call, response) for call in response.calls)
    if response.thinking:
        run.emit(Thinking(response.thinking), draft.thinking_id)
    if response.text or not calls:
        run.emit(AgentMessage(response.text), draft.message_id)
    duration_ms = round((time.monotonic() - started_at) * 1000)
    reply = Reply(models[0].name, response.stop, calls, response.usage, duration_ms, response.extra, response.refusal)
    run.emit(reply)
    if response.usage.cost_usd is None and models[0].reports_cost:
        _check_no_cost_cap(run, models[0])
    return response.text, reply


@contextmanager
def charged_on_error(run: Run, model: Model, response: ModelResponse) -> Iterator[None]:
    """Records what a reply has cost, if the block raises and so keeps that reply from being stored."""
    try:
        yield
    except BaseException:
        run.emit(FailedUsage(model.name, response.usage))
        raise


def _refusal_error(model: Model, response: ModelResponse) -> IncompleteReply:
    error = IncompleteReply.refused(model.name, response.text, response.refusal)
    error.problem = "refused_content"
    return error


def _check_no_cost_cap(run: Run, model: Model) -> None:
    """Raises if a limit on cost rests on a provider's own figures, and a reply has come without one."""
    if any(meter.limits.max_cost_usd for meter in run.budgets):
        raise ConfigError(
            f"max_cost_usd cannot hold, because {model.name} did not say what its reply cost. "
            "Give its price under [prices] in axon.toml."
        )


async def request_unrecorded(
    run: Run, models: list[Model], request: ModelRequest, retry: Retry, size: int, hooks: "TurnHooks | None"
) -> ModelResponse:
    """Makes a request that is no part of the conversation, such as for a summary. The caller records it."""
    return await _send(run, models, request, retry, size, draft=None, hooks=hooks)


async def _send(
    run: Run,
    models: list[Model],
    request: ModelRequest,
    retry: Retry,
    size: int,
    draft: Draft | None,
    hooks: "TurnHooks | None",
) -> ModelResponse:
    """Passes a request through the middleware, and then to the retry layer."""
    # The caller's list is the live history, which a middleware must not be able to change.
    original = request.replace(messages=tuple(request.messages))

    async def complete(final: ModelRequest) -> ModelResponse:
        if run.tree.is_eval and final.params.extra:
            from axon.runs.eval_mode.hosted_tools import check_hosted_tools

            check_hosted_tools(run, final.params.extra)
        prompt_bytes = size
        if final is not original:
            prompt_bytes = max(0, size + _text_length(final) - _text_length(original))
        account = _RunAccount(run, draft, hooks, prompt_bytes=prompt_bytes, max_tokens=final.params.max_tokens)
        loop = RetryLoop(models, retry, account=account, listener=draft or Listener(), prompt_bytes=prompt_bytes)
        return await loop.complete(final)

    handler: CallNext = complete
    if hooks and hooks.around_model:
        handler = partial(_call_around_model, hooks.around_model, complete, run, models, draft)
    for make_middleware in reversed(MIDDLEWARE):
        handler = partial(_call_middleware, make_middleware(run), handler)
    return await handler(original)


def _call_middleware(middleware: Middleware, call_next: CallNext, request: ModelRequest) -> Awaitable[ModelResponse]:
    return middleware(request, call_next)


async def _call_around_model(
    around_model: Middleware,
    call_next: CallNext,
    run: Run,
    models: list[Model],
    draft: Draft | None,
    request: ModelRequest,
) -> ModelResponse:
    """Calls the hook, and records the cost of each reply that it asks for and does not return."""
    unreturned: list[FailedUsage] = []

    async def call_and_note(final: ModelRequest) -> ModelResponse:
        if draft and (unreturned or draft.has_text):
            draft.discard()
            model = models[0].name
            run.emit(Retrying(len(unreturned) or 1, None, 0, model, "around_model asked again", model))
        response = await call_next(final)
        unreturned.append(FailedUsage(models[0].name, response.usage))
        return response

    try:
        response = await around_model(request, call_and_note)
        del unreturned[-1:]
        return response
    finally:
        for usage in unreturned:
            run.emit(usage)


def _text_length(request: ModelRequest) -> int:
    """The length of a request's text, to estimate how much a middleware has added or removed."""
    length = len(request.system)
    for message in request.messages:
        if isinstance(message, ToolResults):
            length += sum(len(result.text) for result in message.items)
        else:
            length += len(message.text)
    return length


class _RunAccount(Account):
    """A run's budgets and log, as the retry layer uses them."""

    def __init__(
        self, run: Run, draft: Draft | None, hooks: "TurnHooks | None", *, prompt_bytes: int, max_tokens: int
    ) -> None:
        self._run = run
        self._draft = draft
        self._hooks = hooks
        self._prompt_bytes = prompt_bytes
        self._max_tokens = max_tokens
        self._meters = [meter for meter in run.budgets if meter.caps_requests]

    def reserve(self, model: Model) -> AbstractAsyncContextManager[BudgetCheck | None]:
        return self._reserve_in_each_budget(model) if self._meters else nullcontext()

    @asynccontextmanager
    async def _reserve_in_each_budget(self, model: Model) -> AsyncIterator[BudgetCheck]:
        async with AsyncExitStack() as stack:
            tokens, dollars = self._worst_case(model)
            checks = [await stack.enter_async_context(meter.reserve(tokens, dollars)) for meter in self._meters]

            def check_all(usage: Usage) -> None:
                for check in checks:
                    check(usage)

            yield check_all

    def check_budget(self) -> None:
        for meter in self._meters:
            meter.check(room=True)

    def spend(self, usage: Usage) -> None:
        self._run.spend(usage)

    def record(self, notice: FailedUsage | Retrying) -> None:
        if self._draft and isinstance(notice, Retrying):
            self._draft.discard()
        self._run.emit(notice)

    async def screen_error(self, error: ProviderError) -> None:
        if self._hooks:
            error.args = (await self._hooks.output_text(str(error)),)

    def _worst_case(self, model: Model) -> tuple[float, float]:
        """The most tokens and dollars that an attempt could use. With no known cap on its reply, there is no limit."""
        longest_reply = self._max_tokens or model.longest_reply
        if not longest_reply:
            return inf, inf
        prompt_tokens = self._prompt_bytes // 2
        usage = Usage(input_tokens=prompt_tokens, output_tokens=longest_reply, cache_write_tokens=prompt_tokens)
        dollars = model.price.of(usage)
        return usage.tokens, inf if dollars is None else dollars
