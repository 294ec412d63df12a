"""The Anthropic Messages protocol."""

from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from axon.core.entries import Stop, Usage
from axon.core.json import as_text, to_json
from axon.core.messages import Assistant, Message, ToolDefinition, User
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelRequest, ModelResponse, RawCall, Transcript
from axon.engines.errors import failure
from axon.engines.providers import Endpoint

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

Block = dict[str, Any]
_CACHE = {"cache_control": {"type": "ephemeral"}}
HELD_BACK_SECONDS = 600


class MessagesEngine:
    def __init__(self, endpoint: Endpoint, http: "Http", longest_reply: int | None) -> None:
        self._endpoint, self._http = endpoint, http
        self._url = f"{endpoint.base_url.removesuffix('/v1')}/v1/messages"
        self._max_tokens = min(longest_reply or 8192, 32_000)  # This protocol insists on a cap.
        self._headers = {"Content-Type": "application/json", "anthropic-version": "2023-06-01"}
        if endpoint.key_source == "ANTHROPIC_AUTH_TOKEN":
            self._headers["Authorization"] = f"Bearer {endpoint.key}"
        elif endpoint.key:
            self._headers["x-api-key"] = endpoint.key

    async def stream(self, turn: ModelRequest, listener: Listener) -> ModelResponse:
        return await self._http.stream(self._url, self._headers, self._body(turn), MessagesAssembler(listener))

    def _body(self, turn: ModelRequest) -> bytes:
        params = turn.params
        parts = Transcript.of(turn, self._endpoint.name, _encode).parts
        # The last mark writes the cache, and the one before reads what the previous request wrote.
        recent = [_mark(part) if params.cache_enabled else part for part in parts[-3:]]
        cache = _CACHE if params.cache_enabled else {}
        body: dict[str, Any] = {
            "model": self._endpoint.model,
            "max_tokens": params.max_tokens or self._max_tokens,
            "messages": [Raw(b",".join(parts[:-3] + recent))],
            "stream": True,
        }
        if turn.system:
            body["system"] = [{"type": "text", "text": turn.system} | cache]
        if turn.tools:
            body["tools"] = _tools(turn.tools)
        if params.temperature is not None:
            body["temperature"] = params.temperature
        if params.reasoning_effort:
            body["output_config"] = {"effort": params.reasoning_effort}
        return to_json(body | params.extra)


@lru_cache(32)
def _tools(offers: tuple[ToolDefinition, ...]) -> Raw:
    return Raw(to_json([{"name": o.name, "description": o.description, "input_schema": o.schema} for o in offers]))


def _mark(part: bytes) -> bytes:
    """Puts a cache mark on the last block of an encoded user message."""
    if not part.startswith(b'{"role":"user"'):
        return part
    return b"%b,%b]}" % (part.removesuffix(b"}]}"), to_json(_CACHE)[1:])


def _encode(message: Message, transcript: Transcript) -> bytes:
    ids = transcript.wire_ids
    blocks: list[Block]
    if isinstance(message, User):
        blocks = [
            {
                "type": "document" if a.media_type == "application/pdf" else "image",
                "source": {"type": "base64", "media_type": a.media_type, "data": a.data},
            }
            for a in message.attachments
        ]
        blocks.append({"type": "text", "text": message.text})
    elif isinstance(message, Assistant):
        uses = [{"type": "tool_use", "id": ids[c.call_id], "name": c.name, "input": c.args} for c in message.calls]
        if sent := transcript.is_own(message) and (message.extra or {}).get("messages"):
            in_order = iter(uses)
            blocks = [next(in_order) if block["type"] == "tool_use" else block for block in sent]
        else:
            blocks = [{"type": "text", "text": message.text}, *uses]
    else:
        blocks = [
            {"type": "tool_result", "tool_use_id": ids[o.call_id], "content": o.text, "is_error": not o.ok}
            for o in message.items
        ]
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    if all(block["type"] in ("thinking", "redacted_thinking") for block in blocks):
        return b""
    return to_json({"role": "assistant" if isinstance(message, Assistant) else "user", "content": blocks})


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Opening(Struct, gc=False):
    usage: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Block | None = None
    message: _Opening | str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode
_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
    "pause_turn": "pause",
}


class MessagesAssembler(Assembler):
    """Builds one reply from its events."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._blocks: dict[int, tuple[Block, list[str]]] = {}
        self._counts: dict[str, Any] = {}
        self._stop: Stop = "end"
        self._patient_until = 0.0

    def feed(self, data: bytes) -> None:
        event = _decode(data)
        if event.type == "content_block_delta" and event.delta:
            if event.index not in self._blocks:
                raise failure(f"it continued block {event.index}, which it never opened")
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and (block := event.content_block):
            self._blocks[event.index] = ({"type": ""} | block, [])
            self._patient_until = monotonic() + HELD_BACK_SECONDS * (block.get("type") == "tool_use")
            if block.get("text") or block.get("thinking"):
                self._extend(event.index, msgspec.convert(block, _Delta))
        elif event.type == "ping" and monotonic() < self._patient_until:  # An argument is held back until it is whole.
            self.listener.alive()
        elif event.error or event.type == "error":
            raise failure(data)
        elif event.type == "message_stop":
            self.ended = True
        else:
            counts = event.message.usage if isinstance(event.message, _Opening) else event.usage
            if counts:
                self._counts |= {name: count for name, count in counts.items() if isinstance(count, int)}
                self.listener.counted(self._usage())
            if event.delta and event.delta.stop_reason and not self.whole:
                if event.delta.stop_reason not in _STOPS:
                    raise failure(f"it broke off with stop_reason {event.delta.stop_reason!r}")
                self._stop = _STOPS[event.delta.stop_reason]
                self.listener.finished()
                self._mark_whole()

    def _extend(self, index: int, delta: _Delta) -> None:
        block, pieces = self._blocks[index]
        if delta.text:
            pieces.append(delta.text)
            self.listener.text(delta.text)
        elif delta.thinking:
            pieces.append(delta.thinking)
            self.listener.thinking(delta.thinking)
        elif delta.signature:
            block["signature"] = (block.get("signature") or "") + delta.signature
        elif delta.partial_json:
            pieces.append(delta.partial_json)
            self.listener.unshown(delta.partial_json)

    def _usage(self) -> Usage:
        count = self._counts.get
        read, written = count("cache_read_input_tokens", 0), count("cache_creation_input_tokens", 0)
        return Usage(count("input_tokens", 0) + read + written, count("output_tokens", 0), read, written, None)

    def _build(self) -> ModelResponse:
        reply = ModelResponse(stop=self._stop, usage=self._usage())
        for block, pieces in self._blocks.values():
            kind, joined = block["type"], "".join(pieces)
            if kind == "text":
                block[kind] = joined
                reply.text += joined
            elif kind == "thinking":
                block[kind] = joined
                reply.thinking += joined
            elif kind == "tool_use":
                given = block.pop("input", None)
                arguments = joined or (as_text(given) if given else "")
                reply.calls.append(RawCall(str(block.get("name", "")), arguments, str(block.get("id") or "")))
            elif joined:  # A tool that the provider runs itself.
                with suppress(msgspec.DecodeError):
                    block["input"] = msgspec.json.decode(joined)
        blocks = [block for block, _ in self._blocks.values()]
        if any(block["type"] not in ("text", "tool_use") for block in blocks):
            reply.extra = {"messages": blocks}
        return reply
