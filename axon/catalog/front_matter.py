"""The YAML at the head of a prompt or a skill."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten

LARGEST = 64 << 10
_FENCED = re.compile(r"\s*?^---[^\S\n]*\n(.*?)^---[^\S\n]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^[ \t]*(description|vars|name)[ \t]*:", re.MULTILINE)
_COMMENTS = re.compile(r"(?:\s*<!--.*?-->)*+", re.DOTALL)
# A key at the start of a line, and all that comes before the next such key.
_FIELD = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?!["']?[\w-]+["']?[ \t]*:|#).*)*)""", re.MULTILINE)
# Only what is written back the same is a number or a truth value. YAML would make 750 of 12:30, and False of no.
_SCALARS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "null|~|",
    "int": "0|-?[1-9][0-9]{0,99}",
    "float": r"-?(0|[1-9][0-9]{0,7})\.([0-9]{0,6}[1-9]|0)",
}


class _Header(NamedTuple):
    """The text between the rules, the line on which it starts, and where the body starts."""

    text: str = ""
    line: int = 1
    body_start: int = 0


def front_matter(path: Path, source: str) -> tuple[dict[str, Any], int]:
    """The header, and where the body starts."""
    header = _find_header(path, source)
    if not header.text:
        return {}, header.body_start
    import yaml

    line = header.line
    try:
        data = yaml.load(header.text, _loader())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        line += getattr(getattr(error, "problem_mark", None), "line", 0)
        reason = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise ConfigError(
            f"{shorten(path)}:{line}: the front matter is not valid YAML: {reason}. "
            'Indent with spaces, give each key once, and put a value that holds ": " or starts with * in quotes.'
        ) from None
    if not isinstance(data, dict):
        raise ConfigError(
            f"{shorten(path)}:1: the front matter must be lines of `key: value`, with a space after the colon."
        )
    return data, header.body_start


def lenient_front_matter(path: Path, source: str) -> tuple[dict[str, str], int]:
    """The header's fields as text, and where the body starts, for a file that was written for another program.

    Many such headers are not valid YAML. A value that YAML does not read as a scalar is taken as it is written.
    """
    comments = _COMMENTS.match(source)
    skipped = comments.end() if comments else 0
    header = _find_header(path, source[skipped:])
    if not header.text:
        return {}, header.body_start
    fields = {}
    for field in _FIELD.finditer(dedent(header.text)):
        key, written = field.groups()
        fields[key] = _scalars(field[0]).get(key, written.strip())
    return fields | _scalars(header.text), skipped + header.body_start


def _scalars(text: str) -> dict[str, str]:
    """The scalar fields of a YAML mapping, as text. There are none if it is not valid."""
    import yaml

    with suppress(yaml.YAMLError, ValueError, RecursionError):
        if isinstance(data := yaml.load(text, _loader()), dict):
            scalars = {key: value for key, value in data.items() if not isinstance(value, list | dict)}
            return {key: "" if value is None else str(value) for key, value in scalars.items()}
    return {}


def _find_header(path: Path, source: str) -> _Header:
    """Prose between two rules is body: it is not a YAML mapping."""
    fenced = _FENCED.match(source)
    if not fenced:
        if (opening := re.match(r"\s*---[^\S\n]*\n", source)) and _KEY.match(source, opening.end()):
            raise ConfigError(f"{shorten(path)}:1: the front matter is never closed. End it with a line of ---.")
        return _Header()
    text = fenced[1]
    if not re.search(r"^[ \t]*[\w\"'-]+[ \t]*:(\s|$)", text, re.MULTILINE) and not _KEY.search(text):
        return _Header(body_start=0 if text.strip() else fenced.end())
    if len(text) > LARGEST:
        raise ConfigError(f"{shorten(path)}:1: the front matter is over {LARGEST >> 10} KiB. Move text to the body.")
    return _Header(text, line=source.count("\n", 0, fenced.start(1)) + 1, body_start=fenced.end())


@cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers: Any = {}  # noqa: RUF012

        def compose_node(self, parent: Any, index: Any) -> Any:
            event: Any = self.peek_event()  # type: ignore[no-untyped-call]
            if self.check_event(yaml.AliasEvent):
                # A few lines of those can stand for gigabytes.
                raise yaml.MarkedYAMLError(None, None, "aliases are not read", event.start_mark)
            return super().compose_node(parent, index)

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
                if (name := str(key.value)) in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{name[:80]!r} is there twice", key.start_mark)
                seen.add(name)
            return super().construct_mapping(node, deep)

    Loader.yaml_implicit_resolvers[None] = [
        (f"tag:yaml.org,2002:{kind}", re.compile(f"({pattern})$")) for kind, pattern in _SCALARS.items()
    ]
    return Loader
