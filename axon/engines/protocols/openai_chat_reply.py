"""The Chat Completions protocol: its streamed replies, as servers really send them."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from axon.core.entries import Stop, Usage
from axon.core.json import as_text
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelResponse, RawCall
from axon.engines.errors import failure
from axon.engines.protocols.think_tags import ThinkTagReader


class _Function(Struct, gc=False):
    """The name and arguments in a piece of a call."""

    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(Struct, gc=False):
    """What one chunk adds to a tool call."""

    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None
    provider_specific_fields: Any = None


class _Part(Struct, gc=False):
    """One part of content that comes as a list."""

    text: str = ""


class _Delta(Struct, gc=False):
    """What one chunk adds to the reply. Servers differ in where they put reasoning."""

    content: str | list[_Part] | None = None
    tool_calls: list[_CallPiece] | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    reasoning_items: list[dict[str, Any]] | None = None
    thinking_blocks: list[dict[str, Any]] | None = None


class _Choice(Struct, gc=False):
    """One candidate reply. Axon asks for only one."""

    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Struct, gc=False):
    """The cached share of the prompt."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _OutputDetails(Struct, gc=False):
    """The share of the reply that was reasoning."""

    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    """Token counts and cost, under the names that the various servers use."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _OutputDetails | None = None
    prompt_cache_hit_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cost: Any = None
    is_byok: Any = None
    cost_details: Any = None


class _Chunk(Struct, gc=False):
    """One event of the stream."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None
    service_tier: str | None = None


_decode = msgspec.json.Decoder(_Chunk, strict=False).decode
# For each type of reasoning block, the field that holds its text.
_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence"), "end"),
    **dict.fromkeys(("eos", "eos_token", "end", "complete", "completed"), "end"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "safety", "recitation", "prohibited_content", "refusal"), "refused"),
    **dict.fromkeys(("blocklist", "spii"), "refused"),
}


class _PartialCall(Struct):
    """A tool call whose arguments are still coming."""

    call: RawCall
    argument_pieces: list[str] = []


class ChatAssembler(Assembler):
    """Builds one reply from its chunks."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._size_at_finish = -1
        self._response = ModelResponse(usage=Usage(cost_usd=None))
        self._text: list[str] = []
        self._thinking: list[str] = []
        # It is dropped once the answer has begun, so that later chunks pay nothing for it.
        self._think_tags: ThinkTagReader | None = ThinkTagReader(self._show_thinking, self._show_text)
        self._echo_thinking = False  # A server that sends `reasoning_content` wants it back.
        self._blocks: dict[str, list[dict[str, Any]]] = {}  # Pieces of reasoning blocks, by their field.
        self._annotations: list[Any] = []  # Citations. They are kept, and not sent back.
        self._calls: list[_PartialCall] = []
        # The key None holds the latest call, for pieces that have no index.
        self._call_by_index: dict[int | None, _PartialCall] = {}

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        chunk = _decode(data)
        if chunk.service_tier:
            self._response.service_tier = chunk.service_tier
        try:
            if chunk.error or chunk.object == "error":
                raise failure(data)
            if chunk.choices:
                self._add_choice(chunk.choices[0])
        finally:  # The count covers this chunk's own tokens, and holds even if the chunk is an error.
            if chunk.usage:
                self._response.usage = _usage(chunk.usage)
                self.listener.usage(self._response.usage)

    def _add_finish_signal(self, reason: str) -> None:
        stop = _STOPS.get(reason.lower().partition(":")[0])
        if stop is None or (reason == "tool_calls" and not self._calls and not self._text):
            raise failure(f"it broke off with finish_reason {reason!r}")
        if self._response.stop == "end":
            self._response.stop = stop
        # Some servers signal a finish after each call. Only one that follows more output renews the wait.
        size = len(self._text) + len(self._thinking) + len(self._calls)
        if size > self._size_at_finish:
            self._size_at_finish = size
            self._mark_complete()

    def _add_choice(self, choice: _Choice) -> None:
        if choice.error:
            raise failure(as_text({"error": choice.error}))
        if choice.finish_reason:  # The listener hears first, so that the budget does not end the reply in this chunk.
            self.listener.finished()
        if delta := choice.delta:
            if isinstance(delta.content, list):
                delta.content = "".join(part.text for part in delta.content)
            if delta.reasoning_content is not None or delta.reasoning:
                self._add_thinking(delta)
            if delta.content and self._think_tags:
                self._add_opening_content(self._think_tags, delta.content)
            elif delta.content:
                self._text.append(delta.content)
                self.listener.text(delta.content)
            blocks = delta.reasoning_details or delta.reasoning_items or delta.thinking_blocks
            if delta.tool_calls or delta.refusal or delta.annotations or blocks:
                self._add_other_output(delta)
        if choice.finish_reason:
            self._add_finish_signal(choice.finish_reason)

    def _build(self) -> ModelResponse:
        if self._think_tags:
            self._think_tags.flush()
            self._think_tags = None
        response = self._response
        response.text = "".join(self._text)
        response.thinking = "".join(self._thinking)
        for partial in self._calls:
            partial.call.arguments = "".join(partial.argument_pieces)
            response.calls.append(partial.call)
        extra: dict[str, Any] = {field: _join_blocks(pieces) for field, pieces in self._blocks.items()}
        if self._echo_thinking:
            extra["reasoning_content"] = response.thinking
        response.extra = {"chat": extra} if extra else None
        if self._annotations:
            response.extra = (response.extra or {}) | {"annotations": self._annotations}
        return response

    def _add_thinking(self, delta: _Delta) -> None:
        self._echo_thinking |= delta.reasoning_content is not None
        if piece := delta.reasoning_content or delta.reasoning:
            self._show_thinking(piece)

    def _add_opening_content(self, think_tags: ThinkTagReader, piece: str) -> None:
        self.listener.alive()
        think_tags.feed(piece)
        if think_tags.is_done:
            self._think_tags = None

    def _show_thinking(self, piece: str) -> None:
        self._thinking.append(piece)
        self.listener.thinking(piece)

    def _show_text(self, piece: str) -> None:
        self._text.append(piece)
        self.listener.text(piece)

    def _add_other_output(self, delta: _Delta) -> None:
        self.listener.alive()
        self._annotations += delta.annotations or ()
        for piece in delta.tool_calls or ():
            self._add_to_call(piece)
        for field in ("reasoning_details", "reasoning_items", "thinking_blocks"):
            if blocks := getattr(delta, field):
                self._blocks.setdefault(field, []).extend(blocks)
                if not (delta.reasoning_content or delta.reasoning):  # Or else the blocks only repeat that.
                    self.listener.other_output("".join(map(_text_of, blocks)))
        if delta.refusal:
            self._response.stop = "refused"
            self._show_text(delta.refusal)

    def _add_to_call(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        arguments = "" if function.arguments is None else as_text(function.arguments)
        partial = self._call_continued_by(piece, function.name, arguments)
        if partial is None:
            partial = _PartialCall(RawCall())
            self._calls.append(partial)
        self._call_by_index[piece.index] = partial
        self._call_by_index[None] = partial

        call = partial.call
        call.wire_id = call.wire_id or piece.id or ""
        call.name = call.name or function.name or ""
        if arguments:
            partial.argument_pieces.append(arguments)
            self.listener.other_output(arguments)
        for field in ("extra_content", "provider_specific_fields"):
            if extra := getattr(piece, field):
                call.extra = (call.extra or {}) | {field: extra}

    def _call_continued_by(self, piece: _CallPiece, name: str | None, arguments: str) -> _PartialCall | None:
        """The call that a piece adds to, or None if it starts a new one."""
        partial = self._call_by_index.get(piece.index)
        if partial is None:
            return None
        if piece.id and partial.call.wire_id not in ("", piece.id):  # Some servers give every call the same index.
            if name:
                return None
            return next((other for other in self._calls if other.call.wire_id == piece.id), None)
        return None if _starts_next_call(partial, name, arguments) else partial


def _starts_next_call(partial: _PartialCall, name: str | None, arguments: str) -> bool:
    """Whether a piece with the same index and id is a new call: it has another name, or opens a second object."""
    call = partial.call
    pieces = partial.argument_pieces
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


def _text_field(block: dict[str, Any]) -> str | None:
    return _TEXT_FIELDS.get(str(block.get("type")))


def _text_of(block: dict[str, Any]) -> str:
    field = _text_field(block)
    return str(block.get(field) or "") if field else ""


def _join_blocks(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Whole reasoning blocks from their pieces, since a signature covers a whole block."""
    blocks: list[dict[str, Any]] = []
    texts: list[list[str]] = []  # The pieces of each block's text.
    for piece in pieces:
        if blocks and _continues(blocks[-1], piece):
            blocks[-1].update({key: value for key, value in piece.items() if value})
        else:
            blocks.append(dict(piece))
            texts.append([])
        texts[-1].append(_text_of(piece))
    for block, text in zip(blocks, texts, strict=True):
        if field := _text_field(block):
            block[field] = "".join(text)
    return blocks


def _continues(block: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Whether a piece belongs to the block before it. A signature closes a block."""
    if not _text_field(piece) or block.get("signature"):
        return False
    return block.get("type") == piece.get("type") and block.get("index") == piece.get("index")


def _usage(counts: _Usage) -> Usage:
    details = counts.prompt_tokens_details or _Details()
    output_details = counts.completion_tokens_details or _OutputDetails()
    input_tokens = counts.prompt_tokens or 0
    # Gemini's thinking is in the total only.
    output_tokens = max(counts.completion_tokens or 0, (counts.total_tokens or 0) - input_tokens)
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=details.cached_tokens or counts.prompt_cache_hit_tokens or 0,
        cache_write_tokens=details.cache_write_tokens or counts.cache_creation_input_tokens or 0,
        cost_usd=_cost(counts),
        reasoning_tokens=output_details.reasoning_tokens or 0,
    )


def _cost(counts: _Usage) -> float | None:
    costs = [counts.cost]
    if counts.is_byok and isinstance(counts.cost_details, dict):  # OpenRouter's `cost` is then only its own fee.
        costs.append(counts.cost_details.get("upstream_inference_cost"))
    return sum(costs) if all(isinstance(cost, int | float) for cost in costs) else None
