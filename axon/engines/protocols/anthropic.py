"""The Anthropic Messages protocol: its requests."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from axon.core.errors import ContextOverflow, ProviderError
from axon.core.json import to_json
from axon.core.messages import Assistant, Message, ToolDefinition, ToolResults, User
from axon.engines import claude
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.overrides import with_extra, with_headers
from axon.engines.protocols.anthropic_reply import Block, MessagesAssembler
from axon.engines.providers import Endpoint, Provider
from axon.engines.schemas import adapt_schema
from axon.engines.transcript import Transcript, encode_messages

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


class MessagesEngine:
    """The engine for Anthropic, and for other providers that speak its protocol."""

    def __init__(self, endpoint: Endpoint, http: "Http") -> None:
        self._endpoint = endpoint
        self._http = http
        self._url = endpoint.url("/v1/messages", in_place_of="/v1")
        self._claude = claude.identify(endpoint.model)
        self._max_tokens = claude.default_max_tokens(endpoint.model, endpoint.longest_reply)
        self._refused_schemas: set[bytes] = set()
        self._headers = {"Content-Type": "application/json", "anthropic-version": "2023-06-01"}
        if endpoint.key_source == "ANTHROPIC_AUTH_TOKEN":
            self._headers["Authorization"] = f"Bearer {endpoint.key}"
        elif endpoint.key:
            self._headers["x-api-key"] = endpoint.key
        self._headers = with_headers(self._headers, endpoint.headers)

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        output_format = self._output_format(request.schema)
        try:
            return await self._send(request, output_format, listener)
        except ProviderError as error:
            is_unexplained = error.status == 400 and not error.problem and not isinstance(error, ContextOverflow)
            if not (output_format and is_unexplained):
                raise
        # Anthropic has limits on schemas that it does not publish, and a gateway may not take the field at all.
        response = await self._send(request, None, listener)
        self._refused_schemas.add(to_json(request.schema))
        return response

    async def _send(
        self, request: ModelRequest, output_format: dict[str, Any] | None, listener: Listener
    ) -> ModelResponse:
        body = self._body(request, output_format)
        return await self._http.stream(self._url, self._headers, body, MessagesAssembler(listener))

    def _body(self, request: ModelRequest, output_format: dict[str, Any] | None) -> bytes:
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
            body["tools"] = _encode_tools(tuple(request.tools), self._endpoint.provider)
        if params.temperature is not None:
            body["temperature"] = params.temperature
        if params.top_p is not None:
            body["top_p"] = params.top_p
        if params.stop:
            body["stop_sequences"] = params.stop
        if self._claude and self._claude.thinks_by_default:
            body["thinking"] = claude.SUMMARIZED_THINKING
        if params.reasoning_effort and claude.thinks_with_budget(self._endpoint.model):
            if budget := claude.thinking_budget(params.reasoning_effort, body["max_tokens"]):
                body["thinking"] = {"type": "enabled", "budget_tokens": budget}
                body.pop("temperature", None)  # Neither of these can go with thinking.
                body.pop("top_p", None)
        elif params.reasoning_effort:
            body["output_config"] = {"effort": params.reasoning_effort}
        if output_format:
            body.setdefault("output_config", {})["format"] = output_format
        return to_json(with_extra(body, params.extra))

    def _output_format(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        """What holds the model to a schema. With None, only the prompt asks for it."""
        if not (schema and self._claude and self._claude.has_native_output) or to_json(schema) in self._refused_schemas:
            return None
        from axon.engines.protocols.anthropic_output import output_schema

        enforced = output_schema(schema)
        return None if enforced is None else {"type": "json_schema", "schema": enforced}


@lru_cache(32)
def _encode_tools(tools: tuple[ToolDefinition, ...], provider: Provider) -> Raw:
    encoded = [
        {"name": tool.name, "description": tool.description, "input_schema": adapt_schema(tool.schema, provider)}
        for tool in tools
    ]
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
