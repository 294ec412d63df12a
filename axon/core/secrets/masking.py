"""Masks secrets in text, data and streams, and puts them back for a replay."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from axon.core.errors import ConfigError
from axon.core.json import map_text, to_json, to_jsonable
from axon.core.secrets.classify import SHORTEST, find_secrets, free_label, is_maskable
from axon.core.secrets.classify import is_secret_name as is_secret_name
from axon.core.settings import SecretRules

S = TypeVar("S", bound=Struct)

_MARK = r"\[secret:([\w.-]+)\]"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")  # Without them, a program may have no network at all.
_OURS = "\uf8f0"  # For a moment, tells a mark that we made from text that only looks like one.
# These fields are Axon's own words and ids, which a secret such as "script" must not change.
_STRUCTURAL = frozenset(
    "kind stop caller effect tool model call_id within parent_run_id approval_id ask_id approvals operation source "  # noqa: SIM905
    "media_type error_type error_code types workdir cwd agents root tick idempotency locks failed_model".split()
)


class Secrets:
    """The secrets of a process. Each has a label, and is masked by the mark `[secret:LABEL]`."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # Of the variables and settings that hold a secret.
        self._rules = SecretRules()
        self._dotenv: Mapping[str, str] = {}
        self._declared: dict[tuple[str, str], None] = {}
        self._values: dict[str, str] = {}  # By label.
        self._labels: dict[str, str] = {}  # By value.
        self._in_json: list[str] = []
        self._starts: re.Pattern[str] | None = None

    @property
    def version(self) -> int:
        """Grows whenever there is more to mask, which outdates any masked text that was kept."""
        return len(self._labels)

    def load(self, rules: SecretRules, environment: Mapping[str, str], dotenv: Mapping[str, str]) -> None:
        """Masks the secrets of an environment, and those of its `.env` that it overrides."""
        self._rules, self._dotenv = rules, dotenv
        self.scan(environment)
        self.scan({name: value for name, value in dotenv.items() if environment.get(name) != value}, ".dotenv")

    def scan(self, variables: Mapping[str, str], suffix: str = "") -> None:
        """Masks whatever is secret in these variables, by the project's rules or else by name and value.

        `suffix` keeps their labels apart from those of the environment.
        """
        parts: list[tuple[str, str]] = []
        for name, value in sorted(variables.items()):  # Every process must give a value the same label.
            for label, secret in self._judge(name, value.strip()).items():
                self.names.add(name)
                if label == name:
                    self._mask(label + suffix, secret)
                else:
                    parts.append((label + suffix, secret))
        for label, secret in parts:  # Last, so that a password which has a variable of its own goes by that name.
            self._mask(label, secret)

    def add(self, name: str, value: str) -> None:
        """Masks a value that is known to be secret, whatever its name."""
        self._declared[name, value] = None
        if is_maskable(value):
            self.names.add(name)
            for label, secret in ({name: value} | find_secrets(name, value)).items():
                self._mask(label, secret)

    def is_private(self, name: str, value: str) -> bool:
        """Whether a variable is kept from other programs. That covers secrets which are too short to mask."""
        if name.upper() in _PROXIES:
            return False
        if _matches(name, self._rules.add) or self.redact(value) != value:
            return True
        return not _matches(name, self._rules.exempt) and (is_secret_name(name) or bool(find_secrets(name, value)))

    def _judge(self, name: str, value: str) -> dict[str, str]:
        if _matches(name, self._rules.add):
            return {name: value} | find_secrets(name, value) if is_maskable(value) else {}
        return {} if _matches(name, self._rules.exempt) else find_secrets(name, value)

    def _mask(self, label: str, secret: str) -> None:
        label = free_label(re.sub(r"[^\w.-]", "_", label, flags=re.ASCII), secret, self._values)
        for suffix, form in _forms(secret).items():
            self._values[label + suffix] = form
            if form not in self._labels:
                self._labels[form] = label + suffix
                self._in_json.append(to_json(form)[1:-1].decode("latin-1"))
                self._starts = None

    def occur_in(self, encoded: bytes) -> bool:
        """Whether this JSON may hold a secret."""
        # Latin-1 only copies the bytes, and a search in `str` starts several times faster than one in `bytes`.
        return bool(self._in_json) and any(map(encoded.decode("latin-1").__contains__, self._in_json))

    def redact(self, text: str, sign: str = "") -> str:
        """The text with a mark in place of each secret."""
        return _replaced(text, self._labels, sign)

    def redact_data(self, data: Any) -> Any:
        """`data` itself if it holds no secret, or else its JSON form with marks."""
        return map_text(to_jsonable(data), self.redact) if self.occur_in(to_json(data)) else data

    def to_json(self, data: object) -> bytes:
        """The JSON of `data`, masked."""
        encoded = to_json(data)
        return to_json(map_text(to_jsonable(data), self.redact)) if self.occur_in(encoded) else encoded

    def redact_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A masked JSON Schema. A secret default is left out, or the caller would send its mark as the argument."""
        masked: dict[str, Any] = self.redact_data(schema)
        if masked is not schema:
            for field in masked.get("properties", {}).values():
                if isinstance(field, dict) and self.marks(to_json(field.get("default")).decode()):
                    del field["default"]
        return masked

    def marks(self, text: str) -> set[str]:
        """The marks in the text that stand for one of these secrets."""
        return {found[0] for found in re.finditer(_MARK, text, re.ASCII) if found[1] in self._values}

    def redact_payload(self, payload: S) -> tuple[S, str]:
        """The payload with marks for its secrets, and which of the marks in its JSON stand for one."""
        signed = to_json(_mapped(payload, lambda text: self.redact(text.replace(f"{_OURS}]", "]"), _OURS))).decode()
        marks = re.findall(rf"\[secret:[\w.-]+({_OURS}?)\]", signed, re.ASCII)
        return _mapped(payload, self.redact), ",".join(str(number) for number, ours in enumerate(marks) if ours)

    def reveal(self, encoded: str, which: str) -> str:
        """Undoes `redact_payload`. A mark that came from outside stays, or it would be a way to ask for the secret."""
        ours, numbers = set(map(int, which.split(","))), iter(range(len(encoded)))

        def value(found: re.Match[str]) -> str:
            return to_json(self._value_of(found[1])).decode()[1:-1] if next(numbers) in ours else found[0]

        return re.sub(_MARK, value, encoded, flags=re.ASCII)

    def _value_of(self, label: str) -> str:
        """What a stored mark stands for, even if its variable no longer counts as a secret."""
        if value := self._values.get(label) or self._of_format_1().get(label):
            return value
        name = label.partition(".")[0]
        if text := os.environ.get(name, "").strip():
            for part, secret in ({name: text} | find_secrets(name, text)).items():
                if label.startswith(part) and (value := _forms(secret).get(label.removeprefix(part))):
                    return value
        raise ConfigError(f"This run used the secret {label}, which is no longer set. Put it back in .env.")

    def maskings(self, text: str) -> Iterator[str]:
        """Each way in which an earlier process may have masked the text, to compare with a digest that it took."""
        yield self.redact(text)
        yield text
        yield _replaced(text, {value: label for label, value in reversed(self._of_format_1().items())})
        unexempted = Secrets()
        unexempted.load(SecretRules(add=self._rules.add), os.environ, self._dotenv)
        yield _replaced(text, self._labels | unexempted._labels)

    def _of_format_1(self) -> dict[str, str]:
        from axon.core.secrets import format1

        return format1.labelled(os.environ, self._dotenv, self._declared)

    def unfinished_from(self, text: str) -> int:
        """Where the end of the text that more text could make into a secret begins. If there is none, its length."""
        if self._starts is None:
            self._starts = _pattern_of_starts(self._labels)
        position = 0
        while found := self._starts.search(text, position):
            rest = text[found.start() :]
            if len(rest) < SHORTEST or any(secret.startswith(rest) and secret != rest for secret in self._labels):
                return found.start()
            position = found.start() + max(map(len, filter(rest.startswith, self._labels)), default=1)
        return len(text)

    def may_start_in(self, text: str) -> bool:
        """Whether the text may hold a secret, or end in the start of one."""
        return self._starts is None or self._starts.search(text) is not None


class Redactor:
    """Masks text that arrives in pieces. Only an end that could be the start of a secret is held back."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.held = ""

    def feed(self, piece: str) -> str:
        """The text that can be passed on now, which may be none."""
        text = self.held + piece
        if not self._secrets.may_start_in(text):
            self.held = ""
            return text
        end = self._secrets.unfinished_from(text)
        self.held = text[end:]
        return self._secrets.redact(text[:end])

    def flush(self) -> str:
        """What was held back, now that the text has ended."""
        text, self.held = self.held, ""
        return self._secrets.redact(text)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _forms(secret: str) -> dict[str, str]:
    """A secret as programs quote it, each form under the suffix for its label."""
    return {
        "": secret,
        ".json": to_json(secret).decode()[1:-1],
        ".ascii": json.dumps(secret)[1:-1],
        ".repr": repr(secret)[1:-1],
        ".url": quote(secret, safe="", errors="replace"),
    }


def _replaced(text: str, labels: Mapping[str, str], sign: str = "") -> str:
    if not (present := list(filter(text.__contains__, labels))):
        return text
    pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    return re.sub(pattern, lambda found: f"[secret:{labels[found[0]]}{sign}]", text)


def _pattern_of_starts(secrets: Mapping[str, str]) -> re.Pattern[str]:
    """Matches the first few characters of any secret, or fewer of them at the end of the text."""
    branches = []
    for start in {secret[:SHORTEST] for secret in secrets}:
        rest = "".join(rf"(?:{re.escape(character)}|\Z)" for character in start[1:])
        branches.append(re.escape(start[0]) + rest)
    return re.compile("|".join(branches) or "(?!)")


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Struct):
        fields = (name for name in value.__struct_fields__ if name not in _STRUCTURAL)
        return replace(value, **{name: _mapped(getattr(value, name), change) for name in fields})
    if isinstance(value, tuple):
        return tuple(_mapped(item, change) for item in value)
    return map_text(value, change)
