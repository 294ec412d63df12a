"""The `fs` rules: which paths may be read and written. Every path here is absolute, with no symlink in it."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import product
from typing import NamedTuple

from axon.core.accents import normal_forms
from axon.policy import trusted
from axon.policy.rules import Layer, PolicyVerdict

_DEFAULTS = "the default file rules"
# A template of .env is made to be committed, and git cannot work in a folder where a tracked file is hidden.
_SECRET = r"/(?:\.env(?!\.(?:example|sample|template|dist)$)[^/]*|\.agent)(?:/|$)"
_AND_BELOW = "(?:/|$)"  # Ends a pattern that matches a path and all below it.
_FLAGS = re.DOTALL | (re.IGNORECASE if sys.platform == "darwin" else 0)


class SystemPaths(NamedTuple):
    """The folders that are Axon's own.

    Attributes:
        project: The project's root, or None without a project.
        private: Axon's own state and settings.
        home: The user's home folder.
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
    """Whether `path` is `folder`, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Glob:
    """A pattern that matches a path and all below it. A relative one starts from `folder`.

    Attributes:
        text: The pattern as it was written.
        base: The real path of the part before the first wildcard.
        is_plain: Whether it matches just `base` and all below it.
        pattern: The same as a regular expression.
    """

    def __init__(self, text: str, folder: str) -> None:
        parts = os.path.expanduser(text).split("/")
        first_wild = next((index for index, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
        start = "/".join(parts[:first_wild])
        if not start and text.startswith("/"):
            start = "/"
        rest = [part for part in parts[first_wild:] if part]
        while rest and rest[-1] == "**":
            rest.pop()
        self.text = text
        self.base = os.path.realpath(os.path.join(folder, start))
        self.is_plain = not rest
        self.pattern = re.escape(self.base.rstrip("/")) + "".join(map(_segment_regex, rest)) + _AND_BELOW


def _segment_regex(segment: str) -> str:
    """The regular expression for one name in a glob, with the slash before it."""
    if segment == "**":
        return "(?:/[^/]+)*"
    regex = "/"
    for token in re.findall(r"\[!?[\w.-]+\]|.", segment, re.DOTALL):
        if token == "*":
            regex += "[^/]*"
        elif token == "?":
            regex += "[^/]"
        elif len(token) > 1:  # It is a set of characters, such as [a-z] or [!0-9].
            regex += token.replace("[!", "[^/")
        else:
            regex += re.escape(token)
    return regex


def alternatives(text: str) -> list[str]:
    """Expands a glob's braces: `*.{pem,key}` gives `*.pem` and `*.key`."""
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", text, maxsplit=4)  # Every second part was in braces.
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    return ["".join(choice) for choice in product(*choices)]


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """A pattern that matches what any of these does, and so nothing if there are none."""
    return re.compile("|".join(patterns) or "(?!)", _FLAGS)


def _under(paths: Iterable[str]) -> re.Pattern[str]:
    """A pattern that matches these paths and all below them."""
    return _any_of(re.escape(os.path.realpath(path).rstrip("/")) + _AND_BELOW for path in paths)


class PathRule(NamedTuple):
    """The paths that one rule grants or denies. `layer` and `rule` are what a refusal shows."""

    layer: str
    rule: str
    globs: list[Glob]
    pattern: re.Pattern[str]

    @classmethod
    def of(cls, layer: str, rule: str, globs: list[Glob]) -> "PathRule":
        return cls(layer, rule, globs, _any_of(glob.pattern for glob in globs))

    def leads_to(self, folder: str) -> bool:
        """Whether something in `folder` might match."""
        return any(
            inside(glob.base, folder) or (not glob.is_plain and inside(folder, glob.base)) for glob in self.globs
        )


def _globs(texts: Sequence[str], folder: str) -> list[Glob]:
    return [Glob(expanded, folder) for text in texts for expanded in alternatives(text)]


def _deny_patterns(text: str) -> list[str]:
    """Every way to read a deny rule, since people write them as in .gitignore.

    A bare name counts at any depth, and `/x` also means `./x` if there is no `/x`.
    """
    is_bare_name = "/" not in text.rstrip("/") and text != "/" and not text.startswith("~")
    patterns = [f"**/{text}" if is_bare_name else text]
    if text.startswith("/") and not os.path.exists(Glob(text, "/").base):
        patterns.append(text.lstrip("/"))
    return sorted({form for pattern in patterns for form in normal_forms(pattern)})


class Protected(NamedTuple):
    """A folder of trusted code. It is read-only but for its `exceptions`, for the reason that `rule` gives."""

    folder: str
    rule: str
    exceptions: tuple[str, ...] = ()


class FilePolicy:
    """What one run may read and write. Each `check_` method returns the reason for refusing, or None to allow.

    Attributes:
        reads: The grants to read, outermost first. A path must match every one.
        writes: The same for writing.
        denials: The `fs.deny` rules. A path must match none.
        key: Equal for two policies with the same rules, so that a cache can use it.
    """

    def __init__(self, paths: SystemPaths, workspace: Workspace, layers: Sequence[Layer]) -> None:
        project = paths.project
        outermost = layers[0].policy.fs
        self.paths = paths
        self.key: object = paths
        self.denials: list[PathRule] = []
        self.reads: list[PathRule] = []
        self.writes: list[PathRule] = []
        self.write_is_default = outermost.write is None
        self._protected: tuple[Protected, ...] | None = None
        self._add_rules(workspace, layers, default_read=outermost.read is None, default_write=self.write_is_default)
        # Only the outermost layer can open what is trusted.
        self._outermost_writes = [] if self.write_is_default else self.writes[0].globs

        env_files = [f"{folder}/.env" for folder in (project, workspace.workdir) if folder]
        self._secret = re.compile(_SECRET, re.IGNORECASE)
        self._private = _under([*paths.private, *env_files])
        self._user_skills = _under(_user_skills(paths, workspace))
        self._code = _under([project, *(f"{project}/{part}" for part in trusted.PROJECT_CODE)] if project else [])
        self._data = _under([f"{project}/data"] if project else [])

    def narrowed(self, workspace: Workspace, layers: Sequence[Layer]) -> "FilePolicy":
        """The policy of a run inside this one. All of these rules still hold, wherever the new workdir is."""
        has_moved = workspace.workdir != self.workdir
        inner = copy(self)
        inner.denials = list(self.denials)
        inner.reads = list(self.reads)
        inner.writes = list(self.writes)
        inner._protected = None  # It depends on the workdir.
        inner._add_rules(workspace, layers, default_read=has_moved, default_write=has_moved)
        return inner

    def _add_rules(
        self, workspace: Workspace, layers: Sequence[Layer], *, default_read: bool, default_write: bool
    ) -> None:
        workdir = workspace.workdir
        self.workdir = workdir
        self._artifacts = workspace.artifacts
        self.key = (self.key, workspace, tuple(layer.policy.fs for layer in layers))
        if default_read:
            self.reads.append(self._default_grant(workdir, workspace.artifacts, *workspace.skills))
        if default_write:
            self.writes.append(self._default_grant(workdir, workspace.artifacts))
        for name, policy in layers:
            rules = policy.fs
            if rules.read is not None:
                self.reads.append(PathRule.of(name, f"fs.read {list(rules.read)}", _globs(rules.read, workdir)))
            if rules.write is not None:
                self.writes.append(PathRule.of(name, f"fs.write {list(rules.write)}", _globs(rules.write, workdir)))
            for text in rules.deny:
                patterns = _deny_patterns(text)
                for folder in {workdir, self.paths.project or workdir}:  # To be safe, it counts from the project too.
                    self.denials.append(PathRule.of(name, f"fs.deny {text!r}", _globs(patterns, folder)))

    def _default_grant(self, workdir: str, *others: str) -> PathRule:
        rule = f"only the workdir, {workdir}, is in reach"
        if inside(self.paths.home, workdir):
            rule = "a workdir at or above the home folder grants nothing"
        folders = [folder for folder in (workdir, *others) if folder and not inside(self.paths.home, folder)]
        return PathRule.of(_DEFAULTS, rule, [Glob("**", folder) for folder in folders])

    def resolve(self, path: object) -> str:
        """The absolute path, with no symlink in it, that the checks take."""
        return os.path.realpath(os.path.join(self.workdir, os.path.expanduser(str(path))))

    def show(self, path: str) -> str:
        """A path as a message gives it: relative, if it is in the workdir."""
        return os.path.relpath(path, self.workdir) if inside(path, self.workdir) else path

    def check_denied(self, path: str) -> PolicyVerdict | None:
        """Refuses what may be neither read nor written, whatever is granted."""
        if self._secret.search(path) or (self._private.match(path) and not self._user_skills.match(path)):
            return _denial(".env files and Axon's own state are out of reach")
        for denial in self.denials:
            if denial.pattern.match(path):
                return PolicyVerdict("deny", denial.layer, denial.rule)
        return None

    def check_read(self, path: str) -> PolicyVerdict | None:
        return self.check_denied(path) or _ungranted(self.reads, path)

    def check_list(self, path: str) -> PolicyVerdict | None:
        """A folder may be listed if it is readable, or might hold something that is."""
        grants = self.reads
        if inside(path, self.workdir) or any(inside(path, glob.base) for glob in grants[0].globs):
            grants = [grant for grant in grants if not grant.leads_to(path)]
        return self.check_denied(path) or _ungranted(grants, path)

    def check_write(self, path: str) -> PolicyVerdict | None:
        return self.check_write_in(path, trusted.nearest_project(path))

    def check_write_in(self, path: str, project: str | None) -> PolicyVerdict | None:
        """As `check_write`, for a caller who already knows the innermost project that holds `path`."""
        if verdict := self.check_denied(path) or _ungranted(self.writes, path):
            return verdict
        if self._user_skills.match(path):
            return _denial("the user's skills are read-only")
        if self.write_is_default and self._code.match(path) and not self._data.match(path):
            return _denial("the project's files outside data/ are read-only")
        if verdict := self.check_name(path) or self._check_project(path, project) or self._check_protected(path):
            return verdict
        return _ungranted(self.reads, path) if self.write_is_default else None

    def check_name(self, path: str) -> PolicyVerdict | None:
        """Refuses to write a path whose very name Axon or git would obey."""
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
        """Refuses to write in another project, whose code Axon would run just as it runs this one's."""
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

    @property
    def protected(self) -> tuple[Protected, ...]:
        """The folders of trusted code that cannot be told by their name, or by the project that holds them."""
        if self._protected is None:
            self._protected = self._find_protected()
        return self._protected

    def _find_protected(self) -> tuple[Protected, ...]:
        project = self.paths.project
        found = []
        loaded = {*map(os.path.realpath, self.paths.loaded), *trusted.linked_code(project, self.paths.private)}
        for folder in sorted(loaded):
            is_project_code = self._code.match(folder) and not self._data.match(folder)
            if not is_project_code and not trusted.AGENTS_FOLDER.search(folder):  # Those have rules of their own.
                found.append(Protected(folder, "Axon loads code from"))
        for folder in trusted.moved_git_files(self.workdir):
            found.append(Protected(folder, "git keeps its files in"))
        # A program's own folder is on the import path, and it often keeps a workdir further down.
        working = [self.workdir, self._artifacts, f"{project}/data" if project else ""]
        for folder in trusted.python_folders():
            below = tuple(each for each in working if each and each != folder and inside(each, folder))
            found.append(Protected(folder, "Axon's Python imports from", exceptions=below))
        return tuple(found)

    def _is_named(self, path: str, name: str) -> bool:
        """Whether a write rule that covers `path` spells out `name`."""
        naming = (glob for glob in self._outermost_writes if name in glob.text.split("/"))
        return any(re.match(glob.pattern, path, _FLAGS) for glob in naming)

    def _is_opened(self, path: str, folder: str) -> bool:
        """Whether a write rule that covers `path` starts in `folder`, and does not merely sweep over it."""
        starting_there = (glob for glob in self._outermost_writes if inside(glob.base, folder))
        return any(re.match(glob.pattern, path, _FLAGS) for glob in starting_there)


def _user_skills(paths: SystemPaths, workspace: Workspace) -> list[str]:
    """The run's skills that lie among Axon's private files, where nothing else may be read."""
    holders = [f"{folder}/{name}" for folder in paths.private for name in ("skills", "modules")]
    return [skill for skill in workspace.skills if any(inside(os.path.dirname(skill), holder) for holder in holders)]


def _denial(rule: str) -> PolicyVerdict:
    return PolicyVerdict("deny", _DEFAULTS, rule)


def _ungranted(grants: Sequence[PathRule], path: str) -> PolicyVerdict | None:
    """The refusal of the first grant that does not cover `path`."""
    for grant in grants:
        if not grant.pattern.match(path):
            return PolicyVerdict("deny", grant.layer, grant.rule)
    return None
