"""One model request of a turn: inside the budget, with its deltas, and recorded."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from math import inf

from axon.core import entries
from axon.core.entries import AgentMessage, Reply, Thinking, Usage
from axon.core.errors import BudgetExceeded
from axon.core.secrets.masking import Redactor
from axon.core.settings import Retry
from axon.engines.base import ModelRequest, ModelResponse
from axon.models.attempt import BudgetCheck
from axon.models.registry import Model
from axon.models.retry import complete
from axon.runs.run import Run
from axon.turn.replies import read_call


async def ask(run: Run, models: list[Model], turn: ModelRequest, retry: Retry, size: int) -> tuple[str, Reply]:
    """Asks for the conversation's next reply. `size` is about how many bytes the whole prompt holds."""
    deltas, began = _Deltas(run, turn, size), time.monotonic()
    try:
        got = await _metered(run, models, turn, retry, deltas)
    except BudgetExceeded as error:
        error.text = deltas.text_so_far()
        raise
    deltas.flush()
    calls = tuple(read_call(run.new_id(), call, got) for call in got.calls)
    if got.thinking:
        run.emit(Thinking(got.thinking), deltas.thinking_id)
    if got.text or not calls:
        run.emit(AgentMessage(got.text), deltas.message_id)
    reply = Reply(models[0].name, got.stop, calls, got.usage, round((time.monotonic() - began) * 1000), got.extra)
    run.emit(reply)
    return got.text, reply


async def request_unrecorded(
    run: Run, models: list[Model], turn: ModelRequest, retry: Retry, size: int
) -> ModelResponse:
    """A request that is no part of the conversation. The caller records it."""
    return await _metered(run, models, turn, retry, _Requester(run, turn, size))


async def _metered(
    run: Run, models: list[Model], turn: ModelRequest, retry: Retry, requester: "_Requester"
) -> ModelResponse:
    run.scope.note_side_effect()
    with run.tree.busy(requester):
        return await complete(models, turn, retry, requester)


class _Requester:
    """A run as the retry layer sees it: it pays for each attempt, and records those that fail."""

    def __init__(self, run: Run, turn: ModelRequest, prompt_bytes: int) -> None:
        self.prompt_bytes = prompt_bytes
        self._run, self._max_tokens = run, turn.params.max_tokens
        self._meters = [meter for meter in run.budgets if meter.caps_requests]

    def text(self, piece: str) -> None:
        pass

    def thinking(self, piece: str) -> None:
        pass

    @asynccontextmanager
    async def reserve(self, model: Model) -> AsyncIterator[BudgetCheck | None]:
        if not self._meters:
            yield None
            return
        async with AsyncExitStack() as stack:
            most = self._at_most(model)
            checks = [await stack.enter_async_context(meter.reserve(*most)) for meter in self._meters]

            def check_all(usage: Usage) -> None:
                for check in checks:
                    check(usage)

            yield check_all

    def _at_most(self, model: Model) -> tuple[float, float]:
        """The tokens and dollars that an attempt could use. With no known cap on its reply, that is all there is."""
        longest_reply = self._max_tokens or model.longest_reply
        if not longest_reply:
            return inf, inf
        prompt = self.prompt_bytes // 2
        usage = Usage(prompt, longest_reply, cache_write_tokens=prompt)
        return usage.tokens, model.price.of(usage) or 0

    def check_budget(self) -> None:
        for meter in self._meters:
            meter.check(room=True)

    def spend(self, usage: Usage) -> None:
        self._run.spend(usage)

    def lost(self, notice: entries.FailedUsage) -> None:
        self._run.emit(notice)

    def retrying(self, notice: entries.Retrying) -> None:
        self._run.emit(notice)


class _Deltas(_Requester):
    """A requester that streams the reply as deltas. They share the id of the entry that they add up to."""

    def __init__(self, run: Run, turn: ModelRequest, prompt_bytes: int) -> None:
        super().__init__(run, turn, prompt_bytes)
        self.thinking_id, self.message_id = run.new_id(), run.new_id()
        self._thinking, self._message = Redactor(run.log.secrets), Redactor(run.log.secrets)

    def text(self, piece: str) -> None:
        if self._thinking.held:
            self._flush_thinking()
        if shown := self._message.feed(piece):
            self._run.emit_delta("axon:agent:message:delta", self.message_id, shown)

    def thinking(self, piece: str) -> None:
        if shown := self._thinking.feed(piece):
            self._run.emit_delta("axon:agent:thinking:delta", self.thinking_id, shown)

    def retrying(self, notice: entries.Retrying) -> None:
        self._thinking.flush()  # What was held back of a broken attempt is dropped.
        self._message.flush()
        super().retrying(notice)

    def flush(self) -> None:
        """Sends what was held back as the possible start of a secret, now that the reply is complete."""
        self._flush_thinking()
        if rest := self._message.flush():
            self._run.emit_delta("axon:agent:message:delta", self.message_id, rest)

    def _flush_thinking(self) -> None:
        if rest := self._thinking.flush():
            self._run.emit_delta("axon:agent:thinking:delta", self.thinking_id, rest)

    def text_so_far(self) -> str:
        _, pieces = self._run.streaming.get(self.message_id, (None, []))
        return "".join(pieces)
