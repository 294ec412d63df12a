"""The forms in which a secret may be written, and the search for them in text."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote

from axon.core.json import to_json
from axon.core.secrets.values import SHORTEST


def forms_of(secret: str) -> dict[str, str]:
    """A secret as programs quote it, each form under the suffix for its label."""
    return {
        "": secret,
        ".json": json_escaped(secret),
        ".ascii": json.dumps(secret)[1:-1],
        ".repr": repr(secret)[1:-1],
        ".url": quote(secret, safe="", errors="replace"),
    }


def json_escaped(text: str) -> str:
    """The text as it stands between the quotes of a JSON string."""
    return to_json(text).decode()[1:-1]


class FormIndex:
    """The forms to be masked, with their labels. It is searched for each entry of the log and each delta."""

    def __init__(self, labels: Mapping[str, str] | None = None) -> None:
        self.labels: dict[str, str] = {}  # By form.
        self._in_json: list[str] = []
        self._starts: re.Pattern[str] | None = None
        for form, label in (labels or {}).items():
            self.add(form, label)

    def add(self, form: str, label: str) -> None:
        """Adds a form. One that is known already keeps its first label."""
        if form in self.labels:
            return
        self.labels[form] = label
        self._in_json.append(json_escaped(form).encode().decode("latin-1"))
        self._starts = None

    def occurs_in_json(self, encoded: bytes) -> bool:
        if not self.labels:
            return False
        # Latin-1 only copies the bytes, and a search in `str` starts several times faster than one in `bytes`.
        return any(map(encoded.decode("latin-1").__contains__, self._in_json))

    def redact(self, text: str, flag: str = "") -> str:
        """The text with a mark in place of each form, the longest first. `flag` goes at the end of each label."""
        present = list(filter(text.__contains__, self.labels))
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
        branches = []
        for start in {form[:SHORTEST] for form in self.labels}:
            rest = "".join(rf"(?:{re.escape(character)}|\Z)" for character in start[1:])
            branches.append(re.escape(start[0]) + rest)
        return re.compile("|".join(branches) or "(?!)")
