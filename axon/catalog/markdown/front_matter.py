"""The YAML at the head of a prompt or a skill.

This uses a python-frontmatter handler directly. `frontmatter.parse` would strip the text, which loses the line numbers.
"""

import re
from contextlib import suppress
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten

LARGEST = 64 << 10
_OPENING_RULE = r"(?:\s*\n)?(?P<indent>[^\S\n]*)---[^\S\n]*\n"
_ANY_KEY = r"""(?m)^[ \t]*[\w"'-]+[ \t]*:(\s|$)"""
_KNOWN_KEY = r"(?m)^[ \t]*(description|vars|name)[ \t]*:"
_COMMENTS = r"(?s)(?:\s*<!--.*?-->)*+"
# A key at the start of a line, and all that comes before the next such key.
_FIELD = r"""(?m)^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?!["']?[\w-]+["']?[ \t]*:|#).*)*)"""


class _Block(NamedTuple):
    """The text between the rules, the line on which it starts, and the offset at which the body starts."""

    text: str = ""
    line: int = 1
    body_start: int = 0


def read_front_matter(path: Path, source: str) -> tuple[dict[str, Any], int]:
    """The header's fields, and the offset at which the body starts."""
    block = _find_block(path, source)
    if not block.text:
        return {}, block.body_start
    from axon.catalog.markdown.yaml_handler import Handler, InvalidYaml

    try:
        fields = Handler().load(block.text)
    except InvalidYaml as error:
        raise ConfigError(
            f"{shorten(path)}:{block.line + error.line}: the front matter is not valid YAML: {error}. "
            'Indent with spaces, give each key once, and put a value that holds ": " or starts with * in quotes.'
        ) from None
    if not isinstance(fields, dict):
        raise ConfigError(
            f"{shorten(path)}:1: the front matter must be lines of `key: value`, with a space after the colon."
        )
    return fields, block.body_start


def read_lenient_front_matter(path: Path, source: str) -> tuple[dict[str, str], int]:
    """The header's fields as text, and where the body starts, for a file that was written for another program.

    Many such headers are not valid YAML. A value that YAML does not read as a scalar is taken as it is written.
    """
    comments = re.match(_COMMENTS, source)
    skipped = comments.end() if comments else 0
    block = _find_block(path, source[skipped:])
    if not block.body_start:
        return {}, 0
    fields = {}
    for field in re.finditer(_FIELD, dedent(block.text)):
        key, written = field.groups()
        fields[key] = _scalars(field[0]).get(key, written.strip())
    return fields | _scalars(block.text), skipped + block.body_start


def _scalars(text: str) -> dict[str, str]:
    """The scalar fields of a YAML mapping, as text. There are none if it is not valid."""
    from axon.catalog.markdown.yaml_handler import Handler, InvalidYaml

    try:
        fields = Handler().load(text)
    except InvalidYaml:
        return {}
    if not isinstance(fields, dict):
        return {}
    scalars = {key: value for key, value in fields.items() if not isinstance(value, list | dict)}
    return {key: "" if value is None else str(value) for key, value in scalars.items()}


def _find_block(path: Path, source: str) -> _Block:
    """The front matter, if there is any. Prose between two rules is part of the body."""
    opening = re.match(_OPENING_RULE, source)
    if not opening:
        return _Block()
    parts = None if opening["indent"] else _split(source)
    if parts is None:
        if re.match(_KNOWN_KEY, source[opening.end() :]):
            raise ConfigError(f"{shorten(path)}:1: the front matter is never closed. End it with a line of ---.")
        return _Block()
    text, body = parts
    body_start = len(source) - len(body)
    if not text.strip():
        return _Block(body_start=body_start)
    if not re.search(_ANY_KEY, text) and not re.search(_KNOWN_KEY, text):
        return _Block()
    if len(text) > LARGEST:
        raise ConfigError(f"{shorten(path)}:1: the front matter is over {LARGEST >> 10} KiB. Move text to the body.")
    return _Block(text, line=opening[0].count("\n") + 1, body_start=body_start)


def _split(source: str) -> tuple[str, str] | None:
    """The text between the first two rules, and the text after them. None if there is no second rule."""
    from axon.catalog.markdown.yaml_handler import Handler

    with suppress(ValueError):
        return Handler().split(source)
    return None
