"""Works out a model's address, key and protocol from the settings and the environment."""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from axon.core.env import VARIABLE, expand
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets
from axon.core.secrets.names import NameKind, kind_of
from axon.core.settings import ProviderSettings
from axon.engines.overrides import with_headers
from axon.engines.providers import PROVIDERS, Endpoint, Provider, split_name

# The HTTP header that each of these settings becomes.
_HEADERS = {"referer": "HTTP-Referer", "title": "X-OpenRouter-Title", "categories": "X-OpenRouter-Categories"}
_HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
# These say where a request goes and where it ends, which is for the HTTP client alone.
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
_RESPONSES_PREFIX = "responses/"
# A word that is a variable as a shell writes it. Any other dollar sign may be part of a key.
_BARE_VARIABLE = r"(?<!\S)\$([A-Z_][A-Z0-9_]*)(?![^\s/])"
_MISSPELLING = 0.8  # How like a provider's name another must be, by difflib's ratio.

Locate = Callable[[tuple[str, ...]], str]  # Gives the place of a key in a settings file.


class _Setting(NamedTuple):
    """A setting's value, and where it came from, for error messages."""

    value: str | None = None
    source: str | None = None
    keys: tuple[str, ...] = ()  # Its place in the provider's table, if it is written there.


class ProviderConfig:
    """One provider as it is configured: its built-in defaults, its table in a settings file, and the environment."""

    def __init__(self, name: str, settings: ProviderSettings, *, in_project: bool, where: Locate | None = None) -> None:
        self._name = name
        self._settings = settings
        self._in_project = in_project
        self._file = "axon.toml" if in_project else "config.toml"
        self._where = where
        self._is_own = bool(settings.base_url or settings.engine)  # Whether it is the user's own server or engine.
        self._provider = self._find_provider()

    def _find_provider(self) -> Provider:
        """The provider's row in the table, or a blank one."""
        row = PROVIDERS.get(self._name)
        if self._is_own:  # With no row, it is not in the price table, whatever its models are called.
            return row or Provider("")
        if row and not any(map(os.environ.get, row.litellm_variables)):
            return row
        return Provider("", price_prefix=f"{self._name}/")

    def place_of(self, field: str) -> str:
        """Where a setting is written, for error messages."""
        return f"providers.{self._name}.{field} of {self._file}"

    def _subject(self, *keys: str) -> str:
        """A setting's file, line and name, to start an error with."""
        keys = ("providers", self._name, *keys)
        return f"{self._where(keys) if self._where else self._file}: {'.'.join(keys)}"

    def _error(self, setting: _Setting, complaint: str) -> ConfigError:
        if setting.keys:
            return placed_error(f"{self._subject(*setting.keys)} {complaint}")
        return ConfigError(f"{setting.source} {complaint}")

    def endpoint(self, model: str) -> Endpoint:
        """The endpoint of one of the provider's models. Raises `ConfigError` for a missing or malformed setting."""
        name = f"{self._name}/{model}"
        url = self._read("base_url", *self._provider.url_variables)
        key = self._key(name)
        base_url = self._base_url(name, url)
        region = self._read("region", "AWS_REGION", "AWS_DEFAULT_REGION").value if self._settings.region else None
        return Endpoint(
            name=name,
            model=self._own_name(model),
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
        _, written_name = split_name(endpoint.name)
        asks_for_responses = written_name.startswith(_RESPONSES_PREFIX) or listed_mode == "responses"
        if provider.responses_only_models and asks_for_responses:
            return "responses"
        if self._settings.api:
            return self._settings.api
        for prefix, protocol in provider.protocol_by_prefix.items():
            if endpoint.model.startswith(prefix):
                return protocol
        if provider.protocol_elsewhere and endpoint.base_url != provider.base_url:
            return provider.protocol_elsewhere
        return provider.protocol

    def _own_name(self, model: str) -> str:
        """What the provider itself calls a model."""
        if self._provider.responses_only_models:
            model = model.removeprefix(_RESPONSES_PREFIX)
        for pattern, replacement in self._provider.renames:
            model = re.sub(pattern, replacement, model)
        return model

    def _key(self, model_name: str) -> _Setting:
        variables = self._provider.key_variables
        key = self._read("api_key", *variables)
        if not key.value and variables and not self._is_own:
            raise ConfigError(f"{model_name} needs a key. Set {variables[0]} in .env or the environment.")
        if key.value and not (key.value.isascii() and key.value.isprintable()):
            raise self._error(key, "holds a line break or a character outside ASCII. Paste it again.")
        return key

    def _base_url(self, model_name: str, url: _Setting) -> str:
        provider = self._provider
        if provider.url_variables and not (url.value or provider.base_url or self._is_own):
            raise ConfigError(
                f"{model_name} needs an address. Set {provider.url_variables[0]} in .env or the environment."
            )
        address = url.value
        if address and url.source == "OLLAMA_HOST":
            from axon.models.ollama_host import url_of_host

            address = url_of_host(address)
        if address and not _is_url(address):
            raise self._error(url, f"is {url.value!r}, which is not an address. Write http(s)://HOST[:PORT]/PATH.")
        base_url, _, query = (address or provider.base_url).partition("?")
        base_url = base_url.rstrip("/")
        if provider.url_tail and (tail := re.search(provider.url_tail, base_url)):
            base_url = base_url[: tail.start()]
            query = ""  # It belongs to the route that is replaced.
        base_url = base_url.removesuffix(provider.url_suffix) + provider.url_suffix
        return f"{base_url}?{query}" if query else base_url

    def _headers(self) -> dict[str, str]:
        """The headers that variables and other settings stand for, and over them the table `headers`."""
        implied = {header: self._read(field) for field, header in _HEADERS.items()}
        for header, variable in self._provider.header_variables.items():
            implied[header] = _Setting(os.environ.get(variable, "").strip(), variable)
        headers = {header: self._header_value(setting) for header, setting in implied.items() if setting.value}
        return with_headers(headers, self._written_headers())

    def _written_headers(self) -> dict[str, str]:
        headers = {}
        for header, written in self._settings.headers.items():
            if not re.fullmatch(_HEADER_NAME, header):
                raise placed_error(
                    f"{self._subject('headers')} has {header!r}, which is not a header's name. "
                    "Write one such as X-Team, with no space or colon."
                )
            if header.lower() in _RESERVED_HEADERS:
                raise placed_error(f"{self._subject('headers')} has {header!r}, which Axon sets itself. Remove it.")
            headers[header] = self._header_value(self._expand(written, "headers", header))
        return headers

    def _header_value(self, setting: _Setting) -> str:
        """A value that cannot end its header and start another. The error does not show it, since it may be secret."""
        value = setting.value or ""
        if not value.isprintable():
            raise self._error(setting, "holds a line break or another control character. Remove it.")
        return value

    def _read(self, field: str, *variables: str) -> _Setting:
        """A setting from axon.toml, else from the first of `variables` that is set, else from config.toml."""
        written = getattr(self._settings, field)
        if not (written and self._in_project):
            for variable in variables:
                if value := os.environ.get(variable, "").strip():
                    return _Setting(value, variable)
        if not written:
            return _Setting()
        return self._expand(written, field)

    def _expand(self, written: str, *keys: str) -> _Setting:
        try:
            value = expand(_with_braces(written), "")
        except ConfigError as error:  # Finding the line takes time, so it is done only now.
            raise placed_error(f"{self._subject(*keys)}{error}") from None
        return _Setting(value.strip(), self.place_of(".".join(keys)), keys)


def placed_error(message: str) -> ConfigError:
    """The error for a fault in a `[providers.NAME]` table, whose message starts with the place."""
    error = ConfigError(message)
    error.has_place = True
    return error


def find_misspelling(provider: str, names: Iterable[str]) -> str | None:
    """The first of `names` that looks like a slip for `provider`. A longer form, such as `openai-eu`, does not."""
    for name in names:
        written = name.lower()
        if written == provider:
            return name
        if written[:1] != provider[:1] or written.startswith(provider):
            continue
        from difflib import SequenceMatcher

        if sorted(written) == sorted(provider) or SequenceMatcher(None, written, provider).ratio() >= _MISSPELLING:
            return name
    return None


def register_secrets(name: str, settings: ProviderSettings, secrets: Secrets) -> None:
    """Marks a provider's key, any password in its address and its secret headers to be redacted."""
    variables = VARIABLE.findall(_with_braces(settings.api_key or ""))
    for variable in variables:
        secrets.add(variable, os.environ.get(variable, "").strip())
    if settings.api_key and not variables:
        secrets.add(f"providers.{name}.api_key", settings.api_key)
    secrets.scan({f"providers.{name}.base_url": settings.base_url or ""})
    for header, value in settings.headers.items():
        variables = VARIABLE.findall(_with_braces(value))
        if not variables:
            secrets.scan({f"providers.{name}.headers.{header}": value})
        elif kind_of(header) is not NameKind.ORDINARY:  # Otherwise each variable is judged as any other is.
            for variable in variables:
                secrets.add(variable, os.environ.get(variable, "").strip())


def _with_braces(text: str) -> str:
    return re.sub(_BARE_VARIABLE, r"${\1}", text) if "$" in text else text


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
