"""A project's models, by name, each with its engine, price and limits."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from axon.core.errors import ConfigError, ProviderError
from axon.core.secrets.masking import Secrets
from axon.core.settings import ProviderSettings, Settings, UserSettings
from axon.engines.base import Engine, ModelRequest, recover
from axon.engines.protocols.table import PROTOCOLS
from axon.engines.providers import PROVIDERS, Endpoint, split_name
from axon.models import prices
from axon.models.endpoints import Locate, ProviderConfig, find_misspelling, placed_error, register_secrets
from axon.models.pacing import Pacer, ProviderPacer

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

StartEngine = Callable[[], Awaitable[Engine]]


class Model:
    """A named model: its price, its limits and its engine.

    The engine starts on first use, since that can mean a slow import or a download.
    """

    def __init__(
        self,
        name: str,
        start: StartEngine,
        info: prices.ModelInfo = prices.FREE,
        *,
        key_source: str | None = None,
        unreadable: tuple[str, ...] = (),
        zero_cost_is_unknown: bool = False,
        reports_cost: bool = False,
    ) -> None:
        self.name = name
        self.info = info
        self.reports_cost = reports_cost  # Its replies say what they cost, so it needs no price.
        self.price = prices.Price(info)
        self.longest_reply: int = info.get("max_output_tokens") or 0  # In tokens. 0 means unknown.
        self.window: int = info.get("max_input_tokens") or 0  # Likewise.
        self.key_source = key_source
        self.unreadable = unreadable  # The media types that it cannot read.
        # A `Usage` costs 0 unless it is told otherwise, so from a user's engine, 0 does not mean free.
        self.zero_cost_is_unknown = zero_cost_is_unknown
        self.pacer = Pacer(ProviderPacer())
        self.wrap_engine: Callable[[Engine], Engine] = lambda engine: engine
        self._start = start
        self._engine: Engine | None = None
        self._starting = asyncio.Lock()

    @classmethod
    def of(cls, name: str, engine: Engine) -> "Model":
        """A free model whose engine exists already."""

        async def start() -> Engine:
            return engine

        return cls(name, start)

    async def engine(self) -> Engine:
        if self._engine is None:
            async with self._starting:
                if self._engine is None:
                    self._engine = self.wrap_engine(await self._start())
        return self._engine

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        """Whether the engine has adapted to `error`. One that failed to start cannot."""
        return self._engine is not None and await recover(self._engine, request, error)


class Models:
    """The registry of a project's models. It resolves each name once.

    Args:
        user: The user's own settings, or the error in them, which is raised only for a model that depends on them.
        wrap_engine: Is applied to each engine as it starts. The test kit records replies with it.
        where: Gives the place of a key in axon.toml.
    """

    def __init__(
        self,
        settings: Settings,
        user: UserSettings | ConfigError,
        secrets: Secrets,
        cleanup: AsyncExitStack,
        wrap_engine: Callable[[Engine], Engine],
        where: Locate,
    ) -> None:
        self._user_error: ConfigError | None = None
        if isinstance(user, ConfigError):
            self._user_error = user
            user = UserSettings()
        # A project's table for a provider replaces the user's whole, so that a key stays with its address.
        self._providers = user.providers | settings.providers
        self._project_providers = settings.providers
        self._named_models = (settings.model or "", *settings.fallback_models)
        self._where = where
        self._prices = user.prices | settings.prices
        self._cleanup = cleanup
        self._wrap_engine = wrap_engine
        self._models: dict[str, Model] = {}
        self._pacers: dict[str, ProviderPacer] = {}
        self._http: Http | None = None
        for name, provider in (*user.providers.items(), *settings.providers.items()):
            register_secrets(name, provider, secrets)

    def get(self, name: str) -> Model:
        """The model of that name. Raises `ConfigError` at once for a bad name or a missing key."""
        if name not in self._models:
            model = self._resolve(name)
            model.wrap_engine = self._wrap_engine
            if name in self._prices:
                model.price = model.price.overridden(name, self._prices[name])
            model.pacer = Pacer(self._provider_pacer(split_name(name)[0]))
            self._models[name] = model
        return self._models[name]

    def _resolve(self, name: str) -> Model:
        provider, model = split_name(name)
        if name == "mock":
            from axon.engines.protocols.mock import MockEngine

            return Model.of(name, MockEngine())
        if provider == "local" and provider not in self._providers:
            from axon.engines.local import server

            server.check(model)
            return Model(name, lambda: server.start(name, model, self._get_http()), prices.FREE | server.MODEL_INFO)
        return self._resolve_at_provider(provider, model)

    def _resolve_at_provider(self, provider: str, model: str) -> Model:
        in_project = provider in self._project_providers
        if self._user_error and not in_project:
            raise ConfigError(str(self._user_error))
        if provider not in self._providers:
            self._check_no_misspelt_table(provider)
        settings = self._providers.get(provider, ProviderSettings())
        config = ProviderConfig(provider, settings, in_project=in_project, where=self._where if in_project else None)
        endpoint = config.endpoint(model)
        info = _look_up(provider, endpoint)
        endpoint = replace(
            endpoint, longest_reply=info.get("max_output_tokens"), reasons=bool(info.get("supports_reasoning"))
        )

        start: StartEngine
        if settings.engine:
            from axon.engines.custom import CustomEngineFactory

            factory = CustomEngineFactory(settings.engine, config.place_of("engine"))
            start = partial(factory.start, endpoint, self._cleanup)
        else:
            protocol = config.protocol(endpoint, info.get("mode"))
            start = partial(PROTOCOLS[protocol], endpoint, self._get_http)
        return Model(
            endpoint.name,
            start,
            info,
            key_source=endpoint.key_source,
            unreadable=endpoint.provider.unreadable,
            zero_cost_is_unknown=bool(settings.engine),
            reports_cost=endpoint.provider.reports_cost,
        )

    def _check_no_misspelt_table(self, provider: str) -> None:
        """Raises if a table seems meant for a provider that has none, whose prompts would then go past a gateway."""
        known = {*PROVIDERS, *(name.partition("/")[0] for name in self._named_models)}
        if table := find_misspelling(provider, [name for name in self._providers if name not in known]):
            place = self._where(("providers", table)) if table in self._project_providers else "config.toml"
            raise placed_error(
                f"{place}: [providers.{table}] does not apply to {provider}/ models. Did you mean "
                f"[providers.{provider}]? If it is another provider, add an empty [providers.{provider}] beside it."
            )

    def _provider_pacer(self, provider: str) -> ProviderPacer:
        if provider not in self._pacers:
            settings = self._providers.get(provider, ProviderSettings())
            self._pacers[provider] = ProviderPacer(settings.max_concurrency, settings.rate)
        return self._pacers[provider]

    def _get_http(self) -> "Http":
        if self._http is None:
            from axon.engines.transport.http import Http

            self._http = Http()
            self._cleanup.push_async_callback(self._http.close)
        return self._http


def _look_up(provider_name: str, endpoint: Endpoint) -> prices.ModelInfo:
    """What is known of a model's price and limits."""
    provider = endpoint.provider
    if provider.price_prefix is None:
        return prices.FREE if provider.free else {}
    listed_name = provider.price_prefix + endpoint.model
    if provider_name in PROVIDERS:
        _, written_name = split_name(endpoint.name)
        return prices.lookup(listed_name, provider.price_prefix + written_name)
    return prices.lookup(listed_name, endpoint.model)  # The table lists some of litellm's models with no prefix.
