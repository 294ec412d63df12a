"""The `fs` rules: which paths may be read and written. Every path here is absolute, with no symlink in it."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import product
from typing import NamedTuple

from axon.core.accents import normal_forms
from axon.policy import trusted
from axon.policy.rules import Layer, PolicyVerdict

_DEFAULTS = "the default file rules"
# A template of .env is made to be committed, and git cannot work in a folder where a tracked file is hidden.
_SECRET = r"/(?:\.env(?!\.(?:example|sample|template|dist)$)[^/]*|\.agent)(?:/|$)"
_FLAGS = re.DOTALL | (re.IGNORECASE if sys.platform == "darwin" else 0)


class SystemPaths(NamedTuple):
    """The folders that are Axon's own.

    Attributes:
        project: None without one.
        private: Axon's own state and settings.
        command_records: Where the records of sandboxed commands are kept.
        loaded: The folders that modules and agents are loaded from.
    """

    project: str | None
    private: tuple[str, ...]
    home: str
    command_records: str
    loaded: tuple[str, ...] = ()


class Workspace(NamedTuple):
    """Where a run works. By default it may also write in `artifacts`, and read in `skills`."""

    workdir: str
    artifacts: str = ""
    skills: tuple[str, ...] = ()


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Glob:
    """Matches a path, and all below it. `base` is the part before the first wildcard."""

    def __init__(self, text: str, folder: str) -> None:
        parts = os.path.expanduser(text).split("/")
        fixed = next((at for at, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
        start = "/".join(parts[:fixed]) or ("/" if text.startswith("/") else "")
        self.text, self.base = text, os.path.realpath(os.path.join(folder, start))
        rest = [part for part in parts[fixed:] if part]
        while rest[-1:] == ["**"]:
            rest.pop()
        self.is_plain = not rest
        self.pattern = re.escape(self.base.rstrip("/")) + "".join(map(_segment, rest)) + "(?:/|$)"


def _segment(part: str) -> str:
    if part == "**":
        return "(?:/[^/]+)*"
    wild = {"*": "[^/]*", "?": "[^/]"}
    pieces = re.findall(r"\[!?[\w.-]+\]|.", part, re.DOTALL)
    return "/" + "".join(wild.get(p) or (p.replace("[!", "[^/") if len(p) > 1 else re.escape(p)) for p in pieces)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)", _FLAGS)


def _under(paths: Iterable[str]) -> re.Pattern[str]:
    return _any_of(f"{re.escape(os.path.realpath(path).rstrip('/'))}(?:/|$)" for path in paths)


class Grant(NamedTuple):
    layer: str
    rule: str
    globs: list[Glob]
    pattern: re.Pattern[str]


def alternatives(text: str) -> list[str]:
    """`*.{pem,key}` is `*.pem` and `*.key`."""
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", text, maxsplit=4)
    return ["".join(each) for each in product(*(part.split(",") if n % 2 else [part] for n, part in enumerate(parts)))]


def _grant(layer: str, rule: str, texts: Sequence[str], workdir: str) -> Grant:
    globs = [Glob(each, workdir) for text in texts for each in alternatives(text)]
    return Grant(layer, rule, globs, _any_of(glob.pattern for glob in globs))


def _readings(denied: str) -> list[str]:
    """A bare name counts at any depth. So that git's habits do no harm, `/x` that is not there is also `./x`."""
    texts = [denied if "/" in denied.rstrip("/") or denied == "/" or denied.startswith("~") else f"**/{denied}"]
    if denied.startswith("/") and not os.path.exists(Glob(denied, "/").base):
        texts.append(denied.lstrip("/"))
    return sorted({form for text in texts for form in normal_forms(text)})


class Protected(NamedTuple):
    """A folder of trusted code. It is read-only but for its `exceptions`, for the reason that `rule` gives."""

    folder: str
    rule: str
    exceptions: tuple[str, ...] = ()


class FilePolicy:
    """What one run may read and write."""

    def __init__(self, paths: SystemPaths, workspace: Workspace, layers: Sequence[Layer]) -> None:
        self.paths = paths
        project, outermost = paths.project, layers[0].policy.fs
        self._secret = re.compile(_SECRET, re.IGNORECASE)
        self._private = _under([*paths.private, *(f"{at}/.env" for at in (project, workspace.workdir) if at)])
        shelves = [f"{own}/{part}" for own in paths.private for part in ("skills", "modules")]
        self._lent = _under(
            at for at in workspace.skills if any(inside(os.path.dirname(at), index) for index in shelves)
        )
        self.key: object = paths
        self.denials: list[Grant] = []
        self.reads: list[Grant] = []
        self.writes: list[Grant] = []
        self._add(workspace, layers, outermost.read is None, outermost.write is None)
        self.write_is_default = outermost.write is None
        # Only the outermost layer can open what is trusted.
        self._named = [] if self.write_is_default else self.writes[0].globs
        self._code = _under([project, *(f"{project}/{part}" for part in trusted.PROJECT_CODE)] if project else [])
        self._data = _under([f"{project}/data"] if project else [])

    def narrowed(self, workspace: Workspace, layers: Sequence[Layer]) -> "FilePolicy":
        """All of these rules still hold, wherever the new workdir is."""
        inner, moved = copy(self), workspace.workdir != self.workdir
        vars(inner).pop("protected", None)  # It depends on the workdir.
        inner._add(workspace, layers, moved, moved)
        return inner

    def _add(self, workspace: Workspace, layers: Sequence[Layer], default_read: bool, default_write: bool) -> None:
        self.workdir = workdir = workspace.workdir
        self._artifacts = workspace.artifacts
        self.key = self.key, workspace, tuple(layer.policy.fs for layer in layers)
        self.reads = self.reads + [self._default(workdir, workspace.artifacts, *workspace.skills)] * default_read
        self.writes = self.writes + [self._default(workdir, workspace.artifacts)] * default_write
        self.denials = list(self.denials)
        for name, policy in layers:
            for key, grants in (("read", self.reads), ("write", self.writes)):
                if (texts := getattr(policy.fs, key)) is not None:
                    grants.append(_grant(name, f"fs.{key} {list(texts)}", texts, workdir))
            for text in policy.fs.deny:  # To be safe, it counts from the project too.
                bases, globs = {workdir, self.paths.project or workdir}, _readings(text)
                self.denials += [_grant(name, f"fs.deny {text!r}", globs, at) for at in bases]

    def _default(self, workdir: str, *more: str) -> Grant:
        rule = f"only the workdir, {workdir}, is in reach"
        if inside(self.paths.home, workdir):
            rule = "a workdir at or above the home folder grants nothing"
        globs = [Glob("**", at) for at in (workdir, *more) if at and not inside(self.paths.home, at)]
        return Grant(_DEFAULTS, rule, globs, _any_of(glob.pattern for glob in globs))

    def resolve(self, path: object) -> str:
        return os.path.realpath(os.path.join(self.workdir, os.path.expanduser(str(path))))

    def show(self, path: str) -> str:
        return os.path.relpath(path, self.workdir) if inside(path, self.workdir) else path

    def check_denied(self, path: str) -> PolicyVerdict | None:
        """For what may be neither read nor written, whatever is granted."""
        if self._secret.search(path) or (self._private.match(path) and not self._lent.match(path)):
            return _denial(".env files and Axon's own state are out of reach")
        for denial in self.denials:
            if denial.pattern.match(path):
                return PolicyVerdict("deny", denial.layer, denial.rule)
        return None

    def check_read(self, path: str) -> PolicyVerdict | None:
        return self.check_denied(path) or _ungranted(self.reads, path)

    def check_write(self, path: str) -> PolicyVerdict | None:
        return self.check_write_in(path, trusted.nearest_project(path))

    def check_write_in(self, path: str, project: str | None) -> PolicyVerdict | None:
        """As `check_write`, for a caller who already knows the innermost project that holds `path`."""
        if verdict := self.check_denied(path) or _ungranted(self.writes, path):
            return verdict
        if self._lent.match(path):
            return _denial("the user's skills are read-only")
        if self.write_is_default and self._code.match(path) and not self._data.match(path):
            return _denial("the project's files outside data/ are read-only")
        if verdict := self.check_name(path) or self._check_project(path, project) or self._check_protected(path):
            return verdict
        return _ungranted(self.reads, path) if self.write_is_default else None

    def check_name(self, path: str) -> PolicyVerdict | None:
        """Objects to writing a path whose very name Axon or git would obey."""
        if trusted.GIT.search(path):
            if not self._is_named(path, ".git"):
                return _denial(".git is read-only, unless an fs.write rule names it")
            is_pointer = path.lower().endswith("/.git") and not os.path.isdir(path)
            if is_pointer or trusted.GIT_SETTINGS.search(path):
                return _denial("git's hooks and settings are read-only")
        is_ours = os.path.dirname(path) == self.paths.project
        if trusted.PROJECT_FILE.search(path) and not is_ours and not self._is_named(path, "axon.toml"):
            return _denial("an axon.toml makes a project, so it is read-only unless an fs.write rule names it")
        if trusted.AGENTS_FOLDER.search(path) and not self._is_named(path, "axe"):
            return _denial("Axon loads agents from axe/agents, so it is read-only unless an fs.write rule names it")
        return None

    def _check_project(self, path: str, project: str | None) -> PolicyVerdict | None:
        """Another project's code is as much Axon's to run as this one's."""
        if project is None or project == self.paths.project or inside(path, f"{project}/data"):
            return None
        is_code = any(inside(path, f"{project}/{part}") for part in trusted.PROJECT_CODE)
        if self._is_opened(path, project) or (inside(self.paths.home, project) and not is_code):
            return None
        return _denial(
            f"{project} is a project, whose files outside data/ are read-only unless an fs.write rule starts there"
        )

    def _check_protected(self, path: str) -> PolicyVerdict | None:
        for folder, rule, exceptions in self.protected:
            if inside(path, folder) and not any(inside(path, exception) for exception in exceptions):
                if not self._is_opened(path, folder):
                    return _denial(f"{rule} {folder}, so it is read-only unless an fs.write rule starts there")
        return None

    @cached_property
    def protected(self) -> tuple[Protected, ...]:
        """The trusted code that neither its name nor a project gives away."""
        project = self.paths.project
        loaded = {*map(os.path.realpath, self.paths.loaded), *trusted.linked_code(project, self.paths.private)}
        found = [
            Protected(folder, "Axon loads code from")
            for folder in sorted(loaded)
            if self._data.match(folder) or not self._code.match(folder)  # The rest have the project's own rule.
            if not trusted.AGENTS_FOLDER.search(folder)
        ]
        found += [Protected(folder, "git keeps its files in") for folder in trusted.moved_git_files(self.workdir)]
        # A program's own folder is on the import path, and it often keeps a workdir further down.
        working = [self.workdir, self._artifacts, f"{project}/data" if project else ""]
        for folder in trusted.python_folders():
            below = tuple(each for each in working if each and each != folder and inside(each, folder))
            found.append(Protected(folder, "Axon's Python imports from", below))
        return tuple(found)

    def _is_named(self, path: str, name: str) -> bool:
        """Whether a write rule that covers `path` spells out `name`."""
        return any(name in glob.text.split("/") and re.match(glob.pattern, path, _FLAGS) for glob in self._named)

    def _is_opened(self, path: str, folder: str) -> bool:
        """Whether a write rule that covers `path` starts in `folder`, and does not merely sweep over it."""
        return any(inside(glob.base, folder) and re.match(glob.pattern, path, _FLAGS) for glob in self._named)

    def check_list(self, path: str) -> PolicyVerdict | None:
        """A folder may be looked into if it is readable, or might hold something that is."""
        near = inside(path, self.workdir) or any(inside(path, glob.base) for glob in self.reads[0].globs)
        return self.check_denied(path) or _ungranted([g for g in self.reads if not (near and leads_to(g, path))], path)


def _denial(rule: str) -> PolicyVerdict:
    return PolicyVerdict("deny", _DEFAULTS, rule)


def leads_to(grant: Grant, folder: str) -> bool:
    return any(inside(g.base, folder) or (not g.is_plain and inside(folder, g.base)) for g in grant.globs)


def _ungranted(grants: Sequence[Grant], path: str) -> PolicyVerdict | None:
    for grant in grants:
        if not grant.pattern.match(path):
            return PolicyVerdict("deny", grant.layer, grant.rule)
    return None
