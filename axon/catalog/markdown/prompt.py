"""One prompt file, split into its front matter and its body."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from axon.catalog.config import locator
from axon.catalog.markdown.front_matter import read_front_matter
from axon.contracts.parse import parse


class Header(Struct, frozen=True):
    """A prompt's front matter. `vars` holds the defaults of its variables."""

    description: str | None = None
    vars: dict[str, Any] | None = None


class Prompt:
    """One version of a prompt's file."""

    def __init__(self, path: Path, source: str) -> None:
        self.path = path
        self.source = source
        fields, body_start = read_front_matter(path, source)
        self.header = parse(fields, Header, locator(path, source[:body_start]))
        self.body = source[body_start:]
        self.first_line = source.count("\n", 0, body_start) + 1  # The line on which the body starts.
        self.is_template = bool(re.search(r"\{[{%#]", self.body))
