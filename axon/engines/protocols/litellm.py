"""Every other provider, through litellm."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import aclosing
from importlib import import_module
from typing import Any

import msgspec

from axon.core.errors import AxonError, ConfigError, suggest
from axon.core.json import to_json
from axon.core.settings import Params
from axon.engines import claude
from axon.engines.base import Listener, ModelRequest, ModelResponse
from axon.engines.errors import failure
from axon.engines.protocols.openai_chat import request_body
from axon.engines.protocols.openai_chat_reply import ChatAssembler
from axon.engines.providers import PROVIDERS, Endpoint

# The files that litellm fetches from the web, unless it is told to use its own copies.
_BUNDLED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
# These find credentials in profiles, files and roles too, which litellm's own check does not look at.
_AMBIENT_CREDENTIALS = ("bedrock", "sagemaker", "vertex_ai", "azure", "ollama")
# These serve Claude with its own features, which have to be asked for.
_CLAUDE_HOSTS = ("bedrock/", "vertex_ai/", "azure_ai/")
_CACHE_POINTS = ({"location": "message", "role": "system"}, {"location": "message", "index": -1})


class LiteLLMEngine:
    """The engine that calls a model through litellm.

    Constructing one imports litellm, which takes seconds, so do that off the event loop.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        if _uses_google_credentials(endpoint):
            _check_google_auth(endpoint)
        # Or else it fetches files from the web, and loads whatever .env lies around.
        os.environ.update({f"LITELLM_LOCAL_{name}": "True" for name in _BUNDLED}, LITELLM_MODE="PRODUCTION")
        os.environ.setdefault("LITELLM_LOG", "CRITICAL")  # It logs a traceback for errors that it also raises.
        logging.getLogger("LiteLLM").propagate = False  # That level is its own handler's, and not the root logger's.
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

    async def _send(self, request: ModelRequest, assembler: ChatAssembler) -> None:
        endpoint = self._endpoint
        options: dict[str, Any] = {"api_key": endpoint.key, "api_base": endpoint.base_url or None}
        if endpoint.region:
            options["aws_region_name"] = endpoint.region
        if endpoint.headers:
            options["extra_headers"] = dict(endpoint.headers)
        options |= _claude_options(endpoint, request.params)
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
            raise _translate(error, endpoint) from None


def _claude_options(endpoint: Endpoint, params: Params) -> dict[str, Any]:
    """The defaults that Claude gets from Axon's own Messages engine. Bedrock's cap would be 4,096 tokens."""
    model = claude.identify(endpoint.model)
    if model is None or not endpoint.model.startswith(_CLAUDE_HOSTS):
        return {}
    options: dict[str, Any] = {"max_tokens": claude.default_max_tokens(endpoint.model, endpoint.longest_reply)}
    if params.cache_enabled:
        options["cache_control_injection_points"] = [dict(point) for point in _CACHE_POINTS]
    if model.thinks_by_default:
        options["thinking"] = dict(claude.SUMMARIZED_THINKING)
    return options


def _check_google_auth(endpoint: Endpoint) -> None:
    """Raises `ConfigError` without the package that finds Google's credentials, which litellm does not install."""
    try:
        import_module("google.auth")
    except ImportError:
        raise ConfigError(f"{endpoint.name} needs the package google-auth. Run: pip install google-auth") from None


def _translate(error: Exception, endpoint: Endpoint) -> AxonError:
    """Axon's error for one of litellm's, which labels a failure in this process HTTP 500 and may add a traceback."""
    if _uses_google_credentials(endpoint):
        not_found = import_module("google.auth.exceptions").DefaultCredentialsError
        for cause in _causes(error):
            if isinstance(cause, not_found):
                return ConfigError(
                    f"{endpoint.name} found no Google credentials: {cause} "
                    "Set GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login"
                )
    message = str(error).partition("Traceback (most recent call last)")[0]
    headers = getattr(error, "litellm_response_headers", None)
    return failure(message, getattr(error, "status_code", None), headers)


def _uses_google_credentials(endpoint: Endpoint) -> bool:
    return endpoint.model.startswith("vertex_ai") and not endpoint.key


def _causes(error: BaseException) -> Iterator[BaseException]:
    while earlier := error.__cause__ or error.__context__:
        yield earlier
        error = earlier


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
