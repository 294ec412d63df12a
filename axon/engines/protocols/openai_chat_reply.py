"""The Chat Completions protocol: its streamed replies, as servers really send them."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from axon.core.entries import Stop, Usage
from axon.core.json import as_text
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelResponse, RawCall
from axon.engines.errors import failure


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None
    provider_specific_fields: Any = None


class _Part(Struct, gc=False):
    text: str = ""


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    tool_calls: list[_CallPiece] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    reasoning_items: list[dict[str, Any]] | None = None
    thinking_blocks: list[dict[str, Any]] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cost: Any = None
    is_byok: Any = None
    cost_details: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Chunk, strict=False).decode
_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence"), "end"),
    **dict.fromkeys(("eos", "eos_token", "end", "complete", "completed"), "end"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "safety", "recitation", "prohibited_content", "refusal"), "refused"),
    **dict.fromkeys(("blocklist", "spii"), "refused"),
}


class ChatAssembler(Assembler):
    """Builds one reply from its chunks."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._size_at_finish = -1
        self._reply = ModelResponse(usage=Usage(cost_usd=None))
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._echo_thinking = False
        self._blocks: dict[str, list[dict[str, Any]]] = {}
        self._calls: list[tuple[RawCall, list[str]]] = []
        self._open: dict[int | None, tuple[RawCall, list[str]]] = {}

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        chunk = _decode(data)
        try:
            if chunk.error or chunk.object == "error":
                raise failure(data)
            if chunk.choices:
                self._add_choice(chunk.choices[0])
        finally:  # The count covers this chunk's own tokens, and holds even if the chunk is an error.
            if chunk.usage:
                self._reply.usage = _usage(chunk.usage)
                self.listener.counted(self._reply.usage)

    def _add_finish_signal(self, reason: str) -> None:
        stop = _STOPS.get(reason.lower().partition(":")[0])
        if stop is None or (reason == "tool_calls" and not self._calls and not self._text):
            raise failure(f"it broke off with finish_reason {reason!r}")
        if self._reply.stop == "end":
            self._reply.stop = stop
        # Some servers signal a finish after each call. Only one that follows more output renews the wait.
        size = len(self._text) + len(self._thinking) + len(self._calls)
        if size > self._size_at_finish:
            self._size_at_finish = size
            self._mark_whole()

    def _add_choice(self, choice: _Choice) -> None:
        if choice.error:
            raise failure(as_text({"error": choice.error}))
        if choice.finish_reason:  # Told first, so that this chunk's own output is not cut off.
            self.listener.finished()
        if delta := choice.delta:
            if isinstance(delta.content, list):
                delta.content = "".join(part.text for part in delta.content)
            if delta.reasoning_content is not None or delta.reasoning:
                self._think(delta)
            if delta.content:
                self._text.append(delta.content)
                self.listener.text(delta.content)
            blocks = delta.reasoning_details or delta.reasoning_items or delta.thinking_blocks
            if delta.tool_calls or delta.refusal or blocks:
                self._others(delta)
        if choice.finish_reason:
            self._add_finish_signal(choice.finish_reason)

    def _build(self) -> ModelResponse:
        reply = self._reply
        reply.text, reply.thinking = "".join(self._text), "".join(self._thinking)
        for call, pieces in self._calls:
            call.arguments = "".join(pieces)
            reply.calls.append(call)
        extra: dict[str, Any] = {field: _join(pieces) for field, pieces in self._blocks.items()}
        if self._echo_thinking:
            extra["reasoning_content"] = reply.thinking
        reply.extra = {"chat": extra} if extra else None
        return reply

    def _think(self, delta: _Delta) -> None:
        self._echo_thinking |= delta.reasoning_content is not None
        if piece := delta.reasoning_content or delta.reasoning:
            self._thinking.append(piece)
            self.listener.thinking(piece)

    def _others(self, delta: _Delta) -> None:
        self.listener.alive()
        for piece in delta.tool_calls or ():
            self._add_to_call(piece)
        for field in ("reasoning_details", "reasoning_items", "thinking_blocks"):
            if blocks := getattr(delta, field):
                self._blocks.setdefault(field, []).extend(blocks)
                if not (delta.reasoning_content or delta.reasoning):  # Or else the blocks only repeat that.
                    self.listener.unshown("".join(map(_text_of, blocks)))
        if delta.refusal:
            self._reply.stop = "refused"
            self._text.append(delta.refusal)
            self.listener.text(delta.refusal)

    def _add_to_call(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        arguments = "" if function.arguments is None else as_text(function.arguments)
        slot = self._open.get(piece.index)  # None holds the latest call, for pieces with no index.
        if slot and piece.id and slot[0].wire_id not in ("", piece.id):
            slot = next((s for s in self._calls if s[0].wire_id == piece.id and not function.name), None)
        elif slot and _starts_anew(slot, function.name, arguments):
            slot = None
        if slot is None:
            self._calls.append(slot := (RawCall(), []))
        self._open[piece.index] = self._open[None] = slot
        call, pieces = slot
        call.wire_id, call.name = call.wire_id or piece.id or "", call.name or function.name or ""
        if arguments:
            pieces.append(arguments)
            self.listener.unshown(arguments)
        for field in ("extra_content", "provider_specific_fields"):
            if extra := getattr(piece, field):
                call.extra = (call.extra or {}) | {field: extra}


def _starts_anew(slot: tuple[RawCall, list[str]], name: str | None, arguments: str) -> bool:
    """Where neither index nor id tells calls apart, another name or a second object opens the next."""
    call, pieces = slot
    if not name or not call.name:
        return False
    if name != call.name:
        return True
    if not (pieces and arguments.lstrip().startswith("{") and pieces[-1].rstrip().endswith("}")):
        return False
    try:
        msgspec.json.decode("".join(pieces), type=Raw)
    except msgspec.DecodeError:
        return False
    return True


def _text_of(block: dict[str, Any]) -> str:
    field = _TEXT_FIELDS.get(str(block.get("type")))
    return str(block.get(field) or "") if field else ""


def _join(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Reasoning blocks come in pieces, but a signature covers the whole block, and closes it."""
    blocks: list[tuple[dict[str, Any], str | None, list[str]]] = []
    for piece in pieces:
        field = _TEXT_FIELDS.get(str(piece.get("type")))
        last = blocks[-1][0] if blocks else {}
        if field and all(last.get(key) == piece.get(key) for key in ("type", "index")) and not last.get("signature"):
            last.update({key: value for key, value in piece.items() if value})
        else:
            blocks.append((dict(piece), field, []))
        if field:
            blocks[-1][2].append(_text_of(piece))
    return [block | {field: "".join(texts)} if field else block for block, field, texts in blocks]


def _usage(counts: _Usage) -> Usage:
    details, read = counts.prompt_tokens_details or _Details(), counts.prompt_tokens or 0
    # Gemini's thinking is in the total only.
    written = max(counts.completion_tokens or 0, (counts.total_tokens or 0) - read)
    costs = [counts.cost]
    if counts.is_byok and isinstance(counts.cost_details, dict):  # OpenRouter's `cost` is then only its own fee.
        costs.append(counts.cost_details.get("upstream_inference_cost"))
    return Usage(
        read,
        written,
        details.cached_tokens or counts.prompt_cache_hit_tokens or 0,
        details.cache_write_tokens or counts.cache_creation_input_tokens or 0,
        sum(costs) if all(isinstance(cost, int | float) for cost in costs) else None,
    )
