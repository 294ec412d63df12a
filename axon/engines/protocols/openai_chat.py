"""The Chat Completions protocol: its requests."""

from base64 import b64encode
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from axon.core.entries import Attachment
from axon.core.errors import ProviderError
from axon.core.json import as_text, to_json
from axon.core.messages import Assistant, Message, ToolDefinition, ToolResults, User
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.overrides import bearer_headers, with_extra
from axon.engines.protocols.openai_chat_reply import ChatAssembler
from axon.engines.providers import Endpoint, Provider
from axon.engines.schemas import adapt_schema
from axon.engines.transcript import Transcript, encode_messages

if TYPE_CHECKING:
    from axon.engines.transport.http import Http


class ChatEngine:
    """The engine for OpenAI, and for the many servers that speak its protocol."""

    def __init__(self, endpoint: Endpoint, http: "Http") -> None:
        self._endpoint = endpoint
        self._http = http
        self._url = endpoint.url("/chat/completions")
        self._headers = bearer_headers(endpoint)
        # The optional fields that the server has refused, each with its value, since another value may pass.
        self._refused: set[tuple[str, bytes]] = set()

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        fields = _own_fields(self._endpoint, request)
        if self._refused:
            self._leave_out_refused(fields)
        body = to_json(with_extra(fields, request.params.extra))
        try:
            return await self._http.stream(self._url, self._headers, body, ChatAssembler(listener))
        except ProviderError as error:
            refused = [name for name in error.fields if name in fields and name not in request.params.extra]
            if refused and error.problem is None:
                self._refused.add((refused[0], to_json(fields[refused[0]])))
                error.problem = "refused_field"
            raise

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        return error.problem == "refused_field"

    def _leave_out_refused(self, fields: dict[str, Any]) -> None:
        for name, refused_value in self._refused:
            if name in fields and to_json(fields[name]) == refused_value:
                value = fields.pop(name)
                if name == "max_completion_tokens":  # The cap still holds, under its older name.
                    fields["max_tokens"] = value


def request_body(endpoint: Endpoint, request: ModelRequest) -> bytes:
    """The JSON body of a streaming request."""
    return to_json(with_extra(_own_fields(endpoint, request), request.params.extra))


def _own_fields(endpoint: Endpoint, request: ModelRequest) -> dict[str, Any]:
    """The fields of a request's body, without those that the user adds in `extra`."""
    provider = endpoint.provider
    params = request.params
    messages = encode_messages(request, endpoint.name, partial(_encode_message, provider))
    if request.system:
        messages.insert(0, _encode_system(request.system))
    body: dict[str, Any] = {
        "model": endpoint.model,
        "messages": [Raw(b",".join(messages))],
        "stream": True,
    }
    if provider.asks_for_usage:
        body["stream_options"] = {"include_usage": True}
    if request.schema and provider.json_schema and request.schema.get("type") == "object":
        output = {"name": "output", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": output}
    elif request.tools:
        body["tools"] = encode_tools(tuple(request.tools), provider)
    if params.temperature is not None:
        body["temperature"] = params.temperature
    if params.top_p is not None:
        body["top_p"] = params.top_p
    if params.stop:
        body["stop"] = params.stop
    if params.max_tokens:
        body[provider.max_tokens_field] = params.max_tokens
    if params.reasoning_effort:
        body["reasoning_effort"] = params.reasoning_effort
    if params.cache_enabled and endpoint.model.startswith(provider.asks_for_cache):
        body["cache_control"] = {"type": "ephemeral"}
    return body


@lru_cache(32)
def _encode_system(text: str) -> bytes:
    return to_json({"role": "system", "content": text})


@lru_cache(32)
def encode_tools(tools: tuple[ToolDefinition, ...], provider: Provider) -> Raw:
    """The `tools` of a request. Ollama's own protocol has the same form."""
    encoded = []
    for tool in tools:
        schema = adapt_schema(tool.schema, provider)
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        encoded.append({"type": "function", "function": function})
    return Raw(to_json(encoded))


def _encode_message(provider: Provider, message: Message, transcript: Transcript) -> bytes:
    if isinstance(message, User):
        return _encode_user(message, provider)
    if isinstance(message, Assistant):
        return _encode_assistant(message, transcript, provider)
    return _encode_results(message, transcript)


def _encode_user(message: User, provider: Provider) -> bytes:
    parts = [_attachment_part(attachment, provider) for attachment in message.attachments]
    if parts and message.text:
        parts.append({"type": "text", "text": message.text})
    return to_json({"role": "user", "content": parts or message.text})


def _encode_assistant(message: Assistant, transcript: Transcript, provider: Provider) -> bytes:
    is_own = transcript.is_own(message)
    encoded: dict[str, Any] = {"role": "assistant"}
    if message.text.strip():
        encoded["content"] = message.text
    elif not message.calls:
        return b""
    for call in message.calls:
        function = {"name": call.name, "arguments": as_text(call.args)}
        signature = call.extra if is_own else provider.unsigned_call
        encoded_call = {"id": transcript.wire_id(call.call_id), "type": "function", "function": function}
        encoded.setdefault("tool_calls", []).append(encoded_call | (signature or {}))
    if message.calls:
        encoded |= provider.required_with_calls
    if is_own and message.extra:
        encoded |= message.extra.get("chat", {})
    return to_json(encoded)


def _encode_results(message: ToolResults, transcript: Transcript) -> bytes:
    """One message for each result, with commas between them."""
    return b",".join(
        to_json({"role": "tool", "tool_call_id": transcript.wire_id(result.call_id), "content": result.text})
        for result in message.items
    )


def _attachment_part(attachment: Attachment, provider: Provider) -> dict[str, Any]:
    if attachment.media_type in provider.unreadable:  # A refusal would come again in each later turn of the thread.
        return {"type": "text", "text": f"[{attachment.name} is left out: you cannot read {attachment.media_type}.]"}
    url = f"data:{attachment.media_type};base64,{b64encode(attachment.data).decode()}"
    if attachment.media_type == "application/pdf" and not provider.pdf_as_image:
        return {"type": "file", "file": {"filename": attachment.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
