"""The commands that maintain a project: `prepare`, `scout`, `enable`, `disable`, `edit` and `config`."""

import os
import shlex
import subprocess
from argparse import Namespace
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

from axon.catalog import agents
from axon.catalog.config import read_settings, require_project, user_folder
from axon.cli.choose_project import choose_project
from axon.cli.commands.authoring.project_files import refresh_stubs, write_stubs
from axon.cli.terminal.host import user_name
from axon.cli.terminal.results import Result, run_and_print, table
from axon.core.errors import ConfigError
from axon.core.settings import Agent, Settings
from axon.core.terminal import one_line
from axon.devtools import scaffolds
from axon.devtools.editing import create_file
from axon.devtools.inventory import switch_module

if TYPE_CHECKING:
    from axon.devtools.scout import Change

_EDITS_KEPT = {
    "changed": "Your edits stay: compare them with the task.",
    "gone": "You edited it, so it stays, as a draft.",
}


def main(options: Namespace) -> int:
    return run_and_print(options, _COMMANDS[options.command])


async def _prepare(options: Namespace) -> Result:
    written = await write_stubs(options.project)
    line = f"Wrote {' and '.join(written)}." if written else "The types are up to date."
    return Result({"written": written}, [line])


async def _scout(options: Namespace) -> Result:
    from axon.devtools import scout

    folder = Path(options.folder).expanduser().resolve() if options.folder else None
    if folder and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Name the one that holds the Makefile, package.json or justfile.")
    root = require_project(options.project)
    with chdir(root):
        survey = scout.survey(root, folder, write=options.write)
    if survey.written:
        await refresh_stubs(root)

    if survey.changes:
        ending = f"Wrote {', '.join(survey.written)}." if options.write else "To save that: axon scout --write"
    elif survey.sources:
        ending = f"The tools match {', '.join(survey.sources)}."
    else:
        ending = f"There is no Makefile, package.json or justfile in {folder or root}. Name a folder: axon scout DIR"
    lines = table([_change_row(change) for change in survey.changes], truncate=True)
    return Result(survey, [*lines, ending], exit_code=1 if options.check and survey.changes else 0)


def _change_row(change: "Change") -> list[str]:
    note = _EDITS_KEPT[change.change] if change.edited else one_line(change.description)
    return [change.change, change.tool, note]


async def _switch_module(options: Namespace) -> Result:
    enable = options.command == "enable"
    async with choose_project(options) as project:
        item = switch_module(project, options.name, enable, user_name())
    lines = [f"The module {item.name} is {'enabled' if enable else 'disabled'}."]
    if item.state == "broken":
        lines.append(str(item.reason))
    return Result(item, lines)


async def _edit(options: Namespace) -> Result:
    project = choose_project(options)
    is_default = project.exists and options.agent == "default"
    path = project.root / "axon.toml" if is_default else agents.find(options.agent, project.launch.agents)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor:
        raise ConfigError(f"EDITOR is not set. Set it, or open the file yourself: {path}")
    status = subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True)
    if status:
        raise ConfigError(f"The editor {editor!r} ended with status {status}. Check EDITOR.")
    read_settings(path, Settings if is_default else Agent)  # This raises if the edit broke the file.
    return Result({"path": str(path)}, [])


async def _config(options: Namespace) -> Result:
    folder = user_folder("CONFIG")
    if options.action == "init":
        create_file(folder / "config.toml", scaffolds.SETTINGS, mode=0o600)
        create_file(folder / "skills/sample/SKILL.md", scaffolds.SKILL)
        (folder / "agents").mkdir(exist_ok=True)
    return Result({"path": str(folder)}, [str(folder)])


_COMMANDS = {
    "prepare": _prepare,
    "scout": _scout,
    "enable": _switch_module,
    "disable": _switch_module,
    "edit": _edit,
    "config": _config,
}
