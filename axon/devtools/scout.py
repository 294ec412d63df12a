"""Proposes command tools for a repository's tasks, and keeps those that were saved in step with it."""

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
from axon.devtools.task_files import Task
from axon.toolbox.commands.tool import CommandFile, python_name

_PROPOSED = ("description", "args")
_HEAD = """\
# Proposed by `axon scout` from {source}, which keeps your edits. Read what a command does, give it
# its true effect, and then: axon promote {name}.NAME --to active
scout = "{family}"
program = {program}
cwd = {cwd}
effect = "write-external"
ignore = []  # The tasks to leave out.
"""


class Change(Struct, frozen=True):
    """One that is `edited` is the author's: it is never replaced or removed."""

    tool: str
    change: Literal["new", "changed", "gone"]
    description: str
    edited: bool = False


class Survey(Struct):
    sources: list[str] = []
    changes: list[Change] = []
    written: list[str] = []


def survey(root: Path, folder: Path | None = None, *, write: bool = False, known_only: bool = False) -> Survey:
    """Without `folder`: those that tool files were made from, and the project root."""
    tools, result, texts = root / "src" / "tools", Survey(), {}
    files = {}
    for path in sorted(tools.glob("[!_.]*.toml")):
        if re.search(r"^scout\b", read_text(path), re.MULTILINE) or path.stem in task_files.FILES:
            saved = read_settings(path, CommandFile)[0]
            if saved.scout or not known_only:
                files[saved.scout or path.stem, (root / (saved.cwd or ".")).resolve()] = path
    fresh = () if known_only else ((family, (folder or root).resolve()) for family in task_files.FILES)
    for family, home in dict.fromkeys([*fresh, *(() if folder else files)]):
        source, known = task_files.find(family, home), files.get((family, home))
        if source:
            result.sources.append(shorten(source.path))
        if known:
            path, text = known, read_text(known)
        elif source:
            path = _free_name(tools, family, home)
            values = {"program": source.program, "cwd": os.path.relpath(home, root)}
            spelled = {key: tomlkit.item(value).as_string() for key, value in values.items()}
            text = _HEAD.format(name=path.stem, family=family, source=source.path.name, **spelled)
        else:
            continue
        document = tomlkit.parse(text)
        if changes := list(_update(path.stem, document, source.tasks if source else [])):
            result.changes += changes
            texts[path] = tomlkit.dumps(document)
    result.written = [shorten(path) for path, text in texts.items() if write and rewrite(path, text)]
    return result


def _free_name(tools: Path, family: str, home: Path) -> Path:
    name = family
    while any(tools.glob(f"{name}.*")):
        name += f"_{python_name(home.name)}"
    return tools / f"{name}.toml"


def _update(family: str, document: Any, found: list[Task]) -> Iterator[Change]:
    """A command's `scouted` holds its task's name, and a digest of what was proposed for it."""
    wanted = {task.name: task for task in found if task.name not in document.get("ignore", ())}
    present = {task.name for task in found}
    for key, table in list(document.get("commands", {}).items()):
        id, run = f"{family}.{python_name(key)}", table.get("run", key)
        name, _, digest = str(table.get("scouted", "")).partition(" ")
        task = wanted.pop(name or "".join((run.split() if isinstance(run, str) else run)[:1]), None)
        if not name or (name in present and (not task or digest == _digest(_proposal(task)))):
            continue
        written = {term: value for term, value in table.unwrap().items() if term in _PROPOSED}
        is_ours = table.keys() <= {*_PROPOSED, "run", "lifecycle", "scouted"} and run in (name, [name])
        is_ours = is_ours and not _has_comment(table)
        edited = digest != _digest(written) or not (task or is_ours) or _has_comment(table.get("args"))
        yield Change(id, "changed" if task else "gone", task.description if task else "", edited)
        if task:
            _fill(table, task, keep=edited)
        elif edited:
            table["lifecycle"] = "draft"
            del table["scouted"]
        else:
            del document["commands"][key]
    taken = set(map(python_name, document.get("commands", ())))
    for task in wanted.values():
        commands = document.setdefault("commands", tomlkit.table(is_super_table=True))
        key = python_name(task.name)
        key = f"run{key}" if key.startswith("_") else key
        while key in taken:
            key += "_"
        taken.add(key)
        table = tomlkit.table()
        table.update({"run": [task.name]} if key != task.name else {})
        commands[key] = _fill(table, task, keep=False)
        yield Change(f"{family}.{key}", "new", task.description)


def _proposal(task: Task) -> dict[str, Any]:
    terms = {"description": task.description, "args": task.args}
    return {term: value for term, value in terms.items() if value}


def _fill(table: Any, task: Task, *, keep: bool) -> Any:
    """One that is new, or whose arguments have changed, is a draft."""
    proposal = _proposal(task)
    before = table.get("args", {})
    for term in () if keep else _PROPOSED:
        if term not in proposal:
            table.pop(term, None)
        elif term != "args":
            table[term] = proposal[term]
    if "scouted" not in table or before != task.args:
        table["lifecycle"] = "draft"
    table["scouted"] = f"{task.name} {_digest(proposal)}"
    if task.args and not keep and before != task.args:
        table["args"] = arguments = tomlkit.table()
        for name, terms in task.args.items():
            (inline := tomlkit.inline_table()).update(terms)
            arguments[name] = inline
    return table


def _has_comment(table: Any) -> bool:
    return table is not None and any(
        line.lstrip().startswith("#") or " # " in line for line in table.as_string().splitlines()
    )


def _digest(proposal: dict[str, Any]) -> str:
    return sha256(canonical(proposal).encode()).hexdigest()[:8]
