"""Turns the `fs` rules into what a sandbox must show, hide and protect, by looking at the files that exist."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from axon.policy import trusted
from axon.policy.files import FilePolicy, inside

MAX_MOUNTS = 500
MAX_FOLDERS = 100_000
SETTLING_NS = 2 * 10**9  # A folder that changed more recently could change again in the same clock tick, unseen.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SETTINGS = (
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/group",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/pki/tls/certs",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
)
_MACOS = ("/System", "/Library/Developer", "/Library/Frameworks", "/opt/homebrew", "/private/var/db/dyld")


class Level(IntEnum):
    """What a command can do with a path."""

    HIDDEN = 0
    READ = 1
    WRITE = 2


class Mount(NamedTuple):
    """A path where the level changes. It holds for all below the path, down to the next mount."""

    path: str
    level: Level
    is_folder: bool


class Unenforceable(Exception):
    """The rules ask for something that a sandbox cannot do. The text says what."""


def plan(file_policy: FilePolicy) -> list[Mount]:
    """The mounts that hold a command to the rules, the outer before the inner."""
    system = _system_paths(file_policy)
    granted = {glob.base for glob in (*file_policy.reads[0].globs, *file_policy.writes[0].globs)}
    if "/" in granted:
        raise Unenforceable("the file rules grant the whole machine")
    _make_writable_folders(file_policy)
    _make_protected_folders(file_policy)
    mounts = _survey(file_policy, granted, system)
    levels = {path: mount.level for path, mount in mounts.items()}
    for path in system:
        if level_at(levels, path) == Level.HIDDEN and not file_policy.check_denied(path):
            mounts[path] = Mount(path, Level.READ, os.path.isdir(path))
    _pin_parents(mounts, levels)
    return sorted(mounts.values(), key=lambda mount: mount.path.split("/"))


def level_at(levels: dict[str, Level], path: str) -> Level:
    """The level of the nearest mount at or above `path`."""
    while path not in levels:
        parent = os.path.dirname(path)
        if parent == path:
            return Level.HIDDEN
        path = parent
    return levels[path]


def _system_paths(file_policy: FilePolicy) -> list[str]:
    """What any command needs to run: programs, libraries and Axon's own Python. None of it is writable."""
    paths = [*_SYSTEM, *_SETTINGS]
    if sys.platform == "darwin":
        paths += _MACOS
    python_folders = {sys.prefix, sys.base_prefix}
    if not inside(trusted.AXON_PACKAGE, sys.prefix):  # It is an editable install, and pytest imports it.
        python_folders.add(trusted.AXON_PACKAGE)
    for folder in python_folders:
        holds_user_files = any(inside(path, folder) for path in _user_folders(file_policy))
        if not holds_user_files and not _inside_any(folder, _SYSTEM):
            paths.append(folder)
    return [path for path in paths if os.path.exists(path)]


def _user_folders(file_policy: FilePolicy) -> list[str]:
    return [file_policy.workdir, file_policy.paths.home, file_policy.paths.project or file_policy.workdir]


def _inside_any(path: str, folders: Iterable[str]) -> bool:
    return any(inside(path, folder) for folder in folders)


def _make_writable_folders(file_policy: FilePolicy) -> None:
    """Makes the folders that the rules grant whole, since only what exists can be mounted."""
    folders = [glob.base for glob in file_policy.writes[0].globs if glob.is_plain and glob.text.endswith("/**")]
    if file_policy.paths.project:
        folders.append(f"{file_policy.paths.project}/data")
    for folder in folders:
        if not os.path.lexists(folder) and not file_policy.check_write(folder):
            os.makedirs(folder, exist_ok=True)


def _make_protected_folders(file_policy: FilePolicy) -> None:
    """Makes the trusted folders that a command could otherwise make, since only what exists can be protected."""
    for folder in [*file_policy.paths.private, *trusted.python_folders()]:
        existing = folder
        while not os.path.lexists(existing):
            existing = os.path.dirname(existing)
        if existing != folder and os.path.isdir(existing) and not file_policy.check_write(existing):
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)


def _survey(file_policy: FilePolicy, granted: set[str], system: list[str]) -> dict[str, Mount]:
    """The mounts that the granted folders need, by path."""
    # The system's folders are shown whole, so whatever the rules cover in them must be looked at too.
    denied = [glob.base for denial in file_policy.denials for glob in denial.globs]
    covered = [*_user_folders(file_policy), *file_policy.paths.private, *denied]
    roots = granted | {path for path in covered if _inside_any(path, system)}
    survey = _Survey(file_policy)
    for root in sorted(roots):
        if os.path.exists(root) and not _inside_any(root, roots - {root}):
            survey.visit(root, Level.READ if _inside_any(root, system) else Level.HIDDEN)
    return survey.mounts


def _pin_parents(mounts: dict[str, Mount], levels: dict[str, Level]) -> None:
    """Adds a mount for each writable folder above a path that is hidden or read-only.

    Renaming such a folder would carry the path out from under the rules, and a mount cannot be renamed.
    """
    for path, level in levels.items():
        if level == Level.WRITE:
            continue
        parent = os.path.dirname(path)
        while parent not in mounts and level_at(levels, parent) == Level.WRITE:
            mounts[parent] = Mount(parent, Level.WRITE, is_folder=True)
            parent = os.path.dirname(parent)


class _Listing(NamedTuple):
    """A folder as the rules see it.

    Attributes:
        project: The innermost project that holds it.
        files: Those whose level differs from the folder's.
    """

    level: Level
    project: str | None
    folders: list[str]
    files: list[Mount]


@lru_cache(8)
def _listings(key: object) -> dict[str, tuple[object, _Listing]]:
    """For one set of rules: each folder's listing, with the version of the folder that it was made from."""
    return {}


class _Survey:
    """A walk through folders, which collects a mount wherever the level changes."""

    def __init__(self, file_policy: FilePolicy) -> None:
        self.mounts: dict[str, Mount] = {}
        self._policy = file_policy
        self._cache = _listings((file_policy.key, file_policy.protected))
        self._settled_before = time.time_ns() - SETTLING_NS

    def visit(self, root: str, outer_level: Level) -> None:
        queue = [(root, outer_level, trusted.nearest_project(root))]
        visited = 0
        while queue:
            path, outer_level, project = queue.pop()
            listing = self._listing(path, project)
            if listing.level != outer_level and os.path.exists(path):
                self.mounts[path] = Mount(path, listing.level, os.path.isdir(path))
            self.mounts.update((file.path, file) for file in listing.files)
            queue += [(folder, listing.level, listing.project) for folder in listing.folders]
            visited += 1
            if len(self.mounts) > MAX_MOUNTS or visited > MAX_FOLDERS:
                raise Unenforceable(f"the file rules take over {MAX_MOUNTS} mounts or {MAX_FOLDERS:,} folders")

    def _may_hold_granted(self, folder: str) -> bool:
        if self._policy.check_denied(folder):
            return False
        return self._policy.reads[0].leads_to(folder) or self._policy.writes[0].leads_to(folder)

    def _level(self, path: str, project: str | None) -> Level:
        readable = not self._policy.check_read(path)
        writable = not self._policy.check_write_in(path, project)
        if writable and not readable:
            raise Unenforceable(f"{self._policy.show(path)} is writable but not readable")
        if writable:
            return Level.WRITE
        return Level.READ if readable else Level.HIDDEN

    def _listing(self, folder: str, project: str | None) -> _Listing:
        """The folder's listing, from the cache if the folder has not changed."""
        try:
            status = os.stat(folder)
            version = status.st_ino, status.st_ctime_ns, project
            if folder in self._cache:
                cached_version, cached = self._cache[folder]
                if cached_version == version:
                    return cached
            listing = self._list(folder, folder if trusted.is_project(folder) else project)
        except OSError:  # A command could make it listable again, and find there what was never looked at.
            return _Listing(Level.HIDDEN, project, folders=[], files=[])
        if status.st_ctime_ns < self._settled_before:
            self._cache[folder] = version, listing
        return listing

    def _list(self, folder: str, project: str | None) -> _Listing:
        listing = _Listing(self._level(folder, project), project, folders=[], files=[])
        if not os.path.isdir(folder) or (listing.level == Level.HIDDEN and not self._may_hold_granted(folder)):
            return listing
        if folder.endswith("/.git") and listing.level == Level.WRITE and not os.path.lexists(f"{folder}/hooks"):
            os.mkdir(f"{folder}/hooks")  # Only what exists can be made read-only.
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.is_symlink()]  # A link leads only to what is shown.
        for entry in entries:
            if entry.is_dir():
                listing.folders.append(entry.path)
                continue
            # A socket or a pipe would be a way to talk to a program outside.
            level = self._level(entry.path, project) if entry.is_file() else Level.HIDDEN
            if level != listing.level:
                listing.files.append(Mount(entry.path, level, is_folder=False))
        return listing
