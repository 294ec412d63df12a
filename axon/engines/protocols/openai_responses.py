"""OpenAI's Responses protocol: its requests. Each holds the whole thread, and the provider stores nothing."""

from base64 import b64encode
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from axon.core.entries import Attachment
from axon.core.errors import ProviderError
from axon.core.json import as_text, to_json
from axon.core.messages import Assistant, Message, ToolDefinition, User
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.overrides import bearer_headers, with_extra
from axon.engines.protocols.openai_responses_reply import Item, ResponsesAssembler, answer_of
from axon.engines.providers import Endpoint
from axon.engines.schemas import adapt_schema
from axon.engines.transcript import Transcript, encode_messages

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

SMALLEST_TOKEN_CAP = 16  # The protocol refuses less.


class ResponsesEngine:
    """The engine for OpenAI and Azure, and for other servers that speak the Responses protocol."""

    def __init__(self, endpoint: Endpoint, http: "Http") -> None:
        self._endpoint = endpoint
        self._http = http
        self._url = endpoint.url("/responses")
        self._headers = bearer_headers(endpoint)
        # A model may start out on Chat Completions, whose encodings are cached under its plain name.
        self._transcript_name = f"{endpoint.name} (responses)"
        self._asks_for_summary = True
        self._encoded_tools = lru_cache(32)(self._encode_tools)

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        return await self._http.stream(self._url, self._headers, self._body(request), ResponsesAssembler(listener))

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        """Does without summaries of reasoning, which OpenAI gives only to organisations that it has verified."""
        if "reasoning.summary" not in error.fields:
            return False
        self._asks_for_summary = False
        return True

    def _body(self, request: ModelRequest) -> bytes:
        provider = self._endpoint.provider
        params = request.params
        items = encode_messages(request, self._transcript_name, _encode_message)
        body: dict[str, Any] = {
            "model": self._endpoint.model,
            "input": [Raw(b",".join(items))],
            "stream": True,
            "store": False,
        }
        if request.system:
            body["instructions"] = _encode_instructions(request.system)
        if provider.pads_deltas:
            body["stream_options"] = {"include_obfuscation": False}
        if request.schema and provider.json_schema and request.schema.get("type") == "object":
            output = {"type": "json_schema", "name": "output", "schema": request.schema, "strict": False}
            body["text"] = {"format": output}
        elif request.tools:
            body["tools"] = self._encoded_tools(tuple(request.tools))
        if params.temperature is not None:
            body["temperature"] = params.temperature
        if params.top_p is not None:
            body["top_p"] = params.top_p
        if params.max_tokens:
            body["max_output_tokens"] = max(params.max_tokens, SMALLEST_TOKEN_CAP)
        if params.reasoning_effort or self._endpoint.reasons:  # A model that does not reason refuses these fields.
            body["reasoning"] = self._reasoning(params.reasoning_effort)
            body["include"] = ["reasoning.encrypted_content"]
        return to_json(with_extra(body, params.extra))

    def _reasoning(self, effort: str | None) -> dict[str, str]:
        reasoning = {"effort": effort} if effort else {}
        if self._asks_for_summary and effort != "none":
            reasoning["summary"] = "auto"
        return reasoning

    def _encode_tools(self, tools: tuple[ToolDefinition, ...]) -> Raw:
        encoded = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": adapt_schema(tool.schema, self._endpoint.provider),
                "strict": False,  # Left unsaid, it may be taken as true, which makes every argument required.
            }
            for tool in tools
        ]
        return Raw(to_json(encoded))


@lru_cache(32)
def _encode_instructions(text: str) -> Raw:
    return Raw(to_json(text))


def _encode_message(message: Message, transcript: Transcript) -> bytes:
    """A message's input items, with commas between them."""
    if isinstance(message, User):
        items = [_user_item(message)]
    elif isinstance(message, Assistant):
        items = _assistant_items(message, transcript)
    else:
        items = [
            {"type": "function_call_output", "call_id": transcript.wire_id(result.call_id), "output": result.text}
            for result in message.items
        ]
    return b",".join(map(to_json, items))


def _user_item(message: User) -> Item:
    parts = [_attachment_part(attachment) for attachment in message.attachments]
    if message.text or not parts:
        parts.append({"type": "input_text", "text": message.text})
    return {"role": "user", "content": parts}


def _attachment_part(attachment: Attachment) -> dict[str, str]:
    url = f"data:{attachment.media_type};base64,{b64encode(attachment.data).decode()}"
    if attachment.media_type == "application/pdf":
        return {"type": "input_file", "filename": attachment.name, "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _assistant_items(message: Assistant, transcript: Transcript) -> list[Item]:
    """A reply's items. They go back all as they came, or else with no reasoning and no ids, as each needs the other."""
    calls: list[Item] = [
        {
            "type": "function_call",
            "call_id": transcript.wire_id(call.call_id),
            "name": call.name,
            "arguments": as_text(call.args),
        }
        for call in message.calls
    ]
    received: list[Item] = []
    if message.extra and transcript.is_own(message):
        received = message.extra.get("responses", [])
    if received and _can_send_back(received, message):
        remaining_calls = iter(calls)
        items = [item | next(remaining_calls) if item["type"] == "function_call" else item for item in received]
        while items and items[-1]["type"] == "reasoning":  # The reply was cut off before what this led to.
            items.pop()
        return items
    if message.text.strip():
        return [{"type": "message", "role": "assistant", "content": message.text}, *calls]
    return calls


def _can_send_back(received: list[Item], message: Assistant) -> bool:
    """Whether the message is unedited, and its reasoning is more than the id of something that was never stored."""
    call_count = sum(item["type"] == "function_call" for item in received)
    if call_count != len(message.calls) or answer_of(received) != message.text:
        return False
    return all(item.get("encrypted_content") or item.get("content") for item in received if item["type"] == "reasoning")
