"""Decides what in a variable is secret, from its name and its value. Every function here is pure."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from urllib.parse import unquote, unquote_plus

SHORTEST = 6  # Anything shorter would match ordinary text.


class Promise(Enum):
    """What a variable's name says about its value."""

    NOTHING = auto()
    HINT = auto()  # SORT_KEY, TOKEN_GITHUB: secret if the value looks random.
    KEY = auto()  # STRIPE_KEY: secret unless the value is an identifier, a path or a number.
    CREDENTIAL = auto()  # GH_TOKEN: secret unless the value is a path or a number.
    PASSWORD = auto()  # DB_PASSWORD: secret whatever the value is.


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PASSWORD_ENDINGS = ("password", "passwords", "passwd", "passphrase", "passcode", "dbpass", "dbpwd", "sshpass")
_SHORT_FOR_PASSWORD = _set("pass pwd pw pword psk pin")
_CREDENTIAL_ENDINGS = ("secret", "secrets", "token", "credential", "credentials")
_CREDENTIAL_WORDS = _set("creds dsn pat jwt bearer authorization")
_HINT_WORDS = _set("keys tokens auth salt pepper cookie sig signature") | _SHORT_FOR_PASSWORD | _CREDENTIAL_WORDS
# The word before KEY.
_SECRET_KEYS = _set(
    "api secret private priv access account auth signing encryption master admin license licence app client service"
)
_DATA_KEYS = _set(
    "sort order group partition primary foreign unique hash range shard row index id cache lookup routing object s3 "
    "project issue space idempotency lock state config field hot"
)
_PUBLIC = _set("public pub publishable")
_MODEL_TOKENS = _set("bos eos pad unk sep cls mask stop")
# As the last word, these say that the variable is about a secret, and does not hold one.
_ABOUT = _set(
    "file files path dir directory folder sock socket url uri endpoint host port name user username email id arn "
    "type kind method mode provider backend store engine manager command cmd helper header field prefix format "
    "algorithm hasher policy pattern regex prompt length len size min max limit count ttl timeout expiry expires "
    "expiration lifetime age seconds minutes hours days enabled disabled required version region scope issuer audience"
)
# As the last word, these only say which of several it is.
_VARIANTS = _set("prod production live dev development test staging local old new previous base64 b64 hex json value")

_PLACEHOLDER = (
    r"postgres(ql)?|mysql|mariadb|mongo(db)?|redis|rabbitmq|minioadmin|ollama|lm-?studio|"
    r"password|passwd|secret|example|default|testing|anything|whatever|placeholder|redacted|"
    r"undefined|enabled|disabled|required|optional|admin|root|guest|pass|test|user|"
    r"(change|replace)[-_ ]?(me|it|this)|(sk-)?(not?|dummy)[-_ ](key|needed|required|used|set)([-_ ]\w+)?|"
    r"your[-_ ][a-z_ -]*(key|token|secret|password|here)|(sk-)?(x+|\*+|\.+)|<[a-z_ -]+>|\$\{\w+\}"
)
_TOKEN = (
    r"(?<![\w/.-])(?:"
    r"(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_|xai-|pplx-|npm_|"
    r"pypi-|dop_v1_|shpat_|dckr_pat_|hvs\.|ya29\.|GOCSPX-|AIza|SG\.|AGE-SECRET-KEY-)(?=[\w.-]{16})[\w.-]+"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
)
_WEBHOOK = r"https://(hooks\.(slack|zapier)\.com/|(\w+\.)?discord(app)?\.com/api/webhooks/|[\w.-]+\.webhook\.office\.)"
# The second form of the password is one with a slash that nobody encoded.
_USER_INFO = r"(\w+)://([^\s/:?#]*)(?::([^\s/?#]*|[^\s@]*))?@"
_GO_DSN = r"^[^\s/:]+:(.+)@(?:tcp|unix)\("
_SETTING = r"""(?i)(?<![\w.-])([\w.-]*(?:pass|pw|secret|token|key|sig|cred|auth)[\w.-]*)(?: *= *|["']?: +|":)"""
_QUOTED = r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|\{([^}"]*)\}"""


def find_secrets(name: str, value: str) -> dict[str, str]:
    """The secrets in a variable, each under a label: `NAME` for all of it, or `NAME.password` and so on for a part."""
    value = value.strip()
    if not is_maskable(value):
        return {}
    found = {name: value} if _is_secret_whole(name, value) else {}
    for label, part in _parts(name, value):
        if is_placeholder(part):
            continue
        if len(part) < SHORTEST or part == value:  # A short password can be told only by what is around it.
            found[name] = value
        elif part not in found.values():
            found[free_label(f"{name}.{label}", part, found)] = part
    return found


def is_secret_name(name: str) -> bool:
    """Whether the name alone is that of a secret."""
    return _promise(name) not in (Promise.NOTHING, Promise.HINT)


def is_maskable(value: str) -> bool:
    """Whether the value can be replaced wherever it occurs, without rewriting ordinary text."""
    return len(value) >= SHORTEST and not is_placeholder(value)


def is_placeholder(value: str) -> bool:
    return not value or bool(re.fullmatch(_PLACEHOLDER, value.lower()))


def free_label(label: str, value: str, taken: dict[str, str]) -> str:
    """`label`, with a number after it if it already stands for another value."""
    free, number = label, 1
    while taken.get(free, value) != value:
        number += 1
        free = f"{label}-{number}"
    return free


def _promise(name: str) -> Promise:
    words = re.findall(r"[a-z][a-z0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    while len(words) > 1 and words[-1] in _VARIANTS:
        words.pop()
    if not words or name == "PWD" or words[-1] in _ABOUT:
        return Promise.NOTHING
    last = words[-1].rstrip("0123456789")
    before = words[-2] if len(words) > 1 else ""
    if last in _SHORT_FOR_PASSWORD or any(word.rstrip("0123456789").endswith(_PASSWORD_ENDINGS) for word in words):
        return Promise.PASSWORD
    if "secret" not in words and not _PUBLIC.isdisjoint(words):
        return Promise.NOTHING
    if last == "token" and before in _MODEL_TOKENS:
        return Promise.NOTHING
    if last.endswith(_CREDENTIAL_ENDINGS) or last in _CREDENTIAL_WORDS:
        return Promise.CREDENTIAL
    if not _SECRET_KEYS.isdisjoint(re.findall(r"([a-z]+?)_?keys?(?![a-z])", "_".join(words))) or "apikey" in last:
        return Promise.CREDENTIAL
    if last == "key":
        return Promise.HINT if before in _DATA_KEYS else Promise.KEY
    if "secret" in words or last == "auth":
        return Promise.KEY
    if any(word in _HINT_WORDS or word.endswith((*_CREDENTIAL_ENDINGS, "key")) for word in words):
        return Promise.HINT
    return Promise.NOTHING


def _is_secret_whole(name: str, value: str) -> bool:
    promise = _promise(name)
    if promise is Promise.PASSWORD or "PRIVATE KEY-----" in value or _is_webhook(name, value):
        return True
    if promise is Promise.NOTHING or _is_path(value) or (value.isdigit() and len(value) < 10):
        return False
    if promise is Promise.HINT:
        return _looks_random(value)
    return promise is Promise.CREDENTIAL or not _is_identifier(value)


def _parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    """The secrets inside a value, which a program may quote without the rest."""
    for token in re.findall(_TOKEN, value):
        if re.search(r"[A-Z0-9]", token):
            yield "token", token
    for token in re.findall(r"\b(?:Bearer|Basic)(?: |%20)([\w.~+/=-]{8,})", value):
        if not re.fullmatch(r"[A-Z]?[a-z]+\.?", token):
            yield "token", token
    if "@" in value:
        yield from _url_passwords(value)
    if "=" in value or ":" in value:
        yield from _settings(value)
    if _is_webhook(name, value):
        yield "path", value.split("/", 3)[3]
    if "PRIVATE KEY-----" in value:  # A program that numbers or filters lines shows a key line by line.
        for line in value.replace("\\n", "\n").split():
            if re.fullmatch(r"[A-Za-z0-9+/=]{16,}", line):
                yield "line", line


def _url_passwords(value: str) -> Iterator[tuple[str, str]]:
    for scheme, user, password in re.findall(_USER_INFO, value):
        if re.match(r"\d+[/?#,]", password) and (scheme.startswith("http") or re.search(r"[=,]", password)):
            continue  # It is a port, and the @ is in the path or the query.
        if password:
            yield "password", password
            yield "password.decoded", unquote(password)
        if _looks_random(user) and (not password or password == "x-oauth-basic"):
            yield "token", user
    for password in re.findall(_GO_DSN, value):
        yield "password", password


def _settings(value: str) -> Iterator[tuple[str, str]]:
    """The secrets among the `key=value` pairs of a connection string, a query, a list of options or JSON."""
    for found in re.finditer(_SETTING, value):
        key, rest = found[1].lower(), value[found.end() :]
        in_query = value[: found.start()].endswith(("?", "&"))
        if quoted := re.match(_QUOTED, rest):
            text = quoted[quoted.lastindex or 0]
        else:
            ending = r"[&#\s]" if in_query else ";" if ";" in value else r"\s|,(?=[\w-]+=)"
            text = re.split(ending, rest)[0].strip()
        is_password = key == "pwd" or _promise(found[1]) is Promise.PASSWORD
        if (is_password and text not in ("true", "false")) or (is_maskable(text) and _is_secret_whole(found[1], text)):
            yield key.lstrip("-"), text
            if in_query:
                yield f"{key}.decoded", unquote_plus(text)


def _is_webhook(name: str, value: str) -> bool:
    """Whether it is an address that lets whoever knows it post there. A path of plain words is no such thing."""
    if not (url := re.fullmatch(r"https?://[^/\s]+/(\S+)", value)):
        return False
    if re.match(_WEBHOOK, value):
        return True
    return "HOOK" in name.upper() and not re.fullmatch(r"([a-z/_.-]|v\d)+", url[1])


def _is_path(value: str) -> bool:
    """Base64 may start with a slash too, so a path has no long random part."""
    if re.fullmatch(r"[\w./~ -]+\.(json|pem|key|p8|p12|crt|txt|csv|toml|ya?ml)", value):
        return True
    if not re.fullmatch(r"(~|\.{0,2})/[\w./ @-]*", value):
        return False
    return "." in value or not re.search(r"[A-Z].*[A-Z].*[A-Z]", value) or not _looks_random(value.replace("/", ""))


def _is_identifier(value: str) -> bool:
    """Such as `created_at`, `jobs:pending` or `createdAt`."""
    return bool(re.fullmatch(r"[a-z]{1,15}(([_.:/]|[A-Z](?=[a-z]))[a-z]{1,15})+", value))


def _looks_random(value: str) -> bool:
    """Whether letters and digits, or the two cases, alternate more than they do in names."""
    for run in re.findall(r"[A-Za-z0-9]{8,}", value):
        pieces = re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+", run)
        if len(pieces) >= 4 and len(run) < 4 * len(pieces):
            return True
    return False
