"""Writes a tool's lifecycle into its own file."""

import ast
import inspect
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from axon.catalog.files import read_text
from axon.contracts.tool import Lifecycle, Tool
from axon.core.errors import ConfigError
from axon.devtools.editing import rewrite


def set_lifecycles(wanted: Mapping[Tool, Lifecycle]) -> None:
    """Each file is written once, and none is if one of the tools cannot be changed."""
    commands: dict[str, dict[str, str]] = {}
    texts: dict[str, str] = {}
    for tool, lifecycle in wanted.items():
        if "key" in tool.facts:
            commands.setdefault(tool.facts["file"], {})[tool.facts["key"]] = lifecycle
            continue
        function = inspect.unwrap(tool.function)
        code, name = getattr(function, "__code__", None), getattr(function, "__qualname__", "")
        if code is None or "<" in name or not str(function.__module__).startswith(("src.", "modules.")):
            raise _by_hand(tool, lifecycle)
        text = texts.get(code.co_filename) or read_text(Path(code.co_filename))
        texts[code.co_filename] = _in_python(tool, name.split("."), lifecycle, text)
    texts |= {file: _in_toml(states, read_text(Path(file))) for file, states in commands.items()}
    for file, text in texts.items():
        rewrite(Path(file), text)


def _in_toml(states: dict[str, str], text: str) -> str:
    """A new line goes just below the table's header. tomlkit would put it below the next table's comment."""
    unset = {key for key, table in tomllib.loads(text)["commands"].items() if "lifecycle" not in table} & states.keys()
    header = r"^\[commands\.([\w-]+)\].*"
    text = re.sub(header, lambda found: found[0] + '\nlifecycle = ""' * (found[1] in unset), text, flags=re.MULTILINE)
    document: Any = tomlkit.parse(text)
    commands = document["commands"]
    for key, lifecycle in states.items():
        commands[key]["lifecycle"] = lifecycle
    return tomlkit.dumps(document)


def _in_python(tool: Tool, names: list[str], lifecycle: str, text: str) -> str:
    node: Any = ast.parse(text)
    for name in names:
        found = [each for each in node.body if getattr(each, "name", None) == name]
        if len(found) != 1:
            raise _by_hand(tool, lifecycle)
        node = found[0]
    source, keyword = text.encode(), f'lifecycle="{lifecycle}"'  # The tree's columns count bytes.
    lines = source.split(b"\n")

    def at(line: int, column: int) -> int:
        return sum(len(each) + 1 for each in lines[: line - 1]) + column

    def replaced(part: Any, new: str) -> str:
        start, end = at(part.lineno, part.col_offset), at(part.end_lineno, part.end_col_offset)
        return (source[:start] + new.encode() + source[end:]).decode()

    ours = [d for d in node.decorator_list if ast.unparse(getattr(d, "func", d)) in ("axon.tool", "tool")]
    if not ours:
        if hasattr(tool.function, "__axon_contract__"):
            raise _by_hand(tool, lifecycle)
        lines.insert(node.lineno - 1, lines[node.lineno - 1][: node.col_offset] + f"@axon.tool({keyword})".encode())
        return b"\n".join(lines).decode()
    keywords = getattr(ours[0], "keywords", [])
    if any(each.arg is None for each in keywords):
        raise _by_hand(tool, lifecycle)
    for each in keywords:
        if each.arg == "lifecycle":
            return replaced(each.value, f'"{lifecycle}"')
    if keywords:  # Before the first, as the last may end in a bracket that the tree does not count.
        first = keywords[0]
        indent = lines[first.lineno - 1][: first.col_offset]
        gap = f"\n{indent.decode()}" if indent.isspace() else " "
        start = at(first.lineno, first.col_offset)
        return (source[:start] + f"{keyword},{gap}".encode() + source[start:]).decode()
    return replaced(ours[0], f"{ast.unparse(getattr(ours[0], 'func', ours[0]))}({keyword})")


def _by_hand(tool: Tool, lifecycle: str) -> ConfigError:
    return ConfigError(
        f"{tool.place}: Axon cannot tell where to write the lifecycle of {tool.id}. "
        f'Give it @axon.tool(lifecycle="{lifecycle}") yourself.'
    )
