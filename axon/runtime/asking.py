"""One model request of a turn: inside the budget, with its deltas, and recorded."""

import asyncio
import time
from contextlib import AsyncExitStack
from math import inf

from msgspec.structs import replace

from axon.capsule.run import Run
from axon.core import entries
from axon.core.data import to_json
from axon.core.entries import AgentMessage, Reply, Thinking, Usage
from axon.core.secrets import Redactor
from axon.core.settings import Retry
from axon.engines.base import Completion, Turn
from axon.engines.models import Model
from axon.engines.retry import complete
from axon.runtime.replies import read_call


async def ask(run: Run, models: list[Model], turn: Turn, retry: Retry, size: int) -> tuple[str, Reply]:
    """`size` is about how many bytes the messages hold."""
    deltas, began = _Deltas(run), time.monotonic()
    got = await _metered(run, models, turn, retry, size, deltas)
    deltas.flush()
    calls = tuple(read_call(run.new_id(), call, got) for call in got.calls)
    if got.thinking:
        run.emit(Thinking(got.thinking), deltas.thinking_id)
    if got.text or not calls:
        run.emit(AgentMessage(got.text), deltas.message_id)
    reply = Reply(models[0].name, got.stop, calls, got.usage, round((time.monotonic() - began) * 1000), got.extra)
    run.emit(reply)
    return got.text, reply


async def ask_aside(run: Run, models: list[Model], turn: Turn, retry: Retry, size: int) -> Completion:
    """A request that is no part of the conversation. The caller records it."""
    return await _metered(run, models, turn, retry, size, _Listener(run))


async def _metered(
    run: Run, models: list[Model], turn: Turn, retry: Retry, size: int, heard: "_Listener"
) -> Completion:
    run.scope.note_effect()
    with run.tree.work(heard):
        if not (meters := [meter for meter in run.meters if meter.caps_requests]):
            got = await complete(models, turn, retry, heard)
            run.spend(got.usage)
            return got
        size += len(turn.system) + len(to_json(turn.tools))
        async with AsyncExitStack() as stack:
            for meter in meters:
                await stack.enter_async_context(meter.reserve(*_at_most(models, turn, size)))
            try:
                got = await complete(models, turn, retry, heard)
            except BaseException as error:
                if heard.length or isinstance(error, asyncio.CancelledError):  # It is billed all the same.
                    run.spend(usage := _estimate(models[0], size, heard.length))
                    run.emit(entries.Lost(models[0].name, usage))
                raise
            written = heard.length + sum(len(call.arguments) for call in got.calls)
            got.usage = got.usage if got.usage.tokens else _estimate(models[0], size, written)
            run.spend(got.usage)
            return got


def _at_most(models: list[Model], turn: Turn, size: int) -> tuple[float, float]:
    """The tokens and dollars that the request could use. With no known cap on its reply, that is all there is."""
    caps = [turn.params.max_tokens or model.longest_reply for model in models]
    if not all(caps):
        return inf, inf
    usage = Usage(size // 2, max(caps), cache_write_tokens=size // 2)
    return usage.tokens, max(model.price.of(usage) or 0 for model in models)


def _estimate(model: Model, size: int, written: int) -> Usage:
    """A provider that reports no usage must not make a budget endless."""
    usage = Usage(size // 4 + 1, written // 4 + 1)
    return replace(usage, cost_usd=model.price.of(usage))


class _Listener:
    def __init__(self, run: Run) -> None:
        self._run, self.length = run, 0

    def text(self, piece: str) -> None:
        self.length += len(piece)

    def thinking(self, piece: str) -> None:
        self.length += len(piece)

    def retrying(self, notice: entries.Retrying) -> None:
        self._run.emit(notice)


class _Deltas(_Listener):
    """Deltas share the id of the entry that they add up to."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.thinking_id, self.message_id = run.new_id(), run.new_id()
        self._thinking, self._message = Redactor(run.log.secrets), Redactor(run.log.secrets)

    def text(self, piece: str) -> None:
        self.length += len(piece)
        if self._thinking.held:
            self._flush_thinking()
        if shown := self._message.feed(piece):
            self._run.emit_delta("axon:agent:message:delta", self.message_id, shown)

    def thinking(self, piece: str) -> None:
        self.length += len(piece)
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
