"""Agent Skills: folders with a SKILL.md, which a model loads when it needs one."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from axon.catalog.files import read_text
from axon.catalog.markdown.front_matter import read_lenient_front_matter
from axon.catalog.modules import Module, Modules
from axon.contracts.tool import Contract, Tool
from axon.core.accents import composed
from axon.core.errors import ConfigError, ToolError, clip, suggest
from axon.core.terminal import escape_controls
from axon.core.to_thread import in_thread
from axon.core.tracebacks import shorten
from axon.policy.files import inside
from axon.runs.scope import current_scope

MAX_LISTED = 100  # How many of a skill's files are named to the model.
DEEPEST = 5  # How many folders down a skill may be.
LONGEST_OPENING = 300  # Characters of the body that stand in for a missing description.


class Skill(NamedTuple):
    """A skill as read from its SKILL.md, which is at `path`."""

    name: str
    description: str
    path: Path
    body: str
    for_models: bool

    @property
    def folder(self) -> Path:
        return self.path.parent


class Skills:
    """The skills of a project, its user and its modules."""

    def __init__(self, folders: Sequence[Path], modules: Modules) -> None:
        """An earlier folder's skill shadows a later one's of the same name."""
        self.folders = folders
        self._modules = modules
        self._reported: set[Path] = set()

    def paths(self, modules: Iterable[Module] | None = None) -> dict[str, Path]:
        """Each skill's file, by name. Without `modules`, those of every usable module are included."""
        found: dict[str, Path] = {}
        for folder in reversed(self.folders):
            found |= in_folder(folder)
        if modules is None:
            modules = self._modules.usable()
        for module in modules:
            found |= _in_module(module)
        return found

    def offered(self, rules: Sequence[str]) -> list[Skill]:
        """The skills that the rules choose for a model. One that cannot load is an error, unless only "*" chose it."""
        if not rules:
            return []
        disabled = self._modules.disabled()
        paths = self.paths(self._modules_for(rules, disabled))
        for rule in rules:
            may_match_nothing = rule == "*" or rule.partition("/")[0] in disabled
            if not may_match_nothing and not any(fnmatchcase(name, rule) for name in paths):
                raise ConfigError(f"{rule!r} in skills matches no skill. {suggest(rule, self.paths())}")
        chosen = []
        for name, path in sorted(paths.items()):
            matching = {rule for rule in rules if fnmatchcase(name, rule)}
            if not matching:
                continue
            try:
                chosen.append(read(name, path))
            except ConfigError as error:
                if matching != {"*"}:
                    raise
                self._report(name, path, error)
        return [skill for skill in chosen if skill.for_models]

    def _modules_for(self, rules: Sequence[str], disabled: frozenset[str]) -> list[Module]:
        """The modules whose skills the rules may choose. A module of the user's own must be named: no glob finds it."""
        prefixes = {rule.partition("/")[0] for rule in rules}
        modules = []
        for name, module in self._modules.all.items():
            is_globbed = module.origin != "user" and any(fnmatchcase(name, prefix) for prefix in prefixes)
            if (name in prefixes or is_globbed) and name not in disabled and _in_module(module):
                modules.append(self._modules.open(name))
        return modules

    def _report(self, name: str, path: Path, error: ConfigError) -> None:
        """Says on standard error, once, that a skill cannot load."""
        if path not in self._reported:
            self._reported.add(path)
            sys.stderr.write(escape_controls(f"axon: The skill {name!r} is left out. {error}\n"))

    def tool(self, offered: Sequence[Skill] | None = None) -> Tool:
        """The `load_skill` tool. A model's can load only what was `offered`, and a script's can load any skill."""

        async def load_skill(name: str, file: str | None = None) -> str:
            """Load a skill's instructions or, with `file`, one of the files that they mention."""
            paths = self.paths() if offered is None else {skill.name: skill.path for skill in offered}
            if name not in paths:
                raise ToolError(f"There is no skill {name!r}. {suggest(name, paths)}")
            return await in_thread(_load, name, paths[name], file)

        return Tool(
            id="builtin.load_skill",
            name="load_skill",
            function=load_skill,
            body=load_skill,
            contract=Contract("read-local"),
            is_part_of_agent=True,
        )


def _load(name: str, path: Path, file: str | None) -> str:
    """A skill's instructions with a list of its other files, or else the text of one of those."""
    skill = read(name, path)
    if file is not None:
        resource = _resource(skill, file)
        if resource is None:
            raise ToolError(f"The skill {skill.name!r} has no file {file!r}. Load the skill to see its files.")
        return read_text(resource)
    files = [str(each.relative_to(skill.folder)) for each in sorted(skill.folder.rglob("*"))]
    others = [other for other in files if other != path.name and _resource(skill, other)]
    if not others:
        return skill.body
    if len(others) > MAX_LISTED:
        others[MAX_LISTED:] = [f"and {len(others) - MAX_LISTED:,} more"]
    return f"{skill.body}\n\nIts files, in {skill.folder}: {', '.join(others)}"


def summary(skills: Sequence[Skill]) -> str:
    """The part of the system prompt that offers the skills."""
    lines = "".join(f"\n- {skill.name}: {' '.join(skill.description.split())}" for skill in skills)
    return f"When a task fits one of these skills, call load_skill first, and follow it:{lines}" if skills else ""


def is_skill_file(name: str) -> bool:
    return name.lower() == "skill.md"


def in_folder(folder: Path) -> dict[str, Path]:
    """Each skill's file, by the name of its folder. A nested one whose name is taken is called GROUP.NAME."""
    paths = list(_find(folder, above=()))
    uses = Counter(path.parent.name for path in paths)
    found = {}
    for path in paths:
        parts = path.parent.relative_to(folder).parts
        name = parts[-1] if uses[parts[-1]] == 1 else ".".join(parts)
        found[composed(name)] = path
    return found


def _find(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """The skill files below a folder. `above` holds the real paths that led here, since links can form a loop."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:  # It is a file, or is not there.
        return
    file = next(filter(is_skill_file, names), None)
    if above and file:
        yield folder / file
        return
    real = os.path.realpath(folder)
    if len(above) < DEEPEST and real not in above:
        for name in names:
            if not name.startswith(".") and name != "node_modules":
                yield from _find(folder / name, (*above, real))


def _in_module(module: Module) -> dict[str, Path]:
    return {f"{module.name}/{name}": path for name, path in in_folder(module.home / "skills").items()}


def read(full_name: str, path: Path) -> Skill:
    """Reads a skill. Of its front matter, only the description and the switch for models matter."""
    source = read_text(path)
    header, start = read_lenient_front_matter(path, source)
    body = source[start:].strip()
    description = header.get("description", "").strip() or _opening(body)
    if not description:
        raise ConfigError(f"{shorten(path)}:1: the skill is empty. Write its instructions there, or remove it.")
    disabled = header.get("disable-model-invocation") or header.get("disable_model_invocation") or "false"
    return Skill(full_name, description, path, body, for_models=disabled.lower() in ("false", "no", "none"))


def _opening(body: str) -> str:
    """The first heading and the first paragraph, on one line."""
    prose = re.sub(r"<!--.*?(-->|\Z)", "", body, flags=re.DOTALL).strip()
    title = re.match(r"#+ +(.*)", prose)
    paragraph = re.sub(r"(?m)^#+ .*", "", prose).strip().partition("\n\n")[0]
    parts = [title[1], paragraph] if title else [paragraph]
    return clip(" ".join(": ".join(filter(None, parts)).split()), LONGEST_OPENING)


def _resource(skill: Skill, file: str) -> Path | None:
    """One of a skill's files, unless it is outside the skill's folder, hidden, or denied to the current run."""
    folder = os.path.realpath(skill.folder)
    path = os.path.realpath(os.path.join(folder, file.replace("\0", "")))
    is_hidden = "/." in path[len(folder) :]
    if not inside(path, folder) or is_hidden or not os.path.isfile(path):
        return None
    scope = current_scope.get()
    if scope and any(denial.pattern.match(path) for denial in scope.run.file_policy.denials):
        return None
    return Path(path)
