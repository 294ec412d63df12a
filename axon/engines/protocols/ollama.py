"""Ollama's own protocol, `/api/chat`: its requests. Only here can the window be set, and a long prompt be refused."""

import asyncio
import re
from base64 import b64encode
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from axon.core.errors import ConfigError, ContextOverflow, ProviderError
from axon.core.json import to_json
from axon.core.messages import Assistant, Message, ToolResults, User
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.errors import shown_url
from axon.engines.overrides import bearer_headers, with_extra
from axon.engines.protocols.ollama_reply import OllamaAssembler
from axon.engines.protocols.openai_chat import encode_tools
from axon.engines.providers import Endpoint, Provider
from axon.engines.transcript import Transcript, encode_messages

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

FIRST_WINDOW = 16_384  # Tokens. A change of window reloads the model, so this one is meant to do for most threads.
REPLY_TOKENS = 8192  # The room that is kept for a reply with no `max_tokens`.
BYTES_A_TOKEN = 4
IMAGE_TOKENS = 1500

# Ollama's `think` for each effort that it has no word for.
_THINK: dict[str, bool | str] = {"none": False, "minimal": "low", "xhigh": "high"}


class _Card(Struct, frozen=True):
    """What `/api/show` says of a model."""

    capabilities: list[str] | None = None
    parameters: str = ""  # Those of its Modelfile, one to a line.
    model_info: dict[str, Any] | None = None

    def can(self, capability: str) -> bool:
        return self.capabilities is None or capability in self.capabilities

    @property
    def own_window(self) -> int:
        """The window that its Modelfile sets, or 0."""
        match = re.search(r"^num_ctx\s+(\d+)", self.parameters, re.MULTILINE)
        return int(match[1]) if match else 0

    @property
    def largest_window(self) -> int:
        """The window that it was trained for, or 0 if that is unknown."""
        info = self.model_info or {}
        return int(info.get(f"{info.get('general.architecture')}.context_length") or 0)


class OllamaEngine:
    """The engine for Ollama.

    A window costs memory, and a change of it reloads the model. So the window starts at a moderate size, doubles when
    a request needs more, up to the model's largest, and never shrinks.
    """

    def __init__(self, endpoint: Endpoint, http: "Http") -> None:
        self._endpoint = endpoint
        self._http = http
        self._url = endpoint.url("/api/chat", in_place_of="/v1")
        self._card_url = endpoint.url("/api/show", in_place_of="/v1")
        self._headers = bearer_headers(endpoint)
        self._card: _Card | None = None
        self._reading_card = asyncio.Lock()
        self._window = 0

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        card = self._card or await self._read_card()
        body = _request_body(self._endpoint, card, request)
        if "num_ctx" in body["options"]:  # The user has chosen it.
            return await self._post(body, listener)
        self._widen(card, _tokens_needed(request, body))
        while True:
            window = body["options"]["num_ctx"] = self._window
            try:
                return await self._post(body, listener)
            except ContextOverflow:  # The estimate was too low.
                if window >= card.largest_window:
                    raise
                self._widen(card, window + 1)

    async def _post(self, body: dict[str, Any], listener: Listener) -> ModelResponse:
        return await self._http.stream(self._url, self._headers, to_json(body), OllamaAssembler(listener))

    async def _read_card(self) -> _Card:
        async with self._reading_card:
            if self._card is None:
                question = to_json({"model": self._endpoint.model})
                answer = await self._http.post_json(self._card_url, self._headers, question)
                try:
                    self._card = msgspec.json.decode(answer, type=_Card)
                except msgspec.DecodeError as error:
                    raise ProviderError(f"{shown_url(self._card_url)} did not answer as Ollama does: {error}") from None
            return self._card

    def _widen(self, card: _Card, tokens: int) -> None:
        window = self._window or card.own_window or FIRST_WINDOW
        while window < tokens:
            window *= 2
        self._window = min(window, card.largest_window or window)


def _request_body(endpoint: Endpoint, card: _Card, request: ModelRequest) -> dict[str, Any]:
    params = request.params
    replies = [message for message in request.messages if isinstance(message, Assistant)]
    tool_names = {call.call_id: call.name for reply in replies for call in reply.calls}
    messages = encode_messages(request, endpoint.name, partial(_encode_message, endpoint.provider, card, tool_names))
    if request.system:
        messages.insert(0, to_json({"role": "system", "content": request.system}))
    body: dict[str, Any] = {
        "model": endpoint.model,
        "messages": [Raw(b",".join(messages))],
        "stream": True,
        "truncate": False,  # Or else it drops the oldest messages to fit the prompt in.
        "shift": False,  # Or else it drops the start of the prompt to fit the reply in.
    }
    if request.schema:
        body["format"] = request.schema
    elif request.tools:
        body["tools"] = encode_tools(tuple(request.tools), endpoint.provider)
    if params.reasoning_effort and card.can("thinking"):
        body["think"] = _THINK.get(params.reasoning_effort, params.reasoning_effort)
    return with_extra(body, params.extra) | {"options": _options(request)}


def _options(request: ModelRequest) -> dict[str, Any]:
    params = request.params
    options: dict[str, Any] = {}
    if params.temperature is not None:
        options["temperature"] = params.temperature
    if params.top_p is not None:
        options["top_p"] = params.top_p
    if params.max_tokens:
        options["num_predict"] = params.max_tokens
    # Other protocols have these at the top of the request, where Ollama would ignore them.
    for name in ("seed", "stop", "top_p", "frequency_penalty", "presence_penalty"):
        if name in params.extra:
            options[name] = params.extra[name]
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    own = params.extra.get("options", {})
    if not isinstance(own, dict):
        raise ConfigError(f"params.extra.options is {own!r}. Ollama takes a table, such as {{ num_ctx = 8192 }}.")
    return options | own


def _tokens_needed(request: ModelRequest, body: dict[str, Any]) -> int:
    """An estimate of the window that a request and its reply need."""
    size = len(body["messages"][0]) + len(to_json(body.get("tools", [])))
    images = [file for message in request.messages if isinstance(message, User) for file in message.attachments]
    size -= sum(len(image.data) * 4 // 3 for image in images)
    prompt_tokens = max(size, 0) // BYTES_A_TOKEN + len(images) * IMAGE_TOKENS
    return prompt_tokens + (request.params.max_tokens or REPLY_TOKENS)


def _encode_message(
    provider: Provider, card: _Card, tool_names: dict[str, str], message: Message, transcript: Transcript
) -> bytes:
    if isinstance(message, User):
        return _encode_user(message, provider, card)
    if isinstance(message, Assistant):
        return _encode_assistant(message, transcript)
    return _encode_results(message, transcript, tool_names)


def _encode_user(message: User, provider: Provider, card: _Card) -> bytes:
    images = []
    notes = []
    for attachment in message.attachments:
        if attachment.media_type in provider.unreadable or not card.can("vision"):
            notes.append(f"[{attachment.name} is left out: you cannot read {attachment.media_type}.]")
        else:
            images.append(b64encode(attachment.data).decode())
    encoded: dict[str, Any] = {"role": "user", "content": "\n".join([*notes, message.text])}
    if images:
        encoded["images"] = images
    return to_json(encoded)


def _encode_assistant(message: Assistant, transcript: Transcript) -> bytes:
    if not message.text.strip() and not message.calls:
        return b""
    encoded: dict[str, Any] = {"role": "assistant", "content": message.text}
    if message.calls:
        encoded["tool_calls"] = [
            {"id": transcript.wire_id(call.call_id), "function": {"name": call.name, "arguments": call.args}}
            for call in message.calls
        ]
    if message.extra and transcript.is_own(message):
        encoded |= message.extra.get("ollama", {})
    return to_json(encoded)


def _encode_results(message: ToolResults, transcript: Transcript, tool_names: dict[str, str]) -> bytes:
    """One message for each result, with commas between them."""
    return b",".join(
        to_json(
            {
                "role": "tool",
                "tool_call_id": transcript.wire_id(result.call_id),
                "tool_name": tool_names[result.call_id],
                "content": result.text,
            }
        )
        for result in message.items
    )
