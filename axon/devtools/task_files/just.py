"""Reads the recipes of a justfile."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from axon.devtools.task_files.base import Task, TaskFile, read_lines

# just pastes a value into a shell line, so only what no shell reads as syntax is let through.
SAFE_VALUE = r"^[\w@%+=:,./-]+$(?!\n)"

_IMPORT = r"""^import\??[ \t]+('[^']*'|"[^"]*")"""
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
_PARENTHESES = rf"\((?:{_QUOTED}|[^()'\"`]|\((?:{_QUOTED}|[^()'\"`])*+\))*+\)"
_VALUE = rf"""[xf]?(?:'{{3}}.*?'{{3}}|"{{3}}.*?"{{3}}|{_QUOTED})|[\w-]*+{_PARENTHESES}|[\w-]+"""
# Its groups are the * or + of a variadic parameter, the name, and the default.
_PARAMETER = rf"([*+]?)\$?([A-Za-z_][\w-]*+)(?:\s*=\s*((?>{_VALUE})))?"
_RECIPE = rf"@?(?P<name>[\w-]++)(?P<parameters>(?:\s+{_PARAMETER})*)\s*:(?!=)"
_LONG_STRING_ASSIGNMENT = r"""(?>[^\s#][^#]*?:=).*?(?P<fence>'{3}|"{3}|`{3})"""


def read(path: Path) -> TaskFile:
    lines = _blank_long_strings(read_lines(path, _IMPORT, relative_to_top=False))
    return TaskFile(path, ["just"], list(_recipes(lines)))


def _blank_long_strings(lines: Iterable[str]) -> Iterator[str]:
    """Empties the lines of each assignment of a triple-quoted string, since they may look like recipes."""
    fence = ""
    for line in lines:
        if not fence and (assignment := re.match(_LONG_STRING_ASSIGNMENT, line)):
            fence = assignment["fence"]
        if not fence:
            yield line
            continue
        yield ""
        opening_fences = 1 if re.match(r"\S.*:=", line) else 0
        if line.count(fence) > opening_fences:
            fence = ""


def _recipes(lines: Iterable[str]) -> Iterator[Task]:
    """A recipe's description is the comment or the `[doc]` attribute above it."""
    description = ""
    attributes = ""
    for line in lines:
        if line.startswith("#") and not line.startswith("#!"):
            description = line.strip("# ")
        elif line.startswith("["):
            attributes += line
            if doc := re.search(rf"doc\s*[(:]\s*({_QUOTED})", line):
                description = doc[1][1:-1]
        else:
            recipe = re.match(_RECIPE, line)
            if recipe and _is_callable(attributes):
                parameters = re.findall(_PARAMETER, recipe["parameters"])
                args = {name: _argument(variadic, default) for variadic, name, default in parameters}
                yield Task(recipe["name"], description, args)
            description = ""
            attributes = ""


def _is_callable(attributes: str) -> bool:
    """A recipe is left out if it is private, asks a person, takes options of its own, or is only for Windows."""
    words = set(re.findall(r"\w+", re.sub(_QUOTED, "", attributes)))
    is_windows_only = "windows" in words and words.isdisjoint({"unix", "linux", "macos"})
    return not is_windows_only and words.isdisjoint({"private", "confirm", "long", "short"})


def _argument(variadic: str, default: str) -> dict[str, Any]:
    """Returns the command tool's settings for a parameter. A default that is not a plain word is left to just."""
    settings: dict[str, Any] = {"positional": True}
    if variadic:
        settings["repeated"] = True
        if variadic == "+" and not default:
            settings["required"] = True
    elif word := _plain_word(default):
        settings["default"] = word
    elif default:
        settings["required"] = False
    settings["pattern"] = SAFE_VALUE
    return settings


def _plain_word(expression: str) -> str | None:
    """Returns the text of a string literal, if it is a safe value."""
    literal = re.fullmatch(r"""'[^']*'|"[^"\\]*["]""", expression)
    text = expression[1:-1]
    return text if literal and re.search(SAFE_VALUE, text) else None
