"""The Chat Completions protocol: its requests."""

from base64 import b64encode
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from axon.core.entries import Attachment
from axon.core.json import as_text, to_json
from axon.core.messages import Assistant, Message, ToolDefinition, User
from axon.engines.base import Listener, ModelRequest, ModelResponse, Transcript
from axon.engines.protocols.openai_chat_reply import ChatAssembler
from axon.engines.providers import Endpoint, Provider

if TYPE_CHECKING:
    from axon.engines.transport.http import Http


class ChatEngine:
    def __init__(self, endpoint: Endpoint, http: "Http") -> None:
        self._endpoint, self._http = endpoint, http
        self._headers = {"Content-Type": "application/json", **endpoint.headers}
        if endpoint.key:
            self._headers["Authorization"] = f"Bearer {endpoint.key}"

    async def stream(self, turn: ModelRequest, listener: Listener) -> ModelResponse:
        url, body = f"{self._endpoint.base_url}/chat/completions", request_body(self._endpoint, turn)
        return await self._http.stream(url, self._headers, body, ChatAssembler(listener))


def request_body(endpoint: Endpoint, turn: ModelRequest) -> bytes:
    provider, params = endpoint.provider, turn.params
    parts = Transcript.of(turn, endpoint.name, lambda m, t: _encode(m, t, provider)).parts
    if turn.system:
        parts = [_system(turn.system), *parts]
    body: dict[str, Any] = {
        "model": endpoint.model,
        "messages": [Raw(b",".join(parts))],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if turn.schema and provider.json_schema and turn.schema.get("type") == "object":
        shape = {"name": "output", "schema": turn.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    elif turn.tools:
        body["tools"] = _tools(turn.tools, provider.formats)
    if params.temperature is not None:
        body["temperature"] = params.temperature
    if params.max_tokens:
        body[provider.max_tokens_field] = params.max_tokens
    if params.reasoning_effort:
        body["reasoning_effort"] = params.reasoning_effort
    if params.cache_enabled and endpoint.model.startswith(provider.asks_for_cache):
        body["cache_control"] = {"type": "ephemeral"}
    return to_json(body | params.extra)


@lru_cache(32)
def _system(text: str) -> bytes:
    return to_json({"role": "system", "content": text})


@lru_cache(32)
def _tools(offers: tuple[ToolDefinition, ...], formats: tuple[str, ...] | None) -> Raw:
    def adapt(node: Any) -> Any:
        if isinstance(node, dict) and formats is not None:
            odd = isinstance(node.get("format"), str) and node["format"] not in formats
            return {key: adapt(value) for key, value in node.items() if not (odd and key == "format")}
        return [adapt(item) for item in node] if isinstance(node, list) else node

    functions = [{"name": o.name, "description": o.description, "parameters": adapt(o.schema)} for o in offers]
    return Raw(to_json([{"type": "function", "function": function} for function in functions]))


def _encode(message: Message, transcript: Transcript, provider: Provider) -> bytes:
    ids = transcript.wire_ids
    if isinstance(message, User):
        parts = [_attach(attachment, provider) for attachment in message.attachments]
        if parts and message.text:
            parts.append({"type": "text", "text": message.text})
        return to_json({"role": "user", "content": parts or message.text})
    if not isinstance(message, Assistant):
        answers = [{"role": "tool", "tool_call_id": ids[o.call_id], "content": o.text} for o in message.items]
        return to_json(answers)[1:-1]
    own = transcript.is_own(message)
    encoded: dict[str, Any] = {"role": "assistant"}
    if message.text.strip():
        encoded["content"] = message.text
    elif not message.calls:
        return b""
    if message.calls:
        encoded["tool_calls"] = [
            {"id": ids[c.call_id], "type": "function", "function": {"name": c.name, "arguments": as_text(c.args)}}
            | ((c.extra if own else provider.unsigned_call) or {})
            for c in message.calls
        ]
    return to_json(encoded | (message.extra or {}).get("chat", {}) if own else encoded)


def _attach(attachment: Attachment, provider: Provider) -> dict[str, Any]:
    if attachment.media_type in provider.unreadable:  # A refusal would come again in each later turn of the thread.
        return {"type": "text", "text": f"[{attachment.name} is left out: you cannot read {attachment.media_type}.]"}
    url = f"data:{attachment.media_type};base64,{b64encode(attachment.data).decode()}"
    if attachment.media_type == "application/pdf" and not provider.pdf_as_image:
        return {"type": "file", "file": {"filename": attachment.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
