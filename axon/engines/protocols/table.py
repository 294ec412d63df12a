"""The built-in protocols, by name. Each is imported only when a model first uses it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from axon.core.errors import ProviderError
from axon.core.to_thread import in_thread
from axon.engines.base import Engine, Listener, ModelRequest, ModelResponse, recover
from axon.engines.providers import Endpoint

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

# Returns the project's HTTP client. It is a function, so that a protocol that has no use for one does not make it.
GetHttp = Callable[[], "Http"]


async def _start_chat(endpoint: Endpoint, get_http: GetHttp) -> Engine:
    from axon.engines.protocols.openai_chat import ChatEngine

    return _ChatThenResponses(ChatEngine(endpoint, get_http()), lambda: _start_responses(endpoint, get_http))


async def _start_messages(endpoint: Endpoint, get_http: GetHttp) -> Engine:
    from axon.engines.protocols.anthropic import MessagesEngine

    return MessagesEngine(endpoint, get_http())


async def _start_responses(endpoint: Endpoint, get_http: GetHttp) -> Engine:
    from axon.engines.protocols.openai_responses import ResponsesEngine

    return ResponsesEngine(endpoint, get_http())


async def _start_ollama(endpoint: Endpoint, get_http: GetHttp) -> Engine:
    from axon.engines.protocols.ollama import OllamaEngine

    return OllamaEngine(endpoint, get_http())


async def _start_litellm(endpoint: Endpoint, get_http: GetHttp) -> Engine:
    from axon.engines.protocols.litellm import LiteLLMEngine

    return await in_thread(LiteLLMEngine, replace(endpoint, model=endpoint.name))


PROTOCOLS: dict[str, Callable[[Endpoint, GetHttp], Awaitable[Engine]]] = {
    "chat": _start_chat,
    "messages": _start_messages,
    "responses": _start_responses,
    "ollama": _start_ollama,
    "litellm": _start_litellm,  # For a provider with no base URL. The settings cannot name it.
}


class _ChatThenResponses:
    """An engine that speaks Chat Completions until the provider asks for Responses, and Responses from then on.

    OpenAI's newer models take tools only through Responses, even behind a gateway.
    """

    def __init__(self, chat: Engine, start_responses: Callable[[], Awaitable[Engine]]) -> None:
        self._chat = chat
        self._current = chat
        self._start_responses = start_responses
        self._switching = asyncio.Lock()

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        return await self._current.stream(request, listener)

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        if error.problem != "needs_responses":
            return await recover(self._current, request, error)
        async with self._switching:
            if self._current is self._chat:
                self._current = await self._start_responses()
        return True
