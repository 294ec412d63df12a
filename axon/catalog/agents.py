"""Where agent files are found, and the paths that they name."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from axon.catalog import skills
from axon.catalog.config import check_origin, expand_path, user_folder
from axon.catalog.files import FileIndex
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.tracebacks import shorten


def folders(given: Path | None, project: Path | None, cwd: Path | None) -> tuple[str, ...]:
    """The folders to look for agents in, in order. A working folder outside the project has no say."""
    if project and cwd and not cwd.is_relative_to(project):
        cwd = project
    found = []
    if given:
        found.append(given)
    if project:
        found.append(project / "src/agents")
    if cwd:
        found.append(cwd / "axe/agents")
    found.append(user_folder("CONFIG") / "agents")
    return tuple(dict.fromkeys(map(str, found)))


def names(folders: Sequence[str]) -> list[str]:
    return sorted({name for folder in folders for name in _index(folder).names()})


def lookup(name: str, folders: Sequence[str]) -> Path | None:
    """The agent's file in the first folder that has one."""
    for folder in folders:
        if path := _index(folder).lookup(name):
            if folder.endswith("/axe/agents"):
                check_origin(Path(folder))
            return path
    return None


def find(name: str, folders: Sequence[str]) -> Path:
    """Like `lookup`, but raises `NotFound`."""
    if path := lookup(name, folders):
        return path
    known = names(folders)
    remedy = suggest(str(name), known) if known else "Make one with: axon new agent NAME"
    raise NotFound(f"No agent {clip(str(name))!r} in {', '.join(map(shorten, folders))}. {remedy}")


def find_skill(text: str, bases: Sequence[Path], where: str) -> Path:
    """A skill's file, by its path from one of `bases`, or by its name in their `skills` folders."""
    written = expand_path(text, where)
    bases = list(dict.fromkeys([*bases, user_folder("CONFIG")]))
    for base in bases:
        named = skills.in_folder(base / "skills").get(written, base / "skills" / written / "SKILL.md")
        for path in (base / written, base / written / "SKILL.md", named):
            with suppress(ValueError):
                if os.path.isfile(path):
                    return path.resolve()
    searched = "" if os.path.isabs(written) else f" It is looked for in {', '.join(map(str, bases))}."
    remedy = "Give a SKILL.md's path, or a skill's name."
    raise ConfigError(f"{where} names {text!r}, which is not there.{searched} {remedy}")


def _index(folder: str) -> FileIndex:
    return FileIndex(Path(folder), ".toml", "agent")
