"""Engines that users write, which the settings name as `module:Class`."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pkgutil import resolve_name

from axon.core.errors import ConfigError
from axon.core.project.aliases import with_alias
from axon.core.tracebacks import with_location
from axon.engines.base import Engine
from axon.engines.providers import Endpoint

_REMEDY = 'Name a class that takes an endpoint and has `async def stream`, such as "src.my_engine:MyEngine".'


class CustomEngineFactory:
    """Makes a user's engine. Constructing the factory imports the engine's class, so a wrong name fails at once."""

    def __init__(self, reference: str, setting: str) -> None:
        self._subject = f"{setting} is {reference!r}"
        module, colon, name = reference.partition(":")
        try:
            self._engine_class: Callable[[Endpoint], Engine] = resolve_name(with_alias(module) + colon + name)
        except (Exception, SystemExit) as error:
            raise self._error("cannot be imported", error) from None

    async def start(self, endpoint: Endpoint, cleanup: AsyncExitStack) -> Engine:
        """The engine of one model. If it has `aclose`, that is called when the project closes."""
        try:
            engine = self._engine_class(endpoint)
        except Exception as error:
            raise self._error("cannot be constructed", error) from None
        if not callable(getattr(engine, "stream", None)):
            raise ConfigError(f"{self._subject}, which has no method `stream`. {_REMEDY}")
        if aclose := getattr(engine, "aclose", None):
            cleanup.push_async_callback(aclose)
        return engine

    def _error(self, problem: str, cause: BaseException) -> ConfigError:
        return ConfigError(f"{self._subject}, which {problem}: {with_location(cause).rstrip('.')}. {_REMEDY}")
