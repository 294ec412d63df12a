"""Works out a model's address, key and protocol from the settings and the environment."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from axon.core.env import VARIABLE, expand
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets
from axon.core.settings import ProviderSettings
from axon.engines.providers import PROVIDERS, Endpoint, Provider

# The HTTP header that each of these settings becomes.
_HEADERS = {"referer": "HTTP-Referer", "title": "X-OpenRouter-Title", "categories": "X-OpenRouter-Categories"}


class _Setting(NamedTuple):
    """A setting's value, and where it came from, for error messages."""

    value: str | None = None
    source: str | None = None


class ProviderConfig:
    """One provider as it is configured: its built-in defaults, its table in a settings file, and the environment."""

    def __init__(self, name: str, settings: ProviderSettings, *, in_project: bool) -> None:
        self._name = name
        self._settings = settings
        self._in_project = in_project
        self._file = "axon.toml" if in_project else "config.toml"
        # A server or an engine of the user's own is not in the price table, whatever its models are called.
        is_own = settings.base_url or settings.engine
        self._provider = PROVIDERS.get(name) or Provider("", price_prefix=None if is_own else f"{name}/")

    def place_of(self, field: str) -> str:
        """Where a setting is written, for error messages."""
        return f"providers.{self._name}.{field} of {self._file}"

    def endpoint(self, model: str) -> Endpoint:
        """The endpoint of one of the provider's models. Raises `ConfigError` for a missing or malformed setting."""
        name = f"{self._name}/{model}"
        url = self._read("base_url", self._provider.url_variable)
        key = self._key(name)
        base_url = self._base_url(url)
        region = self._read("region", "AWS_REGION", "AWS_DEFAULT_REGION").value if self._settings.region else None
        return Endpoint(
            name=name,
            model=model,
            provider=self._provider,
            base_url=base_url,
            key=key.value,
            key_source=key.source,
            region=region,
            headers=self._headers(),
        )

    def protocol(self, endpoint: Endpoint, listed_mode: str | None) -> str:
        """The key in `PROTOCOLS` for a model. `listed_mode` is its `mode` in the price table."""
        if not endpoint.base_url:
            return "litellm"
        provider = self._provider
        if provider.responses_only_models and (endpoint.model.startswith("responses/") or listed_mode == "responses"):
            return "responses"
        if self._settings.api:
            return self._settings.api
        for prefix, protocol in provider.protocol_by_prefix.items():
            if endpoint.model.startswith(prefix):
                return protocol
        return provider.protocol

    def _key(self, model_name: str) -> _Setting:
        variables = self._provider.key_variables
        key = self._read("api_key", *variables)
        if not key.value and variables:
            raise ConfigError(f"{model_name} needs a key. Set {variables[0]} in .env or the environment.")
        if key.value and not (key.value.isascii() and key.value.isprintable()):
            raise ConfigError(
                f"The key in {key.source} holds a line break or a character outside ASCII. Paste it again."
            )
        return key

    def _base_url(self, url: _Setting) -> str:
        if url.value and not _is_url(url.value):
            raise ConfigError(
                f"{url.source} is {url.value!r}, which is not an address. Write http(s)://HOST[:PORT]/PATH."
            )
        suffix = self._provider.url_suffix
        return (url.value or self._provider.base_url).rstrip("/").removesuffix(suffix) + suffix

    def _headers(self) -> dict[str, str]:
        headers = {}
        for field, header in _HEADERS.items():
            if value := self._read(field).value:
                headers[header] = value
        if not "".join(headers.values()).isprintable():
            raise ConfigError(
                f"The referer, title or categories of providers.{self._name} hold a line break. Remove it."
            )
        return headers

    def _read(self, field: str, *variables: str | None) -> _Setting:
        """A setting from axon.toml, else from the first of `variables` that is set, else from config.toml."""
        written = getattr(self._settings, field)
        if not (written and self._in_project):
            for variable in filter(None, variables):
                if value := os.environ.get(variable, "").strip():
                    return _Setting(value, variable)
        if not written:
            return _Setting()
        value = expand(written, f"{self._file}: providers.{self._name}.{field}")
        return _Setting(value.strip(), self.place_of(field))


def register_secrets(name: str, settings: ProviderSettings, secrets: Secrets) -> None:
    """Marks a provider's key, and any password in its address, to be redacted."""
    variables = VARIABLE.findall(settings.api_key or "")
    for variable in variables:
        secrets.add(variable, os.environ.get(variable, "").strip())
    if settings.api_key and not variables:
        secrets.add(f"providers.{name}.api_key", settings.api_key)
    secrets.scan({f"providers.{name}.base_url": settings.base_url or ""})


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
