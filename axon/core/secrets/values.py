"""Whether a value as a whole is a secret, judged by how it looks and by the kind of its name."""

import re

from axon.core.secrets.names import NameKind, kind_of, word_set

SHORTEST = 6  # Anything shorter would match ordinary text.
PRIVATE_KEY = "PRIVATE KEY-----"

_PLACEHOLDER_WORDS = word_set(
    "postgres postgresql mysql mariadb mongo mongodb redis rabbitmq minioadmin ollama lmstudio lm-studio "
    "password passwd secret example default testing anything whatever placeholder redacted "
    "undefined enabled disabled required optional admin root guest pass test user"
)
_PLACEHOLDER = (
    r"(change|replace)[-_ ]?(me|it|this)|(sk-)?(not?|dummy)[-_ ](key|needed|required|used|set)([-_ ]\w+)?|"
    r"your[-_ ][a-z_ -]*(key|token|secret|password|here)|(sk-)?(x+|\*+|\.+)|<[a-z_ -]+>|\$\{\w+\}"
)
# These choose how a secret is used, as in CORS_CREDENTIALS=include or PROXY_AUTH=digest.
_OPTIONS = word_set(
    "include exclude same-origin always inherit automatic manual enable disable ignore prompt allowed denied strict "
    "anonymous use-credentials bearer digest negotiate kerberos oauth2 header cookie session environment keychain"
)
_WEBHOOK = r"https://(hooks\.(slack|zapier)\.com/|(\w+\.)?discord(app)?\.com/api/webhooks/|[\w.-]+\.webhook\.office\.)"


def is_secret_whole(name: str, value: str) -> bool:
    kind = kind_of(name)
    if kind is NameKind.PASSWORD or PRIVATE_KEY in value or is_webhook(name, value):
        return True
    if kind is NameKind.ORDINARY or _is_path(value) or _is_small_number(value) or _is_option(value):
        return False
    if kind is NameKind.AMBIGUOUS:
        return looks_random(value)
    return kind is NameKind.CREDENTIAL or not _is_identifier(value)


def is_maskable(value: str) -> bool:
    """Whether the value can be replaced wherever it occurs, without rewriting ordinary text."""
    return len(value) >= SHORTEST and not is_placeholder(value)


def is_placeholder(value: str) -> bool:
    text = value.lower()
    return not text or text in _PLACEHOLDER_WORDS or bool(re.fullmatch(_PLACEHOLDER, text))


def is_webhook(name: str, value: str) -> bool:
    """Whether the value is an address that lets whoever knows it post there."""
    url = re.fullmatch(r"https?://[^/\s]+/(\S+)", value)
    if not url:
        return False
    if re.match(_WEBHOOK, value):
        return True
    return "HOOK" in name.upper() and not _is_plain_words(url[1])


def looks_random(value: str) -> bool:
    """Whether letters and digits, or the two cases, alternate more than they do in names."""
    for run in re.findall(r"[A-Za-z0-9]{8,}", value):
        pieces = re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+", run)
        if len(pieces) >= 4 and len(run) < 4 * len(pieces):
            return True
    return False


def _is_plain_words(url_path: str) -> bool:
    return bool(re.fullmatch(r"([a-z/_.-]|v\d)+", url_path))


def _is_option(value: str) -> bool:
    return value.lower() in _OPTIONS


def _is_small_number(value: str) -> bool:
    return value.isdigit() and len(value) < 10


def _is_path(value: str) -> bool:
    if re.fullmatch(r"[\w./~ -]+\.(json|pem|key|p8|p12|crt|txt|csv|toml|ya?ml)", value):
        return True
    if not re.fullmatch(r"(~|\.{0,2})/[\w./ @-]*", value):
        return False
    return not _looks_like_base64(value)  # Base64 may start with a slash too.


def _looks_like_base64(value: str) -> bool:
    if "." in value or not re.search(r"[A-Z].*[A-Z].*[A-Z]", value):
        return False
    return looks_random(value.replace("/", ""))


def _is_identifier(value: str) -> bool:
    """Whether the value is a name such as `created_at`, `jobs:pending` or `createdAt`."""
    return bool(re.fullmatch(r"[a-z]{1,15}(([_.:/]|[A-Z](?=[a-z]))[a-z]{1,15})+", value))
