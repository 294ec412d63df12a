"""Every other provider, and OpenAI's Responses API, through litellm."""

import os
import warnings
from contextlib import aclosing
from typing import Any

import msgspec

from axon.core.errors import AxonError, ConfigError, ProviderError, suggest
from axon.core.json import to_json
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.errors import failure
from axon.engines.protocols.openai_chat import request_body
from axon.engines.protocols.openai_chat_reply import ChatAssembler
from axon.engines.providers import PROVIDERS, Endpoint
from axon.engines.transcript import drop_stale_reasoning

# The files that litellm fetches from the web, unless it is told to use its own copies.
_BUNDLED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
# These find credentials in profiles, files and roles too, which litellm's own check does not look at.
_AMBIENT_CREDENTIALS = ("bedrock", "sagemaker", "vertex_ai", "azure", "ollama")


class LiteLLMEngine:
    """The engine that calls a model through litellm.

    Constructing one imports litellm, which takes seconds, so do that off the event loop.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        # Or else it fetches files from the web, and loads whatever .env lies around.
        os.environ.update({f"LITELLM_LOCAL_{name}": "True" for name in _BUNDLED}, LITELLM_MODE="PRODUCTION")
        # Its models make pydantic warn, at import and later, and cron would mail that.
        warnings.filterwarnings("ignore", module=r"(litellm|pydantic\._internal)\b")
        import litellm

        litellm.suppress_debug_info = True
        self._litellm = litellm
        self._endpoint = endpoint
        self._check_provider()

    def _check_provider(self) -> None:
        """Raises `ConfigError` if litellm does not know the provider, or lacks its credentials."""
        litellm = self._litellm
        endpoint = self._endpoint
        provider = endpoint.model.partition("/")[0]
        known = [name.value for name in litellm.LlmProviders]
        try:
            litellm.get_llm_provider(endpoint.model, api_key=endpoint.key)
        except litellm.BadRequestError:
            raise ConfigError(
                f"The model {endpoint.name!r} names the unknown provider {provider!r}. "
                f"{suggest(provider, [*known, *PROVIDERS, 'local'])} Or add [providers.{provider}] to axon.toml."
            ) from None
        if not (endpoint.key or endpoint.base_url or provider.startswith(_AMBIENT_CREDENTIALS)):
            if missing := litellm.validate_environment(endpoint.model)["missing_keys"]:
                raise ConfigError(f"{endpoint.name} needs {', '.join(missing)}. Set it in .env or the environment.")

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        assembler = ChatAssembler(listener)
        return await assembler.assemble(self._send(request, assembler))

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        return drop_stale_reasoning(request, error)

    async def _send(self, request: ModelRequest, assembler: ChatAssembler) -> None:
        endpoint = self._endpoint
        options: dict[str, Any] = {"api_key": endpoint.key, "api_base": endpoint.base_url or None}
        if endpoint.region:
            options["aws_region_name"] = endpoint.region
        options |= msgspec.json.decode(request_body(endpoint, request))
        try:
            # Axon does its own retrying.
            chunks = await self._litellm.acompletion(**options, max_retries=0, num_retries=0)
            assembler.listener.accepted()
            async with aclosing(chunks):
                await _StreamReader(chunks, assembler).run()
        except AxonError:
            raise
        except Exception as error:
            headers = getattr(error, "litellm_response_headers", None)
            raise failure(str(error), getattr(error, "status_code", None), headers) from None


class _StreamReader:
    """Feeds an assembler from a litellm stream, as the provider sent it.

    litellm holds back the usage, and a finish signal that comes with output, until the stream has closed properly.
    For a stream that broke off, it makes both up.
    """

    def __init__(self, stream: Any, assembler: ChatAssembler) -> None:
        self._stream = stream
        self._assembler = assembler
        self._chunks_seen = 0

    async def run(self) -> None:
        try:
            async for chunk in self._stream:
                if chunk.choices and chunk.choices[0].finish_reason and not self._provider_has_finished():
                    return
                self._feed(chunk)
                self._feed_usage()
        finally:
            self._feed_usage()

    def _provider_has_finished(self) -> bool:
        stream = self._stream
        return bool(
            stream.received_finish_reason or stream.intermittent_finish_reason or stream.received_any_finish_reason
        )

    def _feed(self, chunk: Any) -> None:
        data = chunk.model_dump(exclude_none=True, warnings=False)
        reason = self._stream.received_finish_reason
        if reason and data.get("choices"):
            from litellm.litellm_core_utils.core_helpers import map_finish_reason

            data["choices"][0].setdefault("finish_reason", map_finish_reason(reason))
        self._assembler.feed(to_json(data))

    def _feed_usage(self) -> None:
        for chunk in self._stream.chunks[self._chunks_seen :]:
            self._chunks_seen += 1
            if usage := getattr(chunk, "usage", None):
                self._assembler.feed(to_json({"usage": usage.model_dump(exclude_none=True, warnings=False)}))
