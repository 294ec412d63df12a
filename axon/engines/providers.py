"""The providers that Axon speaks to directly, and their quirks, as data."""

from typing import Any

from msgspec import Struct

from axon.core.errors import ConfigError


class Provider(Struct, frozen=True):
    """A provider's address, protocol and quirks."""

    base_url: str
    # A key of `PROTOCOLS`.
    protocol: str = "chat"
    # The variables that may hold the key, in order. With none, a key is optional.
    key_variables: tuple[str, ...] = ()
    url_variable: str | None = None
    # Added to a base URL that does not end in it, where the vendor's own clients take a bare host.
    url_suffix: str = ""
    # What its models' names start with in the price table. None means that it is not there.
    price_prefix: str | None = None
    free: bool = False
    max_tokens_field: str = "max_tokens"
    # Whether it takes a JSON Schema as the `response_format`.
    json_schema: bool = False
    # The `format` values that it accepts in a tool's schema. None accepts all.
    formats: tuple[str, ...] | None = None
    # Goes on a tool call that another provider made, in place of a signature.
    unsigned_call: dict[str, Any] | None = None
    # The media types that it refuses, and whether a PDF goes as an image does.
    unreadable: tuple[str, ...] = ()
    pdf_as_image: bool = False
    # The models, by how their names start, whose prompts it caches only when asked to.
    asks_for_cache: tuple[str, ...] = ()
    # A gateway may speak each maker's own protocol, by how the model's name starts.
    protocol_by_prefix: dict[str, str] = {}
    # Whether a model's name (`responses/MODEL`) or its row in the price table may call for the Responses API.
    responses_only_models: bool = False


_GEMINI = Provider(
    "https://generativelanguage.googleapis.com/v1beta/openai",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    url_variable="GEMINI_BASE_URL",
    price_prefix="gemini/",
    json_schema=True,
    formats=("date-time",),
    pdf_as_image=True,
    unsigned_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
)

PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        price_prefix="",
        max_tokens_field="max_completion_tokens",
        responses_only_models=True,
        json_schema=True,
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        protocol="messages",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        url_variable="ANTHROPIC_BASE_URL",
        price_prefix="",
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        url_variable="OLLAMA_BASE_URL",
        url_suffix="/v1",
        free=True,
        json_schema=True,
        unreadable=("application/pdf", "image/gif"),
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        url_variable="OPENROUTER_BASE_URL",
        price_prefix="openrouter/",
        asks_for_cache=("anthropic/",),
    ),
    "minimax": Provider(
        "https://api.minimax.io/anthropic",
        protocol="messages",
        key_variables=("MINIMAX_API_KEY",),
        url_variable="MINIMAX_BASE_URL",
        price_prefix="minimax/",
    ),
    "opencode": Provider(
        "https://opencode.ai/zen",
        key_variables=("OPENCODE_API_KEY",),
        url_variable="OPENCODE_BASE_URL",
        url_suffix="/v1",
        protocol_by_prefix={"claude-": "messages", "gpt-": "responses"},
    ),
    "gemini": _GEMINI,
    "google": _GEMINI,
}


class Endpoint(Struct, frozen=True):
    """One model at one address: what an engine is constructed with."""

    name: str  # The whole of `provider/model`.
    model: str  # The part after the provider.
    provider: Provider
    base_url: str  # Empty if none is set.
    key: str | None = None
    key_source: str | None = None  # The variable or setting that the key came from.
    region: str | None = None
    headers: dict[str, str] = {}
    longest_reply: int | None = None  # In tokens, if the price table says.


def split_name(name: str) -> tuple[str, str]:
    """Splits a model's name into the provider and the model, which may hold more slashes."""
    provider, _, model = name.partition("/")
    is_well_formed = provider and model and name.isprintable() and name == name.strip()
    if name != "mock" and not is_well_formed:
        raise ConfigError(
            f"{name!r} is not a model's name. Write PROVIDER/MODEL, such as 'ollama/llama3.2', "
            "or use 'local/small' or 'mock'."
        )
    return provider, model
