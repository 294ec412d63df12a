"""The commands that change what a project offers: they write its files, or switch a module."""

import builtins
import json
import os
import re
import shlex
import subprocess
from argparse import Namespace
from contextlib import chdir, suppress
from keyword import iskeyword
from pathlib import Path
from typing import get_args

from axon.catalog import agents
from axon.catalog.config import read_settings, require_project, user_folder
from axon.cli.choose_project import choose
from axon.cli.terminal.host import user
from axon.cli.terminal.results import Answer, answer, table
from axon.contracts.tool import Lifecycle, Tool
from axon.core.errors import ConfigError, NotFound
from axon.core.settings import Agent, Settings
from axon.core.terminal import one_line
from axon.devtools import scaffolds, stubs
from axon.devtools.inventory import switch_module
from axon.engines.providers import split_name
from axon.runtime.project import Project

_NAME = r"[^\W\d_]\w{0,99}"
_PATH = r"[^\W_][\w-]{0,99}(/[^\W_][\w-]{0,99}){0,9}"
_NAMES = {
    "tool": (_NAME, "letters, digits and _, as for a function"),
    "module": (_NAME, "letters, digits and _"),
    "script": (_PATH, "letters, digits, - and _, with / between folders"),
    "prompt": (_PATH, "letters, digits, - and _, with / between folders"),
    "route": (r"(?!.{200})(([^\W_][\w-]*|\[(\.{3})?\w+\])(/(?=.)|(?=\.|$)))+(\.[a-z]+)?", "a path like users/[id].get"),
    "agent": (r"(?!default$)\w[\w.-]{0,99}", "letters, digits, - and _, and not 'default'"),
}


def main(options: Namespace) -> int:
    return answer(options, globals()[f"_{options.command}"])


def _looked_at(root: Path | str | None) -> Project:
    project = Project(require_project(root))
    project.validate_on_open = False
    return project


async def prepare(root: Path | str | None) -> list[str]:
    async with _looked_at(root) as project:
        return stubs.prepare(project.root, project.tools)


async def _refresh_types(root: Path) -> None:
    """The files are written by now, and `axon doctor` tells of whatever goes wrong here."""
    if (root / stubs.FILE).exists():
        with suppress(ConfigError):
            await prepare(root)


async def _prepare(options: Namespace) -> Answer:
    written = await prepare(options.project)
    return {"written": written}, [f"Wrote {' and '.join(written)}." if written else "The types are up to date."], 0


async def _new(options: Namespace) -> Answer:
    kind, name = options.kind, re.sub(r"\.(py|md|toml)$", "", options.name)
    pattern, rule = _NAMES[kind]
    if not re.fullmatch(pattern, name) or (kind in ("tool", "module") and iskeyword(name)):
        raise ConfigError(f"{name!r} cannot name {'an' if kind == 'agent' else 'a'} {kind}. Use {rule}.")
    if options.commands and kind != "tool":
        raise ConfigError("--commands goes with `axon new tool`. Drop it.")
    if kind == "agent":
        return _new_agent(options, name)
    root = user_folder("CONFIG") if options.user and kind == "module" else require_project(options.project)
    tool = f"{name}.help" if options.commands else f"{name}.echo" if kind == "module" else name
    files, use = {
        "tool": ({f"src/tools/{name}.py": scaffolds.TOOL}, f"axon call {tool} --text hi --any-lifecycle"),
        "commands": ({f"src/tools/{name}.toml": scaffolds.COMMANDS}, f"axon call {tool} --any-lifecycle"),
        "script": ({f"src/scripts/{name}.py": scaffolds.SCRIPT}, f"axon run -s {name}"),
        "prompt": ({f"src/prompts/{name}.md": scaffolds.PROMPT}, f"axon inspect prompt:{name}"),
        "route": ({f"server/api/{name}.py": scaffolds.ROUTE}, "axon dev"),
        "module": (
            {
                f"modules/{name}/module.toml": scaffolds.MODULE,
                f"modules/{name}/src/tools/main.py": scaffolds.TOOL.replace("{name}", "echo"),
            },
            f"axon call {tool} --text hi --any-lifecycle",
        ),
    }["commands" if options.commands else kind]
    rivals = [f"src/tools/{name}.py", f"src/tools/{name}.toml", f"modules/{name}"] * (kind in ("tool", "module"))
    for taken in filter(os.path.lexists, (root / file for file in (*files, *rivals))):
        raise ConfigError(f"{taken} is there already. Change that, or choose another name.")
    if rivals:
        async with choose(options) if options.user else _looked_at(root) as project:
            if project.tools.is_taken(name) or hasattr(builtins, name):
                raise ConfigError(f"The name {name!r} is taken: see `axon explain {name}`. Choose another.")
    for file, text in files.items():
        _create(root / file, text.replace("{name}", name))
    steps = [f"Try it: {use}"]
    if rivals:
        await _refresh_types(root)
        steps.append(f"When it is ready: axon promote {tool} --to active")
    paths = [str(root / file) for file in files]
    return {"path": paths[0], "files": paths}, [*paths, *steps], 0


def _new_agent(options: Namespace, name: str) -> Answer:
    project = choose(options)
    path = Path(project.launch.agents[0 if options.agents_dir or project.exists else -1], f"{name}.toml")
    if model := options.model or (None if project.exists else "local/small"):
        split_name(model)
    line = f"model = {json.dumps(model, ensure_ascii=False)}" if model else '# model = "PROVIDER/MODEL"'
    if not _create(path, scaffolds.AGENT.format(model=line)):
        raise ConfigError(f"{path} is there already. Change it with: axon edit {name}")
    return {"path": str(path), "files": [str(path)]}, [str(path)], 0


async def _promote(options: Namespace) -> Answer:
    """One step, unless `--to` says where."""
    from axon.devtools.promote import set_lifecycles

    states: tuple[Lifecycle, ...] = get_args(Lifecycle)[:: 1 if options.command == "promote" else -1]
    async with _looked_at(options.project) as project:
        moves = []
        for tool in {tool.id: tool for name in options.tools for tool in _editable(project, name)}.values():
            before = tool.contract.lifecycle
            after = options.to or states[min(states.index(before) + 1, 2)]
            if states.index(after) < states.index(before):
                other = "demote" if options.command == "promote" else "promote"
                raise ConfigError(f"{tool.id} is {before}. For {after}: axon {other} {tool.id} --to {after}")
            moves.append((tool, before, after))
        set_lifecycles({tool: after for tool, before, after in moves if after != before})
    data = [{"tool": tool.id, "from": before, "to": after} for tool, before, after in moves]
    lines = [f"{t.id} is {a} already." if a == b else f"{t.id}: {b} -> {a} ({t.contract.effect})" for t, b, a in moves]
    return data, lines, 0


_demote = _promote


def _editable(project: Project, name: str) -> list[Tool]:
    """A file's or a module's name stands for all its tools."""
    tools = project.tools
    try:
        found = [tools.find(name)]
    except NotFound:
        if not (found := tools.load(name) if name in tools.files else list(tools.select(name))):
            raise
    for tool in found:
        is_installed = tool.module and tools.modules[tool.module].origin == "package"
        if is_installed or tool.id.partition(".")[0] not in tools.files:
            raise ConfigError(f"{tool.id} is not written in your files. To switch it off, deny it in [policy].")
    return found


async def _scout(options: Namespace) -> Answer:
    from axon.devtools import scout

    folder = Path(options.folder).expanduser().resolve() if options.folder else None
    if folder and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Name the one that holds the Makefile, package.json or justfile.")
    with chdir(root := require_project(options.project)):
        found = scout.survey(root, folder, write=options.write)
    if found.written:
        await _refresh_types(root)
    kept = {
        "changed": "Your edits stay: compare them with the task.",
        "gone": "You edited it, so it stays, as a draft.",
    }
    rows = [[c.change, c.tool, kept[c.change] if c.edited else one_line(c.description)] for c in found.changes]
    ending = f"The tools match {', '.join(found.sources)}."
    if found.changes:
        ending = f"Wrote {', '.join(found.written)}." if options.write else "To save that: axon scout --write"
    elif not found.sources:
        ending = f"There is no Makefile, package.json or justfile in {folder or root}. Name a folder: axon scout DIR"
    return found, [*table(rows, cut=True), ending], int(options.check and bool(found.changes))


async def _enable(options: Namespace) -> Answer:
    async with choose(options) as project:
        item = switch_module(project, options.name, options.command == "enable", user())
    return item, [f"The module {item.name} is {options.command}d.", *[str(item.reason)] * (item.state == "broken")], 0


_disable = _enable


async def _edit(options: Namespace) -> Answer:
    project = choose(options)
    is_default = project.exists and options.agent == "default"
    path = project.root / "axon.toml" if is_default else agents.find(options.agent, project.launch.agents)
    if not (editor := os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise ConfigError(f"EDITOR is not set. Set it, or open the file yourself: {path}")
    if code := subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True):
        raise ConfigError(f"The editor {editor!r} ended with status {code}. Check EDITOR.")
    read_settings(path, Settings if is_default else Agent)
    return {"path": str(path)}, [], 0


async def _config(options: Namespace) -> Answer:
    folder = user_folder("CONFIG")
    if options.action == "init":
        _create(folder / "config.toml", scaffolds.SETTINGS, 0o600)
        _create(folder / "skills/sample/SKILL.md", scaffolds.SKILL)
        (folder / "agents").mkdir(exist_ok=True)
    return {"path": str(folder)}, [str(folder)], 0


def _create(path: Path, text: str, mode: int = 0o666) -> bool:
    """False if it is there already."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return True
