"""The Anthropic Messages protocol: its streamed replies. The structs below mirror its events."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from axon.core.entries import Stop, Usage
from axon.core.json import as_text
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelResponse, RawCall
from axon.engines.errors import failure

# A content block of a message.
Block = dict[str, Any]
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
# At any point in these blocks, Claude may hold back its output for long: it thinks, writes an argument or runs a tool.
_SILENT_BLOCKS = ("thinking", "tool_use", *_HOSTED_CALLS)


class _StopDetails(Struct, gc=False):
    """Why the reply was refused."""

    category: str | None = None
    explanation: str | None = None

    def describe(self) -> str | None:
        if self.category and self.explanation:
            return f"{self.explanation} ({self.category})"
        return self.explanation or self.category


class _Delta(Struct, gc=False):
    """An addition to a block, or the reason that the reply stopped."""

    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: dict[str, Any] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _MessageStart(Struct, gc=False):
    """The message as the first event gives it."""

    usage: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    """An event of any type."""

    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Block | None = None
    message: _MessageStart | str | None = None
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
        self._blocks: dict[int, tuple[Block, list[str]]] = {}  # By index: each block, and the pieces of its content.
        self._counts: dict[str, int] = {}
        self._service_tier: str | None = None
        self._stop: Stop = "end"
        self._refusal: str | None = None

    def feed(self, data: bytes) -> None:
        event = _decode(data)
        if event.type == "content_block_delta" and event.delta:
            self._extend_block(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._open_block(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self._close_block(event.index)
        elif event.error or event.type == "error":
            raise failure(data)
        elif event.type == "message_stop":
            self.ended = True
        else:
            self._read_usage(event)
            if event.delta and event.delta.stop_reason and not self.complete:
                self._read_stop_reason(event.delta.stop_reason, event.delta.stop_details)

    def _open_block(self, index: int, block: Block) -> None:
        self._blocks[index] = ({"type": ""} | block, [])
        if block.get("type") in _SILENT_BLOCKS:
            self.listener.working_silently()
        if block.get("text") or block.get("thinking"):
            self._extend_block(index, msgspec.convert(block, _Delta))

    def _close_block(self, index: int) -> None:
        block, _ = self._blocks.get(index, ({}, []))
        if block.get("type") == "thinking":  # A call is different: a hosted one runs after its block has closed.
            self.listener.alive()

    def _read_usage(self, event: _Event) -> None:
        counts = event.message.usage if isinstance(event.message, _MessageStart) else event.usage
        if not counts:
            return
        if isinstance(details := counts.get("output_tokens_details"), dict):
            counts |= details
        self._counts |= {name: count for name, count in counts.items() if type(count) is int}
        # Fast mode is reported apart from the tier, and has rates of its own.
        tier = "fast" if counts.get("speed") == "fast" else counts.get("service_tier")
        if isinstance(tier, str) and self._service_tier is None:
            self._service_tier = tier
        self.listener.usage(self._usage())

    def _read_stop_reason(self, reason: str, details: _StopDetails | None) -> None:
        if reason not in _STOPS:
            raise failure(f"it broke off with stop_reason {reason!r}")
        self._stop = _STOPS[reason]
        self._refusal = details.describe() if details else None
        self.listener.finished()
        self._mark_complete()

    def _extend_block(self, index: int, delta: _Delta) -> None:
        if index not in self._blocks:
            raise failure(f"it continued block {index}, which it never opened")
        block, pieces = self._blocks[index]
        if delta.text:
            pieces.append(delta.text)
            self.listener.text(delta.text)
        elif delta.thinking:
            pieces.append(delta.thinking)
            self.listener.thinking(delta.thinking)
            self.listener.working_silently()
        elif delta.signature:
            block["signature"] = (block.get("signature") or "") + delta.signature
        elif delta.partial_json:
            pieces.append(delta.partial_json)
            self.listener.other_output(delta.partial_json)
            self.listener.working_silently()
        elif delta.citation:
            block["citations"] = [*(block.get("citations") or ()), delta.citation]

    def _usage(self) -> Usage:
        cache_read = self._counts.get("cache_read_input_tokens", 0)
        cache_write = self._counts.get("cache_creation_input_tokens", 0)
        return Usage(
            input_tokens=self._counts.get("input_tokens", 0) + cache_read + cache_write,
            output_tokens=self._counts.get("output_tokens", 0),
            cache_read_tokens=cache_read,
            cache_write_tokens=cache_write,
            reasoning_tokens=self._counts.get("thinking_tokens", 0),
            cost_usd=None,
        )

    def _build(self) -> ModelResponse:
        response = ModelResponse(
            stop=self._stop, usage=self._usage(), service_tier=self._service_tier, refusal=self._refusal
        )
        for block, pieces in self._blocks.values():
            content = "".join(pieces)
            if block["type"] == "text":
                block["text"] = content
                response.text += content
            elif block["type"] == "thinking":
                block["thinking"] = content
                response.thinking += content
            elif block["type"] == "tool_use":
                response.calls.append(_take_call(block, content))
            elif content:  # This is a tool that the provider runs itself.
                with suppress(msgspec.DecodeError):
                    block["input"] = msgspec.json.decode(content)
        blocks = [block for block, _ in self._blocks.values()]
        if self._stop in ("length", "refused"):
            blocks = _without_unanswered_calls(blocks)
        # Plain text and calls can be rebuilt from the log. Anything else has to be kept, to be sent back in its place.
        if any(block["type"] not in ("text", "tool_use") or block.get("citations") for block in blocks):
            response.extra = {"messages": blocks}
        return response


def _without_unanswered_calls(blocks: list[Block]) -> list[Block]:
    """Leaves out hosted calls that were cut off. Anthropic refuses a thread that holds one with no result."""
    answered = [block.get("tool_use_id") for block in blocks]
    return [block for block in blocks if block["type"] not in _HOSTED_CALLS or block.get("id") in answered]


def _take_call(block: Block, arguments: str) -> RawCall:
    """The call in a `tool_use` block. Its arguments leave the block, so that they are stored only once."""
    opening_input = block.pop("input", None)
    if opening_input and not arguments:
        arguments = as_text(opening_input)
    return RawCall(name=str(block.get("name", "")), arguments=arguments, wire_id=str(block.get("id") or ""))
