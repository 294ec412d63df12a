"""Proposes command tools for a repository's tasks, and keeps the saved ones in step with those tasks.

Each saved command has a `scouted` key, which holds its task's name and a digest of what was proposed for it. The
digest shows both whether the task has changed since, and whether the author has edited the command.
"""

import os
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import tomlkit
from msgspec import Struct

from axon.catalog.config import read_settings
from axon.catalog.files import read_text
from axon.core.json import canonical
from axon.core.tracebacks import shorten
from axon.devtools import task_files
from axon.devtools.editing import rewrite
from axon.devtools.task_files import Task, TaskFile
from axon.toolbox.commands.tool import CommandFile, python_name

_PROPOSED_KEYS = ("description", "args")
_SCOUTS_KEYS = {*_PROPOSED_KEYS, "run", "lifecycle", "scouted"}
_HEADER = """\
# Proposed by `axon scout` from {source}, which keeps your edits. Read what a command does, give it
# its true effect, and then: axon promote {name}.NAME --to active
scout = "{family}"
program = {program}
cwd = {cwd}
effect = "write-external"
ignore = []  # The tasks to leave out.
"""

_Origin = tuple[str, Path]  # Where tasks come from: a family (make, npm or just) and a folder.


class Change(Struct, frozen=True):
    """A difference between a task and its saved tool. A tool that the author `edited` is never replaced or removed."""

    tool: str
    change: Literal["new", "changed", "gone"]
    description: str
    edited: bool = False


class Survey(Struct):
    """The task files that were read, how the saved tools differ from them, and the tool files that were written."""

    sources: list[str] = []
    changes: list[Change] = []
    written: list[str] = []


def survey(root: Path, folder: Path | None = None, *, write: bool = False, known_only: bool = False) -> Survey:
    """Compares the saved tools with the repository's tasks.

    Args:
        folder: Where to look. By default: the project's root, and each folder that tools were saved from.
        write: Whether to save the changes.
        known_only: Whether to skip the task files that no tools were saved from.
    """
    saved = _saved_files(root, known_only=known_only)
    origins = [] if known_only else [(family, (folder or root).resolve()) for family in task_files.FILES]
    if not folder:
        origins += saved

    result = Survey()
    edited: dict[Path, str] = {}
    for family, home in dict.fromkeys(origins):
        source = task_files.find(family, home)
        if source:
            result.sources.append(shorten(source.path))
        if path := saved.get((family, home)):
            document = tomlkit.parse(read_text(path))
        elif source:
            path = _free_path(root, family, home)
            document = tomlkit.parse(_header(path, family, source, os.path.relpath(home, root)))
        else:
            continue
        if changes := list(_update(path.stem, document, source.tasks if source else [])):
            result.changes += changes
            edited[path] = tomlkit.dumps(document)
    if write:
        result.written = [shorten(path) for path, text in edited.items() if rewrite(path, text)]
    return result


def _saved_files(root: Path, *, known_only: bool) -> dict[_Origin, Path]:
    """Returns the tool files that were saved from tasks, and those that the author named after a family."""
    files = {}
    for path in sorted((root / "src/tools").glob("[!_.]*.toml")):
        if re.search(r"^scout\b", read_text(path), re.MULTILINE) or path.stem in task_files.FILES:
            settings = read_settings(path, CommandFile)[0]
            if settings.scout or not known_only:
                home = (root / (settings.cwd or ".")).resolve()
                files[settings.scout or path.stem, home] = path
    return files


def _free_path(root: Path, family: str, home: Path) -> Path:
    tools = root / "src/tools"
    name = family
    while any(tools.glob(f"{name}.*")):
        name += f"_{python_name(home.name)}"
    return tools / f"{name}.toml"


def _header(path: Path, family: str, source: TaskFile, cwd: str) -> str:
    return _HEADER.format(
        name=path.stem,
        family=family,
        source=source.path.name,
        program=tomlkit.item(source.program).as_string(),
        cwd=tomlkit.item(cwd).as_string(),
    )


def _update(file_name: str, document: Any, tasks: list[Task]) -> Iterator[Change]:
    """Brings the commands of a tool file in step with the tasks, and yields each change."""
    existing = {task.name for task in tasks}
    unclaimed = {task.name: task for task in tasks if task.name not in document.get("ignore", ())}
    for key, table in list(document.get("commands", {}).items()):
        tool_id = f"{file_name}.{python_name(key)}"
        name, _, digest = str(table.get("scouted", "")).partition(" ")
        task = unclaimed.pop(name or _first_word(table.get("run", key)), None)
        if not name:  # The author wrote this command, so its task needs no other.
            continue
        if name not in existing:
            yield Change(tool_id, "gone", "", edited=_retire(document, key, table, name, digest))
        elif task and digest != _digest(_proposal(task)):
            edited = _proposal_was_edited(table, digest)
            _fill(table, task, keep_edits=edited)
            yield Change(tool_id, "changed", task.description, edited=edited)
    yield from _add_commands(file_name, document, list(unclaimed.values()))


def _first_word(run: str | list[str]) -> str:
    words = run.split() if isinstance(run, str) else run
    return str(words[0]) if words else ""


def _retire(document: Any, key: str, table: Any, task_name: str, digest: str) -> bool:
    """Removes a command whose task is gone. If the author edited it, it becomes a draft instead, and this is True."""
    runs_only_its_task = table.get("run", key) in (task_name, [task_name])
    has_additions = not table.keys() <= _SCOUTS_KEYS or not runs_only_its_task or _has_comment(table)
    if has_additions or _proposal_was_edited(table, digest):
        table["lifecycle"] = "draft"
        del table["scouted"]
        return True
    del document["commands"][key]
    return False


def _proposal_was_edited(table: Any, digest: str) -> bool:
    saved = {key: value for key, value in table.unwrap().items() if key in _PROPOSED_KEYS}
    return digest != _digest(saved) or _has_comment(table.get("args"))


def _add_commands(file_name: str, document: Any, tasks: list[Task]) -> Iterator[Change]:
    taken = {python_name(key) for key in document.get("commands", ())}
    for task in tasks:
        key = python_name(task.name)
        if key.startswith("_"):  # Such a name would be private.
            key = f"run{key}"
        while key in taken:
            key += "_"
        taken.add(key)

        table = tomlkit.table()
        if key != task.name:
            table["run"] = [task.name]
        _fill(table, task, keep_edits=False)
        document.setdefault("commands", tomlkit.table(is_super_table=True))[key] = table
        yield Change(f"{file_name}.{key}", "new", task.description)


def _fill(table: Any, task: Task, *, keep_edits: bool) -> None:
    """Writes a task into its command's table. A command that is new, or whose arguments changed, becomes a draft."""
    args_changed = table.get("args", {}) != task.args
    if not keep_edits:
        if task.description:
            table["description"] = task.description
        else:
            table.pop("description", None)
        if not task.args:
            table.pop("args", None)
    if "scouted" not in table or args_changed:
        table["lifecycle"] = "draft"
    table["scouted"] = f"{task.name} {_digest(_proposal(task))}"
    if task.args and args_changed and not keep_edits:
        _write_arguments(table, task)


def _write_arguments(table: Any, task: Task) -> None:
    arguments = tomlkit.table()
    table["args"] = arguments
    for name, settings in task.args.items():
        inline = tomlkit.inline_table()
        inline.update(settings)
        arguments[name] = inline


def _proposal(task: Task) -> dict[str, Any]:
    proposal = {"description": task.description, "args": task.args}
    return {key: value for key, value in proposal.items() if value}


def _digest(proposal: dict[str, Any]) -> str:
    return sha256(canonical(proposal).encode()).hexdigest()[:8]


def _has_comment(table: Any) -> bool:
    if table is None:
        return False
    return any(line.lstrip().startswith("#") or " # " in line for line in table.as_string().splitlines())
