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
from axon.core.errors import BudgetExceeded, ConfigError, IncompleteReply, ProviderError
from axon.core.messages import ToolResults
from axon.core.secrets.masking import Redactor
from axon.core.settings import Retry
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.models.attempt import BudgetCheck
from axon.models.registry import Model
from axon.models.retry import Account, RetryLoop
from axon.runs.run import Run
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
    withheld: Withheld | None = None,
    raise_refusal: bool = False,
) -> tuple[str, Reply]:
    """Asks for the conversation's next reply, streams it and records it.

    `size` is about the prompt's bytes. `withheld` is what the request leaves out, which is recorded if a reply comes.
    With `raise_refusal`, a reply that is a refusal is not recorded, so that the caller can ask again.
    """
    deltas = _MutedDeltas(run) if hooks and hooks.mutes_deltas else _DeltaEmitter(run)
    started_at = time.monotonic()
    try:
        response = await _send(run, models, request, retry, size, deltas, hooks)
    except BudgetExceeded as error:
        error.text = await hooks.reply_text(deltas.text_so_far()) if hooks else deltas.text_so_far()
        raise
    deltas.flush()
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
        run.emit(Thinking(response.thinking), deltas.thinking_id)
    if response.text or not calls:
        run.emit(AgentMessage(response.text), deltas.message_id)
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
    return await _send(run, models, request, retry, size, deltas=None, hooks=hooks)


async def _send(
    run: Run,
    models: list[Model],
    request: ModelRequest,
    retry: Retry,
    size: int,
    deltas: "_DeltaEmitter | None",
    hooks: "TurnHooks | None",
) -> ModelResponse:
    """Passes a request through the middleware, and then to the retry layer."""
    # The caller's list is the live history, which a middleware must not be able to change.
    original = request.replace(messages=tuple(request.messages))

    async def complete(final: ModelRequest) -> ModelResponse:
        prompt_bytes = size
        if final is not original:
            prompt_bytes = max(0, size + _text_length(final) - _text_length(original))
        account = _RunAccount(run, deltas, hooks, prompt_bytes=prompt_bytes, max_tokens=final.params.max_tokens)
        loop = RetryLoop(models, retry, account=account, listener=deltas or Listener(), prompt_bytes=prompt_bytes)
        return await loop.complete(final)

    handler: CallNext = complete
    if hooks and hooks.around_model:
        handler = partial(_call_around_model, hooks.around_model, complete, run, models, deltas)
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
    deltas: "_DeltaEmitter | None",
    request: ModelRequest,
) -> ModelResponse:
    """Calls the hook, and records the cost of each reply that it asks for and does not return."""
    unreturned: list[FailedUsage] = []

    async def call_and_note(final: ModelRequest) -> ModelResponse:
        if unreturned and deltas:
            deltas.discard_held()
            run.emit(Retrying(len(unreturned), None, 0, models[0].name, "around_model asked again", models[0].name))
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
        self, run: Run, deltas: "_DeltaEmitter | None", hooks: "TurnHooks | None", *, prompt_bytes: int, max_tokens: int
    ) -> None:
        self._run = run
        self._deltas = deltas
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
        if self._deltas and isinstance(notice, Retrying):
            self._deltas.discard_held()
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


class _DeltaEmitter(Listener):
    """A listener that emits a reply as deltas, with secrets redacted. Deltas share the id of the entry they add up to.

    Text that may be the start of a secret is held back until what follows shows whether it is.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.thinking_id = run.new_id()
        self.message_id = run.new_id()
        self._thinking = Redactor(run.log.secrets)
        self._message = Redactor(run.log.secrets)

    def text(self, piece: str) -> None:
        if self._thinking.held:
            self._flush_thinking()
        if shown := self._message.feed(piece):
            self._run.emit_deltas("axon:agent:message:delta", self.message_id, [shown])

    def texts(self, pieces: list[str]) -> None:
        if not self._thinking.held and all(pieces) and self._message.passes("".join(pieces)):
            self._run.emit_deltas("axon:agent:message:delta", self.message_id, pieces)
        else:
            super().texts(pieces)

    def thinking(self, piece: str) -> None:
        if shown := self._thinking.feed(piece):
            self._run.emit_deltas("axon:agent:thinking:delta", self.thinking_id, [shown])

    def flush(self) -> None:
        """Emits what was held back, now that the reply is complete."""
        self._flush_thinking()
        if rest := self._message.flush():
            self._run.emit_deltas("axon:agent:message:delta", self.message_id, [rest])

    def discard_held(self) -> None:
        """Drops what was held back of an attempt that failed."""
        self._thinking.flush()
        self._message.flush()

    def text_so_far(self) -> str:
        _, pieces = self._run.streaming.get(self.message_id, (None, []))
        return "".join(pieces)

    def _flush_thinking(self) -> None:
        if rest := self._thinking.flush():
            self._run.emit_deltas("axon:agent:thinking:delta", self.thinking_id, [rest])


class _MutedDeltas(_DeltaEmitter):
    """A listener that emits nothing, for text that a hook may yet replace. It keeps that, in case it is cut off."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._pieces: list[str] = []

    def text(self, piece: str) -> None:
        self._pieces.append(self._message.feed(piece))

    def texts(self, pieces: list[str]) -> None:
        self.text("".join(pieces))

    def thinking(self, piece: str) -> None:
        pass

    def flush(self) -> None:
        pass

    def discard_held(self) -> None:
        super().discard_held()
        self._pieces.clear()

    def text_so_far(self) -> str:
        return "".join(self._pieces)
