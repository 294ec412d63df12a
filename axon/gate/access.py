"""Judges the paths, commands and addresses in a call's arguments, for a tool that declares them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from axon.contracts.tool import Tool
from axon.core.errors import ToolError, clip
from axon.policy import network
from axon.policy import process as commands
from axon.policy.files import FilePolicy
from axon.policy.rules import PolicyVerdict

if TYPE_CHECKING:
    from axon.runs.run import Run

PATH_KINDS = ("read", "write", "edit", "list")


def _declared(tool: Tool, args: Mapping[str, Any]) -> Iterator[tuple[str, str, list[Any]]]:
    for name, kind in tool.contract.access.items():
        value = args.get(name)
        if value is not None:
            yield name, kind, list(value) if isinstance(value, list | tuple | set) else [value]


def paths(tool: Tool, args: Mapping[str, Any], file_policy: FilePolicy) -> Iterator[tuple[str, str]]:
    """Each path that the call would touch, and how."""
    for _, kind, values in _declared(tool, args):
        if kind in PATH_KINDS:
            yield from ((kind, _resolve(tool, file_policy, value)) for value in values)


def resolved(tool: Tool, args: dict[str, Any], file_policy: FilePolicy) -> dict[str, Any]:
    """The body gets the very paths that are judged: absolute, with no symlink left in them."""
    for name, kind, values in _declared(tool, args):
        if kind == "write" and tool.id.startswith("builtin.") and str(values[0]).endswith("/"):
            raise ToolError(f"Bad call to {tool.name}: {clip(repr(values[0]), 80)} names a folder. Name a file in it.")
        if kind in PATH_KINDS:
            found = [(type(v) if isinstance(v, PurePath) else str)(_resolve(tool, file_policy, v)) for v in values]
            args = args | {name: type(args[name])(found) if isinstance(args[name], list | tuple | set) else found[0]}
    return args


def _resolve(tool: Tool, file_policy: FilePolicy, value: object) -> str:
    if "\0" in str(value) or len(str(value)) > 4096:
        raise ToolError(f"Bad call to {tool.name}: {clip(repr(value), 80)} is not a path.")
    # A link with a barred name, such as .env, is barred too.
    named = os.path.join(file_policy.resolve(os.path.dirname(str(value))), os.path.basename(str(value)))
    return named if os.path.islink(named) and file_policy.check_denied(named) else file_policy.resolve(value)


def judge_path(file_policy: FilePolicy, kind: str, path: str) -> PolicyVerdict | None:
    checks = {
        "read": [file_policy.check_read],
        "write": [file_policy.check_write],
        "edit": [file_policy.check_read, file_policy.check_write],
        "list": [file_policy.check_list],
    }
    for check in checks[kind]:
        if verdict := check(path):
            return verdict._replace(rule=f"{verdict.rule} ({clip(file_policy.show(path))})")
    return None


def verdicts(tool: Tool, args: Mapping[str, Any], run: "Run") -> Iterator[PolicyVerdict | None]:
    for _, kind, values in _declared(tool, args):
        for value in map(str, values):
            if kind in PATH_KINDS:
                yield judge_path(run.file_policy, kind, value)
            elif kind == "url":
                yield network.judge(run.layers, value)
            else:
                yield commands.judge(run.layers, value if kind == "command" else "python")
