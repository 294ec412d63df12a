"""Finds the secrets inside a value, which a program may quote without the rest."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, unquote_plus

from axon.core.secrets.names import NameKind, describes_secret, is_collection_name, is_login_name, kind_of
from axon.core.secrets.values import PRIVATE_KEY, is_maskable, is_secret_whole, is_webhook, looks_random

Parts = Iterator[tuple[str, str]]  # Each is a word for the part's label, and the part's text.

_TOKEN = (
    r"(?<![\w/.-])(?:"
    r"(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_|xai-|pplx-|npm_|"
    r"pypi-|dop_v1_|shpat_|dckr_pat_|hvs\.|ya29\.|GOCSPX-|AIza|SG\.|AGE-SECRET-KEY-)(?=[\w.-]{16})[\w.-]+"
    r"|key-[a-z0-9]{32}(?![\w-])|[a-f0-9]{32}-(?:[a-f0-9]{8}-[a-f0-9]{8}|us\d+)(?![\w-])"  # Mailgun and Mailchimp.
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
)
# The second form of the password is one with a slash that nobody encoded.
_USER_INFO = r"(\w+)://([^\s/:?#]*)(?::([^\s/?#]*|[^\s@]*))?@"
_GO_DSN = r"^[^\s/:]+:(.+)@(?:tcp|unix)\("
# Oracle writes user/password@database. With no prefix, only what follows the @ tells that from `owner/repo@tag`.
_ORACLE_LOGIN = r'[\w$#]+/(?:"([^"]+)"|([^\s"]+))@'
_ORACLE_URL = rf"(?i:\boracle:(?:\w+:)?){_ORACLE_LOGIN}"
_ORACLE_BARE = rf"^{_ORACLE_LOGIN}(?://|\(|[\w.-]+:\d+[/:])"
_SETTING = r"""(?i)(?<![\w.-])([\w.-]*(?:pass|pw|secret|token|key|sig|cred|auth)[\w.-]*)(?: *= *|["']?: +|":)"""
_QUOTED = r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|\{([^}"]*)\}"""
_LOGIN = r"[\w.@+\\-]+:(?!//)(.+)"
_ITEM_SEPARATOR = r"[,;|]|(?<![:\s])\s"
_PAIR = r"([^:=]+)[:=](?!//)([^=].*)"  # Neither a URL nor Base64 with its padding is a pair.
_AROUND_ITEM = " \t\r\n\"'[]{}()"


def secret_parts(name: str, value: str) -> Parts:
    yield from _tokens(value)
    if "@" in value:
        yield from _url_passwords(value)
        yield from _dsn_passwords(value)
    if "=" in value or ":" in value:
        yield from _settings(value)
    if is_webhook(name, value):
        yield "path", value.split("/", 3)[3]
    if PRIVATE_KEY in value:
        yield from _key_lines(value)
    if is_login_name(name):
        yield from _login_passwords(value)
    if is_secret_whole(name, value):
        yield from _items(name, value)


def _tokens(value: str) -> Parts:
    """The tokens of a well-known shape, and those of an Authorization header. Plain words are neither."""
    for token in re.findall(_TOKEN, value):
        if re.search(r"[A-Z0-9]", token):
            yield "token", token
    for token in re.findall(r"\b(?:Bearer|Basic)(?: |%20)([\w.~+/=-]{8,})", value):
        if not re.fullmatch(r"[A-Z]?[a-z]+\.?", token):
            yield "token", token


def _url_passwords(value: str) -> Parts:
    for scheme, user, password in re.findall(_USER_INFO, value):
        if _is_port(scheme, password):
            continue
        if password:
            yield "password", password
            yield "password.decoded", unquote(password)
        if looks_random(user) and password in ("", "x-oauth-basic"):
            yield "token", user


def _dsn_passwords(value: str) -> Parts:
    """The passwords of the database addresses that are no URLs: those of Go's MySQL driver, and Oracle's."""
    for pattern in (_GO_DSN, _ORACLE_URL, _ORACLE_BARE):
        for found in re.finditer(pattern, value):
            yield "password", found[found.lastindex or 0]


def _is_port(scheme: str, text: str) -> bool:
    """Whether the text between a URL's colon and an @ is a port, followed by a path or a query with that @ in it."""
    if not re.match(r"\d+[/?#,]", text):
        return False
    return scheme.startswith("http") or "=" in text or "," in text


def _settings(value: str) -> Parts:
    """The secrets among the `key=value` pairs of a connection string, a query, a list of options or JSON."""
    for found in re.finditer(_SETTING, value):
        in_query = value[: found.start()].endswith(("?", "&"))
        text = _setting_at(value, found.end(), in_query=in_query)
        if _is_secret_setting(found[1], text):
            key = found[1].lower()
            yield key.lstrip("-"), text
            if in_query:
                yield f"{key}.decoded", unquote_plus(text)


def _setting_at(value: str, start: int, *, in_query: bool) -> str:
    """The text of the setting that begins at `start`, without its quotes."""
    rest = value[start:]
    if quoted := re.match(_QUOTED, rest):
        return quoted[quoted.lastindex or 0]
    if in_query:
        separator = r"[&#\s]"
    elif ";" in value:
        separator = ";"
    else:
        separator = r"\s|,(?=[\w-]+=)"
    return re.split(separator, rest)[0].strip()


def _is_secret_setting(key: str, text: str) -> bool:
    # In a connection string, PWD is the password and not the current folder.
    if key.lower() == "pwd" or kind_of(key) is NameKind.PASSWORD:
        return text not in ("true", "false")
    return is_maskable(text) and is_secret_whole(key, text)


def _key_lines(value: str) -> Parts:
    """The lines of a private key, as a program that numbers or filters lines shows them."""
    for line in value.replace("\\n", "\n").split():
        if re.fullmatch(r"[A-Za-z0-9+/=]{16,}", line):
            yield "line", line


def _login_passwords(value: str) -> Parts:
    """The password of `user:password`, or of each in a list of them."""
    logins = re.split(r"[,;\s]\s*(?=[\w.@+-]+:)", value)
    for login in dict.fromkeys([value, *logins]):  # The whole value too, since a password may hold a comma.
        if found := re.fullmatch(_LOGIN, login):
            yield "password", found[1]


def _items(name: str, value: str) -> Parts:
    """The items of a secret that is a list or a mapping.

    An item counts if it looks random. Under a plural name, each item is also judged as a value of its own.
    Under any other, that would mask the words of a passphrase and the ordinary fields of a record.
    """
    is_collection = is_collection_name(name)
    for key, item in _split_items(value):
        if looks_random(key) and is_maskable(key):  # It maps tokens to their users.
            yield "item", key
        is_member = is_collection and not looks_random(key) and not describes_secret(key)
        if is_maskable(item) and (looks_random(item) or (is_member and is_secret_whole(name, item))):
            yield "item", item


def _split_items(value: str) -> Iterator[tuple[str, str]]:
    """The keys and the items of JSON or of a delimited list. An item that has no key gets an empty one."""
    try:
        data = json.loads(value)
    except (ValueError, RecursionError):
        data = None
    if isinstance(data, dict | list):
        yield from _json_strings(data, "")
        return
    for item in re.split(_ITEM_SEPARATOR, value):
        pair = re.fullmatch(_PAIR, item)
        key, text = pair.groups() if pair else ("", item)
        yield key.strip(_AROUND_ITEM), text.strip(_AROUND_ITEM)


def _json_strings(data: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each string in the data, with the nearest key above it."""
    if isinstance(data, str):
        yield key, data
    elif isinstance(data, list):
        for item in data:
            yield from _json_strings(item, key)
    elif isinstance(data, dict):
        for inner_key, item in data.items():
            if not isinstance(item, str):
                yield inner_key, ""  # The key itself may be the secret.
            yield from _json_strings(item, inner_key)
