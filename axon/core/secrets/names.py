"""What a variable's name says about its value. A name is read as words, so `HOCKEY_TEAM` holds no "key"."""

import re
from enum import Enum, auto
from functools import lru_cache


class NameKind(Enum):
    """How sure a name makes it that the value is a secret."""

    ORDINARY = auto()
    AMBIGUOUS = auto()  # SORT_KEY, TOKEN_GITHUB: secret if the value looks random.
    KEY = auto()  # STRIPE_KEY: secret unless the value is an identifier, a path or a number.
    CREDENTIAL = auto()  # GH_TOKEN: secret unless the value is a path or a number.
    PASSWORD = auto()  # DB_PASSWORD: secret whatever the value is.


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PASSWORD_ENDINGS = ("password", "passwords", "passwd", "passphrase", "passcode", "dbpass", "dbpwd", "sshpass")
_SHORT_FOR_PASSWORD = word_set("pass pwd pw pword psk pin")
_CREDENTIAL_ENDINGS = ("secret", "secrets", "token", "credential", "credentials")
_CREDENTIAL_WORDS = word_set("creds dsn pat jwt bearer authorization")
_AMBIGUOUS_WORDS = (
    word_set("keys tokens auth salt pepper cookie sig signature") | _SHORT_FOR_PASSWORD | _CREDENTIAL_WORDS
)
_AMBIGUOUS_ENDINGS = (*_PASSWORD_ENDINGS, *_CREDENTIAL_ENDINGS, "key")
_PLURAL_ENDINGS = ("keys", "tokens", "secrets", "passwords")
_LOGIN_WORDS = word_set("auth credential credentials creds")
# As the word before TOKENS, these tell secrets from the tokens that a model counts.
_SECRET_TOKENS = word_set("api access auth bearer refresh user admin bot client service")
# As the word before KEY, these tell a secret key from one that only identifies data.
_SECRET_KEYS = word_set(
    "api secret private priv access account auth signing encryption master admin license licence app client service"
)
_DATA_KEYS = word_set(
    "sort order group partition primary foreign unique hash range shard row index id cache lookup routing object s3 "
    "project issue space idempotency lock state config field hot"
)
_PUBLIC = word_set("public pub publishable")
_MODEL_TOKENS = word_set("bos eos pad unk sep cls mask stop")
# As the last word, these say that the variable is about a secret, and does not hold one.
_ABOUT = word_set(
    "file files path dir directory folder sock socket url uri endpoint host port name user username email id arn "
    "type kind method mode role provider backend store engine manager command cmd helper header field prefix format "
    "algorithm hasher policy pattern regex prompt length len size min max limit count ttl timeout expiry expires "
    "expiration lifetime age seconds minutes hours days enabled disabled required version region scope issuer audience "
    "subject title heading label description template placeholder"
)
# After PASSWORD, these say that the variable belongs to a feature that deals with passwords.
_PASSWORD_TOPICS = word_set(
    "reset change changed forgot forgotten recovery expired expiry policy rule rules requirements strength complexity "
    "validation validators history hashers hashing help error message msg mail email page form button link redirect"
)
# As the last word, these only say which of several it is.
_VARIANTS = word_set(
    "prod production live dev development test staging local old new previous base64 b64 hex json value"
)


def is_secret_name(name: str) -> bool:
    """Whether the name alone is that of a secret."""
    return kind_of(name) not in (NameKind.ORDINARY, NameKind.AMBIGUOUS)


def is_collection_name(name: str) -> bool:
    """Whether the name is that of several secrets, as `API_KEYS` is."""
    return _last(_words(name)).endswith(_PLURAL_ENDINGS)


def is_login_name(name: str) -> bool:
    """Whether the name is that of a user and a password together, as `BASIC_AUTH` is."""
    return _last(_words(name)) in _LOGIN_WORDS and kind_of(name) is not NameKind.ORDINARY


def describes_secret(name: str) -> bool:
    """Whether the name is that of a fact about a secret, such as its user, its file or its lifetime."""
    words = _words(name)
    return bool(words) and words[-1] in _ABOUT


@lru_cache(256)
def kind_of(name: str) -> NameKind:
    words = _words(name)
    if not words or name == "PWD" or words[-1] in _ABOUT:
        return NameKind.ORDINARY
    if _names_password(words):
        return NameKind.PASSWORD
    if _names_public_value(words):
        return NameKind.ORDINARY
    if _names_credential(words):
        return NameKind.CREDENTIAL
    if _last(words) == "key":
        return NameKind.AMBIGUOUS if _before_last(words) in _DATA_KEYS else NameKind.KEY
    if "secret" in words or _last(words) == "auth" or _names_secret_tokens(words):
        return NameKind.KEY
    if any(word in _AMBIGUOUS_WORDS or word.endswith(_AMBIGUOUS_ENDINGS) for word in words):
        return NameKind.AMBIGUOUS
    return NameKind.ORDINARY


def _words(name: str) -> list[str]:
    """The name's words in lower case, without those at the end that only tell variants apart."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    words: list[str] = re.findall(r"[a-z][a-z0-9]*", snake_case)
    while len(words) > 1 and words[-1] in _VARIANTS:
        words.pop()
    return words


def _unnumbered(word: str) -> str:
    return word.rstrip("0123456789")


def _last(words: list[str]) -> str:
    return _unnumbered(words[-1]) if words else ""


def _before_last(words: list[str]) -> str:
    return words[-2] if len(words) > 1 else ""


def _names_password(words: list[str]) -> bool:
    """Whether the name is a password's own, as `DB_PASSWORD_REPLICA` is and `PASSWORD_RESET_TEXT` is not."""
    if _last(words) in _SHORT_FOR_PASSWORD:
        return True
    for word in reversed(words):
        if _unnumbered(word).endswith(_PASSWORD_ENDINGS):
            return True
        if word in _PASSWORD_TOPICS:
            return False
    return False


def _names_public_value(words: list[str]) -> bool:
    if "secret" not in words and not _PUBLIC.isdisjoint(words):
        return True
    return _last(words) == "token" and _before_last(words) in _MODEL_TOKENS


def _names_credential(words: list[str]) -> bool:
    last = _last(words)
    if last.endswith(_CREDENTIAL_ENDINGS) or last in _CREDENTIAL_WORDS or "apikey" in last:
        return True
    words_before_key = re.findall(r"([a-z]+?)_?keys?(?![a-z])", "_".join(words))
    return not _SECRET_KEYS.isdisjoint(words_before_key)


def _names_secret_tokens(words: list[str]) -> bool:
    return _last(words) == "tokens" and _before_last(words) in _SECRET_TOKENS and "max" not in words
