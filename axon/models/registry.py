"""From a model's name to its engine."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from axon.core.env import VARIABLE, expand
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets
from axon.core.settings import ProviderSettings, Settings, UserSettings
from axon.core.to_thread import in_thread
from axon.engines.base import Engine
from axon.engines.providers import PROVIDERS, Endpoint, Provider, split_name
from axon.models import prices

if TYPE_CHECKING:
    from axon.engines.transport.http import Http


class Model:
    """Its engine starts on first use, since that can mean a slow import or a download."""

    def __init__(
        self,
        name: str,
        start: Callable[[], Awaitable[Engine]],
        facts: prices.Facts = prices.FREE,
        key_source: str | None = None,
    ) -> None:
        self.name, self.price, self.key_source = name, prices.Price(facts), key_source
        self.longest_reply: int = facts.get("max_output_tokens") or 0
        self.window: int = facts.get("max_input_tokens") or 0
        self.around: Callable[[Engine], Engine] = lambda engine: engine
        self.unreadable: tuple[str, ...] = ()  # Media types.
        self.start_responses: Callable[[], Awaitable[Engine]] | None = None
        self._start = start
        self._engine: Engine | None = None
        self._starting = asyncio.Lock()

    @classmethod
    def of(cls, name: str, engine: Engine) -> "Model":
        return cls(name, lambda: asyncio.sleep(0, engine))

    async def engine(self) -> Engine:
        if self._engine is None:
            async with self._starting:
                self._engine = self._engine or self.around(await self._start())
        return self._engine

    def switch_to_responses(self) -> bool:
        """For the rest of the process. OpenAI's newer models take tools only there."""
        if self.start_responses and self._start is not self.start_responses:
            self._start, self._engine = self.start_responses, None
        return self.start_responses is not None


class Models:
    def __init__(
        self,
        settings: Settings,
        user: UserSettings | ConfigError,
        secrets: Secrets,
        cleanup: AsyncExitStack,
        around: Callable[[Engine], Engine],
    ) -> None:
        """A project's table for a provider replaces the user's whole, so that a key stays with its address."""
        self._fault = user if isinstance(user, ConfigError) else None
        user = UserSettings() if isinstance(user, ConfigError) else user
        self._configured, self._prices = user.providers | settings.providers, user.prices | settings.prices
        self._project, self._cleanup, self._around = settings.providers, cleanup, around
        self._models: dict[str, Model] = {}
        for name, provider in (*user.providers.items(), *settings.providers.items()):
            variables = VARIABLE.findall(provider.api_key or "")
            for variable in variables:
                secrets.add(variable, os.environ.get(variable, "").strip())
            if provider.api_key and not variables:
                secrets.add(f"providers.{name}.api_key", provider.api_key)
            secrets.scan({f"providers.{name}.base_url": provider.base_url or ""})

    def get(self, name: str) -> Model:
        """Raises at once for a bad name or a missing key."""
        if name not in self._models:
            model = self._resolve(name)
            model.around = self._around
            if price := self._prices.get(name):
                if price.input is None or price.output is None:
                    raise ConfigError(f"The price of {name} needs both `input` and `output`, under [prices].")
                model.price = prices.Price(prices.stated(price.input, price.output))
            self._models[name] = model
        return self._models[name]

    @cached_property
    def _http(self) -> "Http":
        from axon.engines.transport.http import Http

        http = Http()
        self._cleanup.push_async_callback(http.close)
        return http

    def _resolve(self, name: str) -> Model:
        prefix, model = split_name(name)
        if name == "mock":
            from axon.engines.protocols.mock import MockEngine

            return Model.of(name, MockEngine())
        if prefix == "local" and prefix not in self._configured:
            from axon.engines.local import server as local

            local.check(model)
            return Model(name, lambda: local.start(name, model, self._http), prices.FREE | local.FACTS)
        endpoint = self._endpoint(name, prefix, model)
        provider = endpoint.provider
        facts = prices.FREE if provider.free else {}
        if provider.price_prefix is not None:
            listed = provider.price_prefix + model.removeprefix("responses/")
            facts = prices.lookup(listed) if prefix in PROVIDERS else prices.lookup(listed, model)
        by_responses = replace(endpoint, provider=replace(provider, api="responses"))
        if prefix == "openai" and (model.startswith("responses/") or facts.get("mode") == "responses"):
            endpoint = by_responses
        found = Model(name, partial(self._start, endpoint, facts), facts, endpoint.key_source)
        found.unreadable = provider.unreadable
        if endpoint.base_url and endpoint.provider.api == "chat":
            found.start_responses = partial(self._start, by_responses, facts)
        return found

    async def _start(self, endpoint: Endpoint, facts: prices.Facts) -> Engine:
        if not endpoint.base_url:
            return await _bridge(replace(endpoint, model=endpoint.name))
        if endpoint.provider.api == "responses":
            model = f"openai/responses/{endpoint.model.removeprefix('responses/')}"
            return await _bridge(replace(endpoint, model=model, key=endpoint.key or "none"))
        if endpoint.provider.api == "messages":
            from axon.engines.protocols.anthropic import MessagesEngine

            return MessagesEngine(endpoint, self._http, facts.get("max_output_tokens"))
        from axon.engines.protocols.openai_chat import ChatEngine

        return ChatEngine(endpoint, self._http)

    def _endpoint(self, name: str, prefix: str, model: str) -> Endpoint:
        """With no base URL, the provider is left to litellm."""
        if self._fault and prefix not in self._project:
            raise ConfigError(str(self._fault))
        settings = self._configured.get(prefix, ProviderSettings())
        provider = PROVIDERS.get(prefix) or Provider("", price_prefix=None if settings.base_url else f"{prefix}/")
        api = next((api for start, api in provider.apis.items() if model.startswith(start)), provider.api)
        provider, read = replace(provider, api=settings.api or api), partial(self._setting, prefix)
        url, url_source = read("base_url", provider.url_variable)
        key, key_source = read("api_key", *provider.key_variables)
        if not key and provider.key_variables:
            raise ConfigError(f"{name} needs a key. Set {provider.key_variables[0]} in .env or the environment.")
        if key and not (key.isascii() and key.isprintable()):
            raise ConfigError(
                f"The key in {key_source} holds a line break or a character outside ASCII. Paste it again."
            )
        if url and not _is_url(url):
            raise ConfigError(f"{url_source} is {url!r}, which is not an address. Write http(s)://HOST[:PORT]/PATH.")
        url = (url or provider.base_url).rstrip("/").removesuffix(provider.url_suffix) + provider.url_suffix
        region, _ = read("region", "AWS_REGION", "AWS_DEFAULT_REGION") if settings.region else (None, None)
        headers = {header: value for field, header in _HEADERS.items() if (value := read(field)[0])}
        if not "".join(headers.values()).isprintable():
            raise ConfigError(f"The referer, title or categories of providers.{prefix} hold a line break. Remove it.")
        return Endpoint(name, model, provider, url, key, key_source, region, headers)

    def _setting(self, prefix: str, field: str, *variables: str | None) -> tuple[str | None, str | None]:
        """A value and where it came from: axon.toml, else the first variable that is set, else config.toml."""
        written, key = getattr(self._configured.get(prefix), field, None), f"providers.{prefix}.{field}"
        file = "axon.toml" if prefix in self._project else "config.toml"
        for variable in () if written and file == "axon.toml" else variables:
            if variable and (value := os.environ.get(variable, "").strip()):
                return value, variable
        return (expand(written, f"{file}: {key}").strip(), f"{key} of {file}") if written else (None, None)


_HEADERS = {"referer": "HTTP-Referer", "title": "X-OpenRouter-Title", "categories": "X-OpenRouter-Categories"}


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


async def _bridge(endpoint: Endpoint) -> Engine:
    from axon.engines.protocols.litellm import BridgeEngine

    return await in_thread(BridgeEngine, endpoint)
