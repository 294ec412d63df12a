"""`axon new`: writes a tool, script, prompt, route, agent, module, resource, hook or eval to start from."""

import builtins
import json
import os
import re
from argparse import Namespace
from keyword import iskeyword
from pathlib import Path
from typing import NamedTuple

from axon.catalog.config import require_project, user_folder
from axon.cli.choose_project import choose_project
from axon.cli.commands.authoring.project_files import refresh_stubs, unvalidated_project
from axon.cli.terminal.results import Result, run_and_print
from axon.core.errors import ConfigError
from axon.devtools import scaffolds
from axon.devtools.editing import add_function, create_file
from axon.engines.providers import split_name

_IDENTIFIER = r"[^\W\d_]\w{0,99}"
_PATH = r"[^\W_][\w-]{0,99}(/[^\W_][\w-]{0,99}){0,9}"
_ROUTE = r"(?!.{200})(([^\W_][\w-]*|\[(\.{3})?\w+\])(/(?=.)|(?=\.|$)))+(\.[a-z]+)?"
# For each kind: the pattern of its names, and that pattern in words.
_NAME_RULES = {
    "tool": (_IDENTIFIER, "letters, digits and _, as for a function"),
    "resource": (_IDENTIFIER, "letters, digits and _, as for a function"),
    "hook": ("|".join(scaffolds.HOOKS), f"one of {', '.join(scaffolds.HOOKS)}"),
    "module": (_IDENTIFIER, "letters, digits and _"),
    "script": (_PATH, "letters, digits, - and _, with / between folders"),
    "prompt": (_PATH, "letters, digits, - and _, with / between folders"),
    "eval": (_PATH, "letters, digits, - and _, with / between folders"),
    "route": (_ROUTE, "a path like users/[id].get"),
    "agent": (r"(?!default$)\w[\w.-]{0,99}", "letters, digits, - and _, and not 'default'"),
}


class _Scaffold(NamedTuple):
    """The files to write, the command that tries them, and the tool among them, if any. `{name}` is filled in."""

    files: dict[str, str]
    try_it: str
    tool: str | None = None


_SCAFFOLDS = {
    "tool": _Scaffold(
        {"src/tools/{name}.py": scaffolds.TOOL}, "axon call {name} --text hi --any-lifecycle", tool="{name}"
    ),
    "commands": _Scaffold(
        {"src/tools/{name}.toml": scaffolds.COMMANDS}, "axon call {name}.help --any-lifecycle", tool="{name}.help"
    ),
    "script": _Scaffold({"src/scripts/{name}.py": scaffolds.SCRIPT}, "axon run -s {name}"),
    "prompt": _Scaffold({"src/prompts/{name}.md": scaffolds.PROMPT}, "axon inspect prompt:{name}"),
    "route": _Scaffold({"server/api/{name}.py": scaffolds.ROUTE}, "axon dev"),
    "eval": _Scaffold(
        {"evals/{name}.py": scaffolds.EVAL, "evals/{name}.jsonl": scaffolds.EVAL_CASES}, "axon eval {name}"
    ),
    "module": _Scaffold(
        {
            "modules/{name}/module.toml": scaffolds.MODULE,
            "modules/{name}/src/tools/main.py": scaffolds.TOOL.replace("{name}", "echo"),
        },
        "axon call {name}.echo --text hi --any-lifecycle",
        tool="{name}.echo",
    ),
}
# Tool files and modules share one set of names.
_TOOL_PATHS = ("src/tools/{name}.py", "src/tools/{name}.toml", "modules/{name}")


def main(options: Namespace) -> int:
    return run_and_print(options, _new)


async def _new(options: Namespace) -> Result:
    name = re.sub(r"\.(py|md|toml)$", "", options.name)
    _check_name(options.kind, name)
    if options.commands and options.kind != "tool":
        raise ConfigError("--commands goes with `axon new tool`. Drop it.")
    if options.kind == "agent":
        return _new_agent(options, name)
    if options.kind == "resource":
        source = scaffolds.RESOURCE.replace("{name}", name)
        return await _new_function(options, name, "src/resources.py", source, f"Use it: await axon.resources.{name}")
    if options.kind == "hook":
        return await _new_function(options, name, "src/hooks.py", scaffolds.HOOKS[name], "It applies to every turn.")

    is_users = options.user and options.kind == "module"
    root = user_folder("CONFIG") if is_users else require_project(options.project)
    scaffold = _SCAFFOLDS["commands" if options.commands else options.kind]
    files = {root / file.format(name=name): text for file, text in scaffold.files.items()}
    _check_absent(list(files))
    if scaffold.tool:
        await _check_tool_name_is_free(options, root, name)
    for path, text in files.items():
        create_file(path, text.replace("{name}", name).replace("{stem}", path.stem))

    paths = [str(path) for path in files]
    lines = [*paths, f"Try it: {scaffold.try_it.format(name=name)}"]
    if scaffold.tool:
        await refresh_stubs(root)
        lines.append(f"When it is ready: axon promote {scaffold.tool.format(name=name)} --to active")
    return Result({"path": paths[0], "files": paths}, lines)


def _check_name(kind: str, name: str) -> None:
    pattern, rule = _NAME_RULES[kind]
    if not re.fullmatch(pattern, name) or (pattern == _IDENTIFIER and iskeyword(name)):
        article = "an" if kind in ("agent", "eval") else "a"
        raise ConfigError(f"{name!r} cannot name {article} {kind}. Use {rule}.")


def _check_absent(paths: list[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise ConfigError(f"{path} is there already. Change that, or choose another name.")


async def _check_tool_name_is_free(options: Namespace, root: Path, name: str) -> None:
    _check_absent([root / path.format(name=name) for path in _TOOL_PATHS])
    project = choose_project(options) if options.user else unvalidated_project(root)
    async with project:
        if project.tools.is_taken(name) or hasattr(builtins, name):
            raise ConfigError(f"The name {name!r} is taken: see `axon explain {name}`. Choose another.")


async def _new_function(options: Namespace, name: str, file: str, source: str, hint: str) -> Result:
    if name == "axon" or hasattr(builtins, name):
        raise ConfigError(f"The name {name!r} is taken: it would hide that global in {file}. Choose another.")
    root = require_project(options.project)
    path = root / file
    add_function(path, name, source)
    await refresh_stubs(root)
    return Result({"path": str(path), "files": [str(path)]}, [str(path), hint])


def _new_agent(options: Namespace, name: str) -> Result:
    project = choose_project(options)
    folders = project.launch.agents  # The nearest is first, and the user's own is last.
    folder = folders[0] if options.agents_dir or project.exists else folders[-1]
    path = Path(folder, f"{name}.toml")

    model = options.model
    if not model and not project.exists:  # There is no axon.toml to inherit a model from.
        model = "local/small"
    model_line = '# model = "PROVIDER/MODEL"'
    if model:
        split_name(model)  # This raises if the name is malformed.
        model_line = f"model = {json.dumps(model, ensure_ascii=False)}"

    if not create_file(path, scaffolds.AGENT.format(model=model_line)):
        raise ConfigError(f"{path} is there already. Change it with: axon edit {name}")
    return Result({"path": str(path), "files": [str(path)]}, [str(path)])
