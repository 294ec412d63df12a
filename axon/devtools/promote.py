"""Writes a tool's lifecycle into the file that defines it, and changes nothing else there."""

import ast
import inspect
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from axon.catalog.files import read_text
from axon.contracts.tool import Lifecycle, Tool, declared_contract
from axon.core.errors import ConfigError
from axon.devtools.editing import rewrite


def set_lifecycles(wanted: Mapping[Tool, Lifecycle]) -> None:
    """Edits the tools' files. Each is written once, and none is written if any of the tools cannot be changed."""
    edited: dict[str, str] = {}  # The new text of each file.
    commands: dict[str, dict[str, str]] = {}  # For each TOML file, the new lifecycle of each command.
    for tool, lifecycle in wanted.items():
        if "key" in tool.facts:
            commands.setdefault(tool.facts["file"], {})[tool.facts["key"]] = lifecycle
        else:
            file, qualified_name = _locate(tool, lifecycle)
            text = edited.get(file) or read_text(Path(file))
            edited[file] = _edit_python(text, tool, qualified_name, lifecycle)
    for file, lifecycles in commands.items():
        edited[file] = _edit_toml(read_text(Path(file)), lifecycles)
    for file, text in edited.items():
        rewrite(Path(file), text)


def _edit_toml(text: str, lifecycles: dict[str, str]) -> str:
    tables = tomllib.loads(text)["commands"]
    lacking = {key for key, table in tables.items() if key in lifecycles and "lifecycle" not in table}

    # A new key goes just below its table's header. tomlkit would put it below the next table's comment.
    def add_key(header: re.Match[str]) -> str:
        return f'{header[0]}\nlifecycle = ""' if header["key"] in lacking else header[0]

    text = re.sub(r"^\[commands\.(?P<key>[\w-]+)\].*", add_key, text, flags=re.MULTILINE)
    document: Any = tomlkit.parse(text)
    commands = document["commands"]
    for key, lifecycle in lifecycles.items():
        commands[key]["lifecycle"] = lifecycle
    return tomlkit.dumps(document)


def _locate(tool: Tool, lifecycle: str) -> tuple[str, str]:
    """Returns the file and the qualified name of a tool's function, if it is a plain `def` of the author's."""
    function = inspect.unwrap(tool.function)
    code = getattr(function, "__code__", None)
    qualified_name = getattr(function, "__qualname__", "")
    is_local_or_lambda = "<" in qualified_name
    if code is None or is_local_or_lambda or not str(function.__module__).startswith(("src.", "modules.")):
        raise _cannot_edit(tool, lifecycle)
    return code.co_filename, qualified_name


class _Source:
    """Python source that is edited at the positions of its syntax tree, whose columns count bytes."""

    def __init__(self, text: str) -> None:
        self._bytes = text.encode()
        self._lines = self._bytes.split(b"\n")

    def text_before(self, node: Any) -> str:
        """Returns what comes before a node on its line."""
        before: bytes = self._lines[node.lineno - 1][: node.col_offset]
        return before.decode()

    def insert_before(self, node: Any, text: str) -> str:
        start = self._offset(node.lineno, node.col_offset)
        return self._splice(start, start, text)

    def replace(self, node: Any, text: str) -> str:
        start = self._offset(node.lineno, node.col_offset)
        end = self._offset(node.end_lineno, node.end_col_offset)
        return self._splice(start, end, text)

    def _offset(self, line_number: int, column: int) -> int:
        return sum(len(line) + 1 for line in self._lines[: line_number - 1]) + column

    def _splice(self, start: int, end: int, text: str) -> str:
        return (self._bytes[:start] + text.encode() + self._bytes[end:]).decode()


def _edit_python(text: str, tool: Tool, qualified_name: str, lifecycle: str) -> str:
    function = _find_definition(ast.parse(text), qualified_name)
    if function is None:
        raise _cannot_edit(tool, lifecycle)
    source = _Source(text)
    argument = f'lifecycle="{lifecycle}"'

    decorator = next((node for node in function.decorator_list if _callee(node) in ("axon.tool", "tool")), None)
    if decorator is None:
        if declared_contract(tool.function) is not None:  # It was declared in some other way, as through an alias.
            raise _cannot_edit(tool, lifecycle)
        return source.insert_before(function, f"@axon.tool({argument})\n{source.text_before(function)}")

    keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
    if not keywords:
        return source.replace(decorator, f"{_callee(decorator)}({argument})")
    values = {keyword.arg: keyword.value for keyword in keywords}
    if None in values:  # A `**mapping` may hold a lifecycle.
        raise _cannot_edit(tool, lifecycle)
    if "lifecycle" in values:
        return source.replace(values["lifecycle"], f'"{lifecycle}"')
    # It goes first, since the last argument may end in a bracket that the tree does not count.
    before = source.text_before(keywords[0])
    separator = f"\n{before}" if before.isspace() else " "
    return source.insert_before(keywords[0], f"{argument},{separator}")


def _find_definition(module: ast.Module, qualified_name: str) -> Any:
    """Returns the node that defines a function or method, or None unless there is exactly one."""
    node: Any = module
    for name in qualified_name.split("."):
        found = [child for child in node.body if getattr(child, "name", None) == name]
        if len(found) != 1:
            return None
        node = found[0]
    return node


def _callee(decorator: ast.expr) -> str:
    """Returns a decorator as it is written, without its arguments."""
    return ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)


def _cannot_edit(tool: Tool, lifecycle: str) -> ConfigError:
    return ConfigError(
        f"{tool.place}: Axon cannot tell where to write the lifecycle of {tool.id}. "
        f'Give it @axon.tool(lifecycle="{lifecycle}") yourself.'
    )
