"""Masks secrets in text, data and streams, and puts them back for a replay."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import count
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from axon.core.errors import ConfigError
from axon.core.json import map_text, to_json, to_jsonable
from axon.core.secrets.classify import find_secrets, free_label
from axon.core.secrets.forms import FormIndex, forms_of, json_escaped
from axon.core.secrets.names import is_secret_name as is_secret_name
from axon.core.secrets.values import is_maskable
from axon.core.settings import SecretRules

S = TypeVar("S", bound=Struct)

_MARK = r"\[secret:([\w.-]+)\]"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")  # Without them, a program may have no network at all.
_OURS = "\uf8f0"  # A temporary flag, which tells a mark that we made from text that only looks like one.
# These fields are Axon's own words and ids, which a secret such as "script" must not change.
_STRUCTURAL = frozenset(
    "kind stop caller effect tool model call_id within parent_run_id approval_id ask_id approvals operation source "  # noqa: SIM905
    "media_type error_type error_code types workdir cwd agents root tick idempotency locks failed_model "
    "wait_id event_id batch digest decider role".split()
)


class Secrets:
    """The secrets of a process. Each has a label, and is masked by the mark `[secret:LABEL]`."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # Of the variables and settings that hold a secret.
        self.forms = FormIndex()
        self._rules = SecretRules()
        self._dotenv: Mapping[str, str] = {}
        self._declared: dict[tuple[str, str], None] = {}  # An ordered set of what `add` was given.
        self._values: dict[str, str] = {}  # By label.

    @property
    def version(self) -> int:
        """Grows whenever there is more to mask, which outdates any masked text that was kept."""
        return len(self.forms.labels)

    def load(self, rules: SecretRules, environment: Mapping[str, str], dotenv: Mapping[str, str]) -> None:
        """Masks the secrets of an environment, and those of its `.env` that it overrides."""
        self._rules = rules
        self._dotenv = dotenv
        self.scan(environment)
        overridden = {name: value for name, value in dotenv.items() if environment.get(name) != value}
        self.scan(overridden, ".dotenv")

    def scan(self, variables: Mapping[str, str], suffix: str = "") -> None:
        """Masks whatever is secret in these variables, by the project's rules or else by name and value.

        `suffix` keeps their labels apart from those of the environment.
        """
        parts: list[tuple[str, str]] = []
        for name, value in sorted(variables.items()):  # Every process must give a value the same label.
            for label, secret in self._find(name, value.strip()).items():
                self.names.add(name)
                if label == name:
                    self._register(label + suffix, secret)
                else:
                    parts.append((label + suffix, secret))
        for label, secret in parts:  # Last, so that a password which has a variable of its own goes by that name.
            self._register(label, secret)

    def add(self, name: str, value: str) -> None:
        """Masks a value that is known to be secret, whatever its name."""
        self._declared[name, value] = None
        if is_maskable(value):
            self.names.add(name)
            for label, secret in _whole_and_parts(name, value).items():
                self._register(label, secret)

    def is_private(self, name: str, value: str) -> bool:
        """Whether a variable is kept from other programs. That covers secrets which are too short to mask."""
        if name.upper() in _PROXIES:
            return False
        if _matches(name, self._rules.add) or self.redact(value) != value:
            return True
        if _matches(name, self._rules.exempt):
            return False
        return is_secret_name(name) or bool(find_secrets(name, value))

    def _find(self, name: str, value: str) -> dict[str, str]:
        """The secrets of one variable by label, with the project's rules applied."""
        if _matches(name, self._rules.add):
            return _whole_and_parts(name, value) if is_maskable(value) else {}
        if _matches(name, self._rules.exempt):
            return {}
        return find_secrets(name, value)

    def _register(self, label: str, secret: str) -> None:
        label = re.sub(r"[^\w.-]", "_", label, flags=re.ASCII)
        label = free_label(label, secret, self._values)
        for suffix, form in forms_of(secret).items():
            self._values[label + suffix] = form
            self.forms.add(form, label + suffix)

    def occur_in(self, encoded: bytes) -> bool:
        """Whether this JSON may hold a secret."""
        return self.forms.occurs_in_json(encoded)

    def redact(self, text: str) -> str:
        """The text with a mark in place of each secret."""
        return self.forms.redact(text)

    def redact_data(self, data: Any) -> Any:
        """`data` itself if it holds no secret, or else its JSON form with marks."""
        if not self.occur_in(to_json(data)):
            return data
        return map_text(to_jsonable(data), self.redact)

    def to_json(self, data: object) -> bytes:
        """The JSON of `data`, masked."""
        encoded = to_json(data)
        if not self.occur_in(encoded):
            return encoded
        return to_json(map_text(to_jsonable(data), self.redact))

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
        """The payload with marks for its secrets, and the numbers of the marks in its JSON that stand for one."""

        def redact_and_flag(text: str) -> str:
            unflagged = text.replace(f"{_OURS}]", "]")
            return self.forms.redact(unflagged, _OURS)

        flagged = to_json(_map_payload(payload, redact_and_flag)).decode()
        flags = re.findall(rf"\[secret:[\w.-]+({_OURS}?)\]", flagged, re.ASCII)
        numbers = [str(number) for number, flag in enumerate(flags) if flag]
        return _map_payload(payload, self.redact), ",".join(numbers)

    def reveal(self, encoded: str, which: str) -> str:
        """Undoes `redact_payload`. A mark that came from outside stays, or it would be a way to ask for the secret."""
        ours = set(map(int, which.split(",")))
        numbers = count()

        def reveal_mark(mark: re.Match[str]) -> str:
            if next(numbers) in ours:
                return json_escaped(self._value_of(mark[1]))
            return mark[0]

        return re.sub(_MARK, reveal_mark, encoded, flags=re.ASCII)

    def _value_of(self, label: str) -> str:
        """What a stored mark stands for, even if its variable no longer counts as a secret."""
        value = self._values.get(label) or self._of_format_1().get(label) or _from_environment(label)
        if not value:
            raise ConfigError(f"This run used the secret {label}, which is no longer set. Put it back in .env.")
        return value

    def maskings(self, text: str) -> Iterator[str]:
        """Each way in which an earlier process may have masked the text, to compare with a digest that it took."""
        yield self.redact(text)
        yield text
        format_1_labels = {value: label for label, value in reversed(self._of_format_1().items())}
        yield FormIndex(format_1_labels).redact(text)
        unexempted = Secrets()
        unexempted.load(SecretRules(add=self._rules.add), os.environ, self._dotenv)
        yield FormIndex(self.forms.labels | unexempted.forms.labels).redact(text)

    def _of_format_1(self) -> dict[str, str]:
        from axon.core.secrets import format1

        return format1.labelled(os.environ, self._dotenv, self._declared)


class Redactor:
    """Masks text that arrives in pieces. Only an end that could be the start of a secret is held back."""

    def __init__(self, secrets: Secrets) -> None:
        self._forms = secrets.forms
        self.held = ""

    def feed(self, piece: str) -> str:
        """The text that can be passed on now, which may be none."""
        text = self.held + piece
        if not self._forms.may_start_in(text):
            self.held = ""
            return text
        end = self._forms.unfinished_from(text)
        self.held = text[end:]
        return self._forms.redact(text[:end])

    def passes(self, text: str) -> bool:
        """Whether `feed` would give back just this text, so that it need not be fed."""
        return not self.held and not self._forms.may_start_in(text)

    def flush(self) -> str:
        """What was held back, now that the text has ended."""
        text = self.held
        self.held = ""
        return self._forms.redact(text) if text else ""


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _whole_and_parts(name: str, value: str) -> dict[str, str]:
    """The secrets, by label, of a variable that is known to be secret."""
    return {name: value} | find_secrets(name, value)


def _from_environment(label: str) -> str | None:
    """What the label would stand for, if its variable counted as a secret."""
    name = label.partition(".")[0]
    value = os.environ.get(name, "").strip()
    if not value:
        return None
    for part_label, secret in _whole_and_parts(name, value).items():
        for suffix, form in forms_of(secret).items():
            if part_label + suffix == label:
                return form
    return None


def _map_payload(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a payload with `change` applied to all of its text, but for the structural fields."""
    if isinstance(value, Struct):
        fields = (name for name in value.__struct_fields__ if name not in _STRUCTURAL)
        return replace(value, **{name: _map_payload(getattr(value, name), change) for name in fields})
    if isinstance(value, tuple):
        return tuple(_map_payload(item, change) for item in value)
    return map_text(value, change)
