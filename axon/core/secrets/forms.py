"""The forms in which a secret may be written, and the search for them in text."""

import json
import math
import re
from binascii import b2a_base64
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

from axon.core.json import to_json
from axon.core.secrets.values import SHORTEST

# Base64 writes three bytes at a time, so a secret has one form for each place in a group at which it may start.
_BASE64_OFFSETS = (0, 1, 2)
_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_ALPHABET_TO_X = bytes.maketrans(_BASE64_ALPHABET, b"x" * 64)
_LONG_RUN = b"x" * 19  # The shortest Base64 form of a secret of 16 characters is longer than this.


def forms_of(secret: str) -> dict[str, str]:
    """A secret as programs write it, each form under the suffix for its label. For most secrets, many are equal."""
    data = secret.encode(errors="replace")
    as_json = json_escaped(secret)
    as_ascii_json = json.dumps(secret)[1:-1]
    forms = {
        "": secret,
        ".json": as_json,
        ".ascii": as_ascii_json,
        ".repr": repr(secret)[1:-1],
        ".url": quote(data, safe=""),
        ".url-path": quote(data),
        ".url-js": quote(data, safe="!*'()"),  # JavaScript's encodeURIComponent.
        ".form": quote_plus(data),
        ".json-slash": as_json.replace("/", r"\/"),
        ".ascii-slash": as_ascii_json.replace("/", r"\/"),
        ".bytes": repr(data)[2:-1],
        ".latin1": data.decode("latin-1"),  # The bytes in a stored exception are kept so.
    }
    for offset in _BASE64_OFFSETS:
        forms[f".base64-{offset}"] = _base64_inside(data, offset)
    return forms


def _base64_inside(data: bytes, offset: int) -> str:
    """The characters of Base64 that `data` alone decides, when it comes `offset` bytes into a group of three."""
    encoded = b2a_base64(bytes(offset) + data, newline=False).decode()
    first_bit = 8 * offset
    end_bit = first_bit + 8 * len(data)
    return encoded[math.ceil(first_bit / 6) : end_bit // 6]  # Each character stands for six bits.


def json_escaped(text: str) -> str:
    """The text as it stands between the quotes of a JSON string."""
    return to_json(text).decode()[1:-1]


class _Search:
    """Finds which of some strings occur in a text.

    Each string costs one pass over the text. But most of ours, keys and Base64 among them, have a long run of letters
    and digits, which prose seldom has. Those are only looked for in the stretch of the text that has such runs.
    """

    def __init__(self) -> None:
        self._with_run: list[str] = []
        self._without_run: list[str] = []
        self._longest = 0

    def add(self, string: str) -> None:
        if _LONG_RUN in _runs_of(string):
            self._with_run.append(string)
            self._longest = max(self._longest, len(string))
        else:
            self._without_run.append(string)

    def find_in(self, text: str) -> list[str]:
        found = list(filter(text.__contains__, self._without_run))
        if not self._with_run:
            return found
        runs = _runs_of(text)
        first = runs.find(_LONG_RUN)
        if first >= 0:
            start = max(first - self._longest, 0)
            end = runs.rfind(_LONG_RUN) + self._longest
            found += filter(text[start:end].__contains__, self._with_run)
        return found


def _runs_of(text: str) -> bytes:
    """One byte for each character, which is an x for those of Base64's alphabet."""
    return text.encode("latin-1", "replace").translate(_ALPHABET_TO_X)


class FormIndex:
    """The forms to be masked, with their labels. It is searched for each entry of the log and each delta."""

    def __init__(self, labels: Mapping[str, str] | None = None) -> None:
        self.labels: dict[str, str] = {}  # By form.
        self._in_text = _Search()
        self._in_json = _Search()
        self._starts: re.Pattern[str] | None = None
        for form, label in (labels or {}).items():
            self.add(form, label)

    def add(self, form: str, label: str) -> None:
        """Adds a form. One that is known already keeps its first label."""
        if form in self.labels:
            return
        self.labels[form] = label
        self._in_text.add(form)
        self._in_json.add(json_escaped(form).encode().decode("latin-1"))
        self._starts = None

    def occurs_in_json(self, encoded: bytes) -> bool:
        if not self.labels:
            return False
        # Latin-1 only copies the bytes, and a search in `str` starts several times faster than one in `bytes`.
        return bool(self._in_json.find_in(encoded.decode("latin-1")))

    def redact(self, text: str, flag: str = "") -> str:
        """The text with a mark in place of each form, the longest first. `flag` goes at the end of each label."""
        present = self._in_text.find_in(text)
        if not present:
            return text
        pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
        return re.sub(pattern, lambda found: f"[secret:{self.labels[found[0]]}{flag}]", text)

    def may_start_in(self, text: str) -> bool:
        """Whether the text may hold a form, or end in the start of one."""
        return self._starts is None or self._starts.search(text) is not None

    def unfinished_from(self, text: str) -> int:
        """Where the end of the text that more text could make into a form begins. If there is none, its length."""
        if self._starts is None:
            self._starts = self._compile_starts()
        position = 0
        while found := self._starts.search(text, position):
            rest = text[found.start() :]
            if len(rest) < SHORTEST or any(form.startswith(rest) and form != rest for form in self.labels):
                return found.start()
            whole_forms = filter(rest.startswith, self.labels)
            position = found.start() + max(map(len, whole_forms), default=1)
        return len(text)

    def _compile_starts(self) -> re.Pattern[str]:
        """A pattern for the first few characters of any form, or fewer of them at the end of the text."""
        rests: dict[str, list[str]] = {}  # By first character, so that the search tries each such character once.
        for start in {form[:SHORTEST] for form in self.labels}:
            rest = "".join(rf"(?:{re.escape(character)}|\Z)" for character in start[1:])
            rests.setdefault(start[0], []).append(rest)
        branches = [f"{re.escape(first)}(?:{'|'.join(options)})" for first, options in rests.items()]
        return re.compile("|".join(branches) or "(?!)")
