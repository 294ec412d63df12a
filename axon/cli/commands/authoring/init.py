"""`axon init`: makes a project from the template."""

import asyncio
import json
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from axon.catalog.config import check_origin, command_records
from axon.cli.commands.authoring.project_files import write_stubs
from axon.cli.terminal.output import Output
from axon.core.errors import ConfigError
from axon.core.terminal import escape_controls
from axon.engines.providers import split_name
from axon.toolbox.builtin import quarantine

_PACKAGE = Path(__file__).parents[3]
_TEMPLATE_MODEL = "local/small"
# These are the files that a project would run or obey without being asked for it by name.
_AUTO_LOADED = (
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
        written = _make_project(folder, model)
    except ConfigError as error:
        return Output(options).fail(error)
    except OSError as error:
        message = f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        return Output(options).fail(ConfigError(message))
    try:
        written += asyncio.run(write_stubs(folder))
    except ConfigError as error:
        print(escape_controls(f"axon: {error} Then run: axon prepare"), file=sys.stderr)

    if options.json:
        print(json.dumps({"status": "succeeded", "root": str(folder.resolve()), "model": model, "files": written}))
    else:
        print(f"Made a project in {folder.resolve()}. Try it:", *_next_steps(folder, model), sep="\n  ")
    return 0


def _next_steps(folder: Path, model: str) -> list[str]:
    steps = []
    if folder.resolve() != Path.cwd():
        steps.append(f"cd {shlex.quote(str(folder))}")
    if model.startswith("local/"):
        from axon.engines.local import server

        if not server.installed():
            steps.append(server.INSTALL)
    return [*steps, "axon run -s hello"]


def _make_project(folder: Path, model: str) -> list[str]:
    """Copies the template, and returns the names of the files that it wrote.

    It never replaces a file. A .gitignore that is there already gains the lines that it lacks.
    """
    files = _template_files()
    _check_has_room(folder, list(files))
    _check_nothing_is_adopted(folder)
    split_name(model)  # This raises if the name is malformed.
    written = []
    for name, source in files.items():
        target = folder / name
        text = source.read_text("utf-8")
        if name == "axon.toml" and model != _TEMPLATE_MODEL:
            text = _with_model(text, model)
        if target.exists():
            if name != ".gitignore":
                continue
            text = _lines_missing_from(target, text)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("a", encoding="utf-8") as file:
            file.write(text)
        written.append(name)
    return written


def _template_files() -> dict[str, Path]:
    # In a wheel the template is inside the package, and in a checkout it is beside it.
    places = (_PACKAGE / "project-template", _PACKAGE.parent / "project-template")
    template = next(place for place in places if place.is_dir())
    files = {}
    for path in sorted(template.rglob("*")):
        relative = path.relative_to(template)
        if path.is_file() and {"__pycache__", ".agent"}.isdisjoint(relative.parts):
            files[relative.as_posix()] = path
    return files


def _check_has_room(folder: Path, names: list[str]) -> None:
    if (folder / "axon.toml").exists():
        raise ConfigError(f"{folder.resolve()} is a project already. Name another folder: axon init DIR")
    for name in names:
        if name not in (".gitignore", "README.md") and (folder / name).exists():
            raise ConfigError(f"{folder / name} is in the way. Move it, or name another folder: axon init DIR")


def _check_nothing_is_adopted(folder: Path) -> None:
    """A model may have worked in the folder, and what it wrote must not become the project's code unread."""
    for pattern in _AUTO_LOADED:
        if found := sorted(folder.glob(pattern)):
            raise ConfigError(
                f"{found[0]} would become part of the project. Move it away, and back once you have read it, "
                "or name another folder: axon init DIR"
            )
    quarantine.forget_harmless(command_records())
    if (folder / ".env").exists():
        check_origin(folder / ".env")


def _with_model(settings: str, model: str) -> str:
    """Replaces the template's model, and drops the comment above it, which is about that model."""
    after_model = settings.partition(f'\nmodel = "{_TEMPLATE_MODEL}"')[2]
    return f"model = {json.dumps(model, ensure_ascii=False)}{after_model}"


def _lines_missing_from(path: Path, text: str) -> str:
    present = path.read_text("utf-8-sig", "replace").splitlines()
    return "".join(f"\n{line}" for line in text.splitlines() if line not in present) + "\n"
