"""Judges the paths, commands and addresses in a call's arguments, for a tool that declares them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from axon.contracts.tool import Tool
from axon.core.errors import ToolError, clip
from axon.policy.files import FilePolicy
from axon.policy.rules import PolicyVerdict

if TYPE_CHECKING:
    from axon.runs.run import Run

PATH_KINDS = ("read", "write", "edit", "list")
LONGEST_PATH = 4096


def paths(tool: Tool, args: Mapping[str, Any], file_policy: FilePolicy) -> Iterator[tuple[str, str]]:
    """The kind of access and the resolved path, for each path that the call would touch."""
    for _, kind, values in _declared(tool, args):
        if kind in PATH_KINDS:
            for value in values:
                yield kind, _resolve(tool, file_policy, value)


def resolved(tool: Tool, args: dict[str, Any], file_policy: FilePolicy) -> dict[str, Any]:
    """The arguments with their paths absolute and free of symlinks, so that the body gets the very paths judged."""
    for name, kind, values in _declared(tool, args):
        if kind not in PATH_KINDS:
            continue
        if kind == "write" and tool.id.startswith("builtin.") and str(values[0]).endswith("/"):
            raise ToolError(f"Bad call to {tool.name}: {clip(repr(values[0]), 80)} names a folder. Name a file in it.")
        found = [_same_type(value, _resolve(tool, file_policy, value)) for value in values]
        given = args[name]
        args = args | {name: type(given)(found) if isinstance(given, list | tuple | set) else found[0]}
    return args


def verdicts(tool: Tool, args: Mapping[str, Any], run: "Run") -> Iterator[PolicyVerdict | None]:
    """The verdict on each declared value in a call's resolved arguments."""
    from axon.policy import network, process

    for _, kind, values in _declared(tool, args):
        for value in map(str, values):
            if kind in PATH_KINDS:
                yield judge_path(run.file_policy, kind, value)
            elif kind == "url":
                yield network.judge(run.layers, value)
            elif kind == "command":
                yield process.judge(run.layers, value)
            else:  # Python code is judged as the command that runs it.
                yield process.judge(run.layers, "python")


def judge_path(file_policy: FilePolicy, kind: str, path: str) -> PolicyVerdict | None:
    """The reason for refusing that kind of access to a path, which it names, or None to allow it."""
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


def _declared(tool: Tool, args: Mapping[str, Any]) -> Iterator[tuple[str, str, list[Any]]]:
    """The name, the kind of access and the values of each given argument that the tool's `access` names."""
    for name, kind in tool.contract.access.items():
        value = args.get(name)
        if isinstance(value, list | tuple | set):
            yield name, kind, list(value)
        elif value is not None:
            yield name, kind, [value]


def _resolve(tool: Tool, file_policy: FilePolicy, value: object) -> str:
    text = str(value)
    if "\0" in text or len(text) > LONGEST_PATH:
        raise ToolError(f"Bad call to {tool.name}: {clip(repr(value), 80)} is not a path.")
    # A link with a denied name, such as .env, is not followed, so that it is denied too.
    unfollowed = os.path.join(file_policy.resolve(os.path.dirname(text)), os.path.basename(text))
    if os.path.islink(unfollowed) and file_policy.check_denied(unfollowed):
        return unfollowed
    return file_policy.resolve(text)


def _same_type(given: object, path: str) -> PurePath | str:
    return type(given)(path) if isinstance(given, PurePath) else path
