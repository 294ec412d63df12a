"""Agent Skills: folders with a SKILL.md, which a model loads when it needs one."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, NoReturn

from axon.capsule.reach import inside
from axon.capsule.scope import current_scope
from axon.capsule.tool import Contract, Tool
from axon.catalog.files import read_text
from axon.catalog.front_matter import front_matter
from axon.catalog.modules import Module, Modules
from axon.core.accents import composed
from axon.core.errors import ConfigError, ToolError, suggest
from axon.core.faults import shorten
from axon.core.threads import in_thread

MOST_LISTED = 100


class Skill(NamedTuple):
    name: str
    description: str
    folder: Path
    body: str
    for_models: bool


class Skills:
    def __init__(self, folders: Sequence[Path], modules: Modules) -> None:
        """An earlier folder's skill shadows a later one's of the same name."""
        self.folders, self._modules = folders, modules
        modules.checks.append(lambda module: [read(*item) for item in _of(module).items()])

    def paths(self, modules: Iterable[Module] | None = None) -> dict[str, Path]:
        found = {name: path for at in reversed(self.folders) for name, path in in_folder(at).items()}
        for module in self._modules.usable() if modules is None else modules:
            found |= _of(module)
        return found

    def offered(self, rules: Sequence[str]) -> list[Skill]:
        """A module of the user's own gives only the skills that are asked for by its name."""
        heads, off = {rule.partition("/")[0] for rule in rules}, self._modules.disabled()
        modules = [
            self._modules.open(name)
            for name, module in self._modules.all.items()
            if name in heads or (module.origin != "user" and any(fnmatchcase(name, head) for head in heads))
            if name not in off and _of(module)
        ]
        paths = self.paths(modules) if rules else {}
        for rule in rules:
            if rule != "*" and rule.partition("/")[0] not in off and not any(fnmatchcase(name, rule) for name in paths):
                raise ConfigError(f"{rule!r} in skills matches no skill. {suggest(rule, self.paths())}")
        chosen = [read(name, path) for name, path in sorted(paths.items()) if any(fnmatchcase(name, r) for r in rules)]
        return [skill for skill in chosen if skill.for_models]

    def tool(self, offered: Sequence[Skill] | None = None) -> Tool:
        """A model's can load only what it was offered. A script's can load any."""

        async def load_skill(name: str, file: str | None = None) -> str:
            """Load a skill's instructions or, with `file`, one of the files that they mention."""
            paths = self.paths() if offered is None else {skill.name: skill.folder / "SKILL.md" for skill in offered}
            if name not in paths:
                raise ToolError(f"There is no skill {name!r}. {suggest(name, paths)}")
            return await in_thread(_load, name, paths[name], file)

        return Tool("builtin.load_skill", "load_skill", load_skill, load_skill, Contract("read-local"))


def _load(name: str, path: Path, file: str | None) -> str:
    skill = read(name, path)
    if file is not None:
        return read_text(_resource(skill, file) or _refuse(skill, file))
    others = [str(path.relative_to(skill.folder)) for path in sorted(skill.folder.rglob("*"))]
    others = [other for other in others if other != "SKILL.md" and _resource(skill, other)][:MOST_LISTED]
    return skill.body + f"\n\nIts files, in {skill.folder}: {', '.join(others)}" * bool(others)


def summary(skills: Sequence[Skill]) -> str:
    """For the system prompt."""
    lines = "".join(f"\n- {skill.name}: {' '.join(skill.description.split())}" for skill in skills)
    return f"When a task fits one of these skills, call load_skill first, and follow it:{lines}" if skills else ""


def in_folder(folder: Path) -> dict[str, Path]:
    return {composed(path.parent.name): path for path in sorted(folder.glob("[!.]*/SKILL.md"))}


def _of(module: Module) -> dict[str, Path]:
    return {f"{module.name}/{name}": path for name, path in in_folder(module.home / "skills").items()}


def read(full_name: str, path: Path) -> Skill:
    source = read_text(path)
    header, start = front_matter(path, source)
    description, name = header.get("description"), path.parent.name
    if not isinstance(description, str) or not description.strip():
        raise ConfigError(
            f"{shorten(path)}:1: a skill needs front matter with a `description` that says when to use it."
        )
    if composed(str(header.get("name", name))) != composed(name):
        raise ConfigError(
            f"{shorten(path)}:1: its name is {header['name']!r}, and its folder's {name!r}. Make them agree."
        )
    disabled = header.get("disable-model-invocation", header.get("disable_model_invocation"))
    hidden = str(disabled).lower() not in ("false", "no", "none")
    return Skill(full_name, description, path.parent, source[start:].strip(), not hidden)


def _resource(skill: Skill, file: str) -> Path | None:
    folder, scope = os.path.realpath(skill.folder), current_scope.get()
    path = os.path.realpath(os.path.join(folder, file.replace("\0", "")))
    if not inside(path, folder) or "/." in path[len(folder) :] or not os.path.isfile(path):
        return None
    return None if scope and any(denial.pattern.match(path) for denial in scope.run.reach.denials) else Path(path)


def _refuse(skill: Skill, file: str) -> NoReturn:
    raise ToolError(f"The skill {skill.name!r} has no file {file!r}. Load the skill to see its files.")
