"""The Anthropic Messages protocol: its requests."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from axon.core.errors import ProviderError
from axon.core.json import to_json
from axon.core.messages import Assistant, Message, ToolDefinition, ToolResults, User
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.protocols.anthropic_reply import Block, MessagesAssembler
from axon.engines.providers import Endpoint
from axon.engines.transcript import Transcript, drop_stale_reasoning, encode_messages

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


class MessagesEngine:
    """The engine for Anthropic, and for other providers that speak its protocol."""

    def __init__(self, endpoint: Endpoint, http: "Http") -> None:
        self._endpoint = endpoint
        self._http = http
        self._url = f"{endpoint.base_url.removesuffix('/v1')}/v1/messages"
        self._max_tokens = min(endpoint.longest_reply or 8192, 32_000)  # This protocol insists on a cap.
        self._headers = {"Content-Type": "application/json", "anthropic-version": "2023-06-01"}
        if endpoint.key_source == "ANTHROPIC_AUTH_TOKEN":
            self._headers["Authorization"] = f"Bearer {endpoint.key}"
        elif endpoint.key:
            self._headers["x-api-key"] = endpoint.key

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        return await self._http.stream(self._url, self._headers, self._body(request), MessagesAssembler(listener))

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        return drop_stale_reasoning(request, error)

    def _body(self, request: ModelRequest) -> bytes:
        params = request.params
        messages = encode_messages(request, self._endpoint.name, _encode_message)
        system: Block = {"type": "text", "text": request.system}
        if params.cache_enabled:
            system |= _CACHE_CONTROL
            # The last mark writes the cache, and the one before reads what the previous request wrote.
            messages[-3:] = map(_with_cache_mark, messages[-3:])
        body: dict[str, Any] = {
            "model": self._endpoint.model,
            "max_tokens": params.max_tokens or self._max_tokens,
            "messages": [Raw(b",".join(messages))],
            "stream": True,
        }
        if request.system:
            body["system"] = [system]
        if request.tools:
            body["tools"] = _encode_tools(tuple(request.tools))
        if params.temperature is not None:
            body["temperature"] = params.temperature
        if params.reasoning_effort:
            body["output_config"] = {"effort": params.reasoning_effort}
        return to_json(body | params.extra)


@lru_cache(32)
def _encode_tools(tools: tuple[ToolDefinition, ...]) -> Raw:
    encoded = [{"name": tool.name, "description": tool.description, "input_schema": tool.schema} for tool in tools]
    return Raw(to_json(encoded))


def _with_cache_mark(message: bytes) -> bytes:
    """An encoded user message with a cache mark on its last block. Editing the bytes saves encoding it again."""
    if not message.startswith(b'{"role":"user"'):
        return message
    with_last_block_open = message.removesuffix(b"}]}")
    mark_and_closing_brace = to_json(_CACHE_CONTROL).removeprefix(b"{")
    return b"%b,%b]}" % (with_last_block_open, mark_and_closing_brace)


def _encode_message(message: Message, transcript: Transcript) -> bytes:
    if isinstance(message, User):
        blocks = _user_blocks(message)
    elif isinstance(message, Assistant):
        blocks = _assistant_blocks(message, transcript)
    else:
        blocks = _result_blocks(message, transcript)
    # The protocol refuses blank text, and a message that holds nothing but thinking.
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    if all(block["type"] in ("thinking", "redacted_thinking") for block in blocks):
        return b""
    role = "assistant" if isinstance(message, Assistant) else "user"
    return to_json({"role": role, "content": blocks})


def _user_blocks(message: User) -> list[Block]:
    blocks: list[Block] = []
    for attachment in message.attachments:
        kind = "document" if attachment.media_type == "application/pdf" else "image"
        source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
        blocks.append({"type": kind, "source": source})
    return [*blocks, {"type": "text", "text": message.text}]


def _assistant_blocks(message: Assistant, transcript: Transcript) -> list[Block]:
    """A reply's blocks. Those that the provider sent go back in their order, unless the message has been edited."""
    calls: list[Block] = [
        {"type": "tool_use", "id": transcript.wire_id(call.call_id), "name": call.name, "input": call.args}
        for call in message.calls
    ]
    received: list[Block] = []
    if message.extra and transcript.is_own(message):
        received = message.extra.get("messages", [])
    received_text = "".join(block["text"] for block in received if block["type"] == "text")
    received_calls = sum(block["type"] == "tool_use" for block in received)
    if received_text == message.text and received_calls == len(calls):
        remaining_calls = iter(calls)
        return [next(remaining_calls) if block["type"] == "tool_use" else block for block in received]
    others = [block for block in received if block["type"] not in ("text", "tool_use")]
    return [*others, {"type": "text", "text": message.text}, *calls]


def _result_blocks(message: ToolResults, transcript: Transcript) -> list[Block]:
    return [
        {
            "type": "tool_result",
            "tool_use_id": transcript.wire_id(result.call_id),
            "content": result.text,
            "is_error": not result.ok,
        }
        for result in message.items
    ]
