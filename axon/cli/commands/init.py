"""`axon init`: copies the project template."""

import asyncio
import json
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from axon.catalog.config import check_origin, command_records
from axon.cli.commands.authoring import prepare
from axon.cli.terminal.output import Output
from axon.core.errors import ConfigError
from axon.core.terminal import escape_controls
from axon.engines.providers import split_name
from axon.toolbox.builtin import quarantine

_PACKAGE = Path(__file__).parents[2]
_TEMPLATE_MODEL = "local/small"
# What a project would run or obey without being asked for it by name.
_LOADED = (
    "src/tools/*",
    "src/agents/*.toml",
    "src/policy.py",
    "src/hooks.py",
    "src/resources.py",
    "server/auth.py",
    "server/api/**/*.py",
    "server/middleware/**/*.py",
    "server/plugins/**/*.py",
    "modules/*/module.toml",
    "modules/*/tools",
    "modules/*/src/tools",
    ".agent/axon.db",
)


def main(options: Namespace) -> int:
    folder = Path(options.project or ".") / options.folder
    model = options.model or _TEMPLATE_MODEL
    try:
        written = _copy(folder, model)
    except ConfigError as error:
        return Output(options).fail(error)
    except OSError as error:
        return Output(options).fail(
            ConfigError(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.")
        )
    try:
        written += asyncio.run(prepare(folder))
    except ConfigError as error:
        print(escape_controls(f"axon: {error} Then run: axon prepare"), file=sys.stderr)
    if options.json:
        print(json.dumps({"status": "succeeded", "root": str(folder.resolve()), "model": model, "files": written}))
        return 0
    steps = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    if model.startswith("local/"):
        from axon.engines.local import server as local

        steps += [] if local.installed() else [local.INSTALL]
    print(f"Made a project in {folder.resolve()}. Try it:", *steps, "axon run -s hello", sep="\n  ")
    return 0


def _check_nothing_is_adopted(folder: Path) -> None:
    """A model may have worked in the folder, and what it wrote must not become the project's code unread."""
    if found := next((path for pattern in _LOADED for path in sorted(folder.glob(pattern))), None):
        raise ConfigError(
            f"{found} would become part of the project. Move it away, and back once you have read it, "
            "or name another folder: axon init DIR"
        )
    quarantine.forget_harmless(command_records())
    if (folder / ".env").exists():
        check_origin(folder / ".env")


def _copy(folder: Path, model: str) -> list[str]:
    """Never replaces a file. A .gitignore that is there already gains the lines that it lacks."""
    # In a wheel the template is inside the package, and in a checkout it is beside it.
    template = next(path for home in (_PACKAGE, _PACKAGE.parent) if (path := home / "project-template").is_dir())
    files = {
        path.relative_to(template).as_posix(): path
        for path in sorted(template.rglob("*"))
        if path.is_file() and {"__pycache__", ".agent"}.isdisjoint(path.relative_to(template).parts)
    }
    if (folder / "axon.toml").exists():
        raise ConfigError(f"{folder.resolve()} is a project already. Name another folder: axon init DIR")
    if taken := [name for name in files if name not in (".gitignore", "README.md") and (folder / name).exists()]:
        raise ConfigError(f"{folder / taken[0]} is in the way. Move it, or name another folder: axon init DIR")
    _check_nothing_is_adopted(folder)
    split_name(model)
    written = []
    for name, source in files.items():
        target, text = folder / name, source.read_text("utf-8")
        if name == "axon.toml" and model != _TEMPLATE_MODEL:
            after_model = text.partition(f'\nmodel = "{_TEMPLATE_MODEL}"')[2]
            text = f"model = {json.dumps(model, ensure_ascii=False)}{after_model}"
        if target.exists():
            if name != ".gitignore":
                continue
            present = target.read_text("utf-8-sig", "replace").splitlines()
            text = "".join(f"\n{line}" for line in text.splitlines() if line not in present) + "\n"
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("a", encoding="utf-8") as file:
            file.write(text)
        written.append(name)
    return written
