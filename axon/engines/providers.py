"""The providers that Axon speaks to directly, and their quirks, as data."""

from typing import Any

from msgspec import Struct

from axon.core.errors import ConfigError


class Provider(Struct, frozen=True, eq=False):
    """A provider's address, protocol and quirks. It is compared by identity, so it can be a cache's key."""

    base_url: str
    # A key of `PROTOCOLS`.
    protocol: str = "chat"
    # The variables that may hold the key, in order. With none, a key is optional.
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    # The variable that sets each of these headers.
    header_variables: dict[str, str] = {}
    # Any of these asks for a way to sign in that only litellm knows.
    litellm_variables: tuple[str, ...] = ()
    # Added to a base URL that does not end in it, where the vendor's own clients take a bare host.
    url_suffix: str = ""
    # A pattern for any other end of a base URL that the suffix takes the place of.
    url_tail: str | None = None
    # Patterns and their replacements, which turn a model's name as it may be written into the provider's own.
    renames: tuple[tuple[str, str], ...] = ()
    # What its models' names start with in the price table. None means that it is not there.
    price_prefix: str | None = None
    free: bool = False
    max_tokens_field: str = "max_tokens"
    # Whether it takes a JSON Schema as the `response_format`.
    json_schema: bool = False
    # The `format` values that it accepts in a tool's schema. None accepts all.
    formats: tuple[str, ...] | None = None
    # The keywords that it accepts in a tool's schema. None accepts all.
    keywords: frozenset[str] | None = None
    # Whether an `enum` in a tool's schema may hold only strings.
    string_enums: bool = False
    # Whether each reply says what it cost.
    reports_cost: bool = False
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
    # The protocol at any address but its own, if that differs.
    protocol_elsewhere: str | None = None
    # Whether it takes `stream_options.include_usage`. One that does not sends the usage unasked.
    asks_for_usage: bool = True
    # Whether it pads the deltas of a Responses stream unless it is told not to.
    pads_deltas: bool = False
    # The fields that it requires of a reply with calls, with the values for a reply that lacks them.
    required_with_calls: dict[str, Any] = {}


_GEMINI = Provider(
    "https://generativelanguage.googleapis.com/v1beta/openai",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    url_variables=("GEMINI_BASE_URL",),
    price_prefix="gemini/",
    json_schema=True,
    formats=("date-time",),
    keywords=frozenset(
        {
            *("$defs", "$ref", "anyOf", "type", "nullable", "enum", "default", "title", "description", "example"),
            *("properties", "required", "additionalProperties", "minProperties", "maxProperties", "propertyOrdering"),
            *("items", "minItems", "maxItems", "minimum", "maximum", "format", "pattern", "minLength", "maxLength"),
        }
    ),
    string_enums=True,
    pdf_as_image=True,
    unsigned_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
)

_TOGETHER = Provider(
    "https://api.together.ai/v1",
    key_variables=("TOGETHER_API_KEY", "TOGETHER_AI_API_KEY", "TOGETHERAI_API_KEY", "TOGETHER_AI_TOKEN"),
    url_variables=("TOGETHER_AI_API_BASE",),
    price_prefix="together_ai/",
)

_FIREWORKS = Provider(
    "https://api.fireworks.ai/inference/v1",
    key_variables=("FIREWORKS_API_KEY", "FIREWORKS_AI_API_KEY", "FIREWORKSAI_API_KEY", "FIREWORKS_AI_TOKEN"),
    url_variables=("FIREWORKS_API_BASE",),
    renames=(
        (r"^((models|routers)/.+)", r"accounts/fireworks/\1"),
        (r"^([^/]+-fast|auto|auto-instant|firerouter(/.+)?)$", r"accounts/fireworks/routers/\1"),
        (r"^(?!FW-)([^/#]+)$", r"accounts/fireworks/models/\1"),
    ),
    price_prefix="fireworks_ai/",
    json_schema=True,
)

PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        protocol="responses",
        protocol_elsewhere="chat",
        protocol_by_prefix=dict.fromkeys(("gpt-4o-search", "gpt-4o-mini-search", "gpt-5-search", "gpt-audio"), "chat"),
        key_variables=("OPENAI_API_KEY",),
        url_variables=("OPENAI_BASE_URL",),
        header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
        price_prefix="",
        max_tokens_field="max_completion_tokens",
        responses_only_models=True,
        json_schema=True,
        pads_deltas=True,
    ),
    "azure": Provider(
        "",  # Each customer has an address of their own.
        protocol="responses",
        key_variables=("AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN"),
        url_variables=("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT"),
        litellm_variables=("AZURE_CLIENT_SECRET", "AZURE_PASSWORD", "AZURE_CREDENTIAL", "AZURE_FEDERATED_TOKEN_FILE"),
        url_suffix="/openai/v1",
        url_tail=r"(?<!/)/openai(/deployments/.*|(/v1)?/responses.*)?$",
        renames=((r"^(o_series|gpt5_series)/", ""),),
        price_prefix="azure/",
        max_tokens_field="max_completion_tokens",
        responses_only_models=True,
        json_schema=True,
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        protocol="messages",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        url_variables=("ANTHROPIC_BASE_URL",),
        price_prefix="",
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        protocol="ollama",
        url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        url_suffix="/v1",
        free=True,
        json_schema=True,
        unreadable=("application/pdf", "image/gif"),
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        url_variables=("OPENROUTER_BASE_URL",),
        price_prefix="openrouter/",
        asks_for_cache=("anthropic/",),
        reports_cost=True,
    ),
    "minimax": Provider(
        "https://api.minimax.io/anthropic",
        protocol="messages",
        key_variables=("MINIMAX_API_KEY",),
        url_variables=("MINIMAX_BASE_URL",),
        price_prefix="minimax/",
    ),
    "opencode": Provider(
        "https://opencode.ai/zen",
        key_variables=("OPENCODE_API_KEY",),
        url_variables=("OPENCODE_BASE_URL",),
        url_suffix="/v1",
        protocol_by_prefix={"claude-": "messages", "gpt-": "responses"},
    ),
    "gemini": _GEMINI,
    "google": _GEMINI,
    "deepseek": Provider(
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        url_variables=("DEEPSEEK_API_BASE",),
        price_prefix="deepseek/",
        required_with_calls={"reasoning_content": " "},
    ),
    "groq": Provider(
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        url_variables=("GROQ_API_BASE",),
        price_prefix="groq/",
        max_tokens_field="max_completion_tokens",
    ),
    "mistral": Provider(
        "https://api.mistral.ai",
        key_variables=("MISTRAL_API_KEY",),
        url_variables=("MISTRAL_API_BASE",),
        litellm_variables=("MISTRAL_AZURE_API_BASE", "MISTRAL_AZURE_API_KEY"),
        url_suffix="/v1",
        price_prefix="mistral/",
        json_schema=True,
        asks_for_usage=False,
    ),
    "xai": Provider(
        "https://api.x.ai/v1",
        key_variables=("XAI_API_KEY",),
        url_variables=("XAI_API_BASE",),
        price_prefix="xai/",
        responses_only_models=True,
        json_schema=True,
    ),
    "together": _TOGETHER,
    "together_ai": _TOGETHER,
    "fireworks": _FIREWORKS,
    "fireworks_ai": _FIREWORKS,
    "cerebras": Provider(
        "https://api.cerebras.ai/v1",
        key_variables=("CEREBRAS_API_KEY",),
        url_variables=("CEREBRAS_API_BASE",),
        price_prefix="cerebras/",
        max_tokens_field="max_completion_tokens",
    ),
}


class Endpoint(Struct, frozen=True):
    """One model at one address: what an engine is constructed with."""

    name: str  # The whole of `provider/model`.
    model: str  # What the provider calls it.
    provider: Provider
    base_url: str  # Empty if none is set.
    key: str | None = None
    key_source: str | None = None  # The variable or setting that the key came from.
    region: str | None = None
    headers: dict[str, str] = {}
    longest_reply: int | None = None  # In tokens, if the price table says.
    reasons: bool = False  # Whether the price table says that it is a reasoning model.

    def url(self, path: str, in_place_of: str = "") -> str:
        """The base URL with `path` added before its query. `in_place_of` is an ending to take off first."""
        base, mark, query = self.base_url.partition("?")
        return f"{base.removesuffix(in_place_of)}{path}{mark}{query}"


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
