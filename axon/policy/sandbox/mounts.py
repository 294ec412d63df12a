"""Turns the `fs` rules into what a sandbox must show, hide and protect, by looking at the files that exist."""

import os
import sys
import time
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from axon.policy import trusted
from axon.policy.files import FilePolicy, inside, leads_to

MOST_MOUNTS = 500
MOST_FOLDERS = 100_000
SETTLING_NS = 2 * 10**9  # A folder that changed more recently could change again in the same clock tick, unseen.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SETTINGS = (
    "alternatives ca-certificates group hosts ld.so.cache localtime nsswitch.conf passwd pki/tls/certs resolv.conf"
)
_MACOS = ("/System", "/Library/Developer", "/Library/Frameworks", "/opt/homebrew", "/private/var/db/dyld")


class Level(IntEnum):
    HIDDEN = 0
    READ = 1
    WRITE = 2


class Mount(NamedTuple):
    path: str
    level: Level
    is_folder: bool


class Unenforceable(Exception):
    """The rules ask for something that a sandbox cannot do. The text says what."""


def system(file_policy: FilePolicy) -> list[str]:
    """What any command needs to run: programs, libraries and Axon's own Python. None of it is writable."""
    settings = [f"/etc/{name}" for name in (*_SETTINGS.split(), "ssl/certs", "ssl/openssl.cnf")]
    owned = (file_policy.workdir, file_policy.paths.home, file_policy.paths.project or file_policy.workdir)
    ours = os.path.dirname(os.path.dirname(__file__))  # pytest imports it, and an editable install has it elsewhere.
    homes = {sys.prefix, sys.base_prefix, *[ours] * (not inside(ours, sys.prefix))}
    pythons = [at for at in homes if not any(inside(path, at) for path in owned)]
    found = [*_SYSTEM, *settings, *(_MACOS if sys.platform == "darwin" else ())]
    found += [at for at in pythons if not any(inside(at, folder) for folder in _SYSTEM)]
    return [path for path in found if os.path.exists(path)]


def spec(file_policy: FilePolicy) -> list[Mount]:
    """In order, the outer before the inner."""
    programs = system(file_policy)
    granted = {glob.base for grants in (file_policy.reads, file_policy.writes) for glob in grants[0].globs}
    if "/" in granted:
        raise Unenforceable("the file rules grant the whole machine")
    _make_folders(file_policy)
    # The system's folders are shown whole, so whatever of ours lies in them must be looked at too.
    ours = [
        file_policy.workdir,
        file_policy.paths.home,
        file_policy.paths.project or file_policy.workdir,
        *file_policy.paths.private,
    ]
    ours += [glob.base for denial in file_policy.denials for glob in denial.globs]
    tops = granted | {path for path in ours if any(inside(path, folder) for folder in programs)}
    survey = _Survey(file_policy)
    for top in sorted(tops):
        if os.path.exists(top) and not any(top != other and inside(top, other) for other in tops):
            shown = any(inside(top, folder) for folder in programs)
            survey.visit(top, Level.READ if shown else Level.HIDDEN)
    mounts = survey.mounts
    levels = {path: mount.level for path, mount in mounts.items()}
    for path in programs:
        if not level_at(levels, path) and not file_policy.check_denied(path):
            mounts[path] = Mount(path, Level.READ, os.path.isdir(path))
    # A folder that is a mount cannot be renamed, which would carry what it holds out from under the rules.
    for path in [path for path, level in levels.items() if level < Level.WRITE]:
        while (path := os.path.dirname(path)) not in mounts and level_at(levels, path) == Level.WRITE:
            mounts[path] = Mount(path, Level.WRITE, True)
    return sorted(mounts.values(), key=lambda mount: mount.path.split("/"))


def level_at(levels: dict[str, Level], path: str) -> Level:
    while path not in levels and path != (above := os.path.dirname(path)):
        path = above
    return levels.get(path, Level.HIDDEN)


def _make_folders(file_policy: FilePolicy) -> None:
    """Only what exists can be shown as writable, or be protected."""
    wanted = [glob.base for glob in file_policy.writes[0].globs if glob.is_plain and glob.text.endswith("/**")]
    for folder in [*wanted, *([f"{file_policy.paths.project}/data"] if file_policy.paths.project else [])]:
        if not os.path.lexists(folder) and not file_policy.check_write(folder):
            os.makedirs(folder, exist_ok=True)
    for folder in [*file_policy.paths.private, *trusted.python_folders()]:
        above = folder
        while not os.path.lexists(above):
            above = os.path.dirname(above)
        if above != folder and os.path.isdir(above) and not file_policy.check_write(above):
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)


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
        self._reach = file_policy
        self._known = _listings((file_policy.key, file_policy.protected))
        self._settled = time.time_ns() - SETTLING_NS

    def visit(self, top: str, around: Level) -> None:
        queue = [(top, around, trusted.nearest_project(top))]
        visited = 0
        while queue:
            path, around, project = queue.pop()
            listing = self._listing(path, project)
            if listing.level != around and os.path.exists(path):
                self.mounts[path] = Mount(path, listing.level, os.path.isdir(path))
            self.mounts.update((file.path, file) for file in listing.files)
            queue += [(folder, listing.level, listing.project) for folder in listing.folders]
            visited += 1
            if len(self.mounts) > MOST_MOUNTS or visited > MOST_FOLDERS:
                raise Unenforceable(f"the file rules take over {MOST_MOUNTS} mounts or {MOST_FOLDERS:,} folders")

    def _leads_on(self, folder: str) -> bool:
        file_policy = self._reach
        return not file_policy.check_denied(folder) and any(
            leads_to(grants[0], folder) for grants in (file_policy.reads, file_policy.writes)
        )

    def _level(self, path: str, project: str | None) -> Level:
        readable = not self._reach.check_read(path)
        writable = not self._reach.check_write_in(path, project)
        if writable and not readable:
            raise Unenforceable(f"{self._reach.show(path)} is writable but not readable")
        return Level(readable + writable)

    def _listing(self, folder: str, project: str | None) -> _Listing:
        try:
            status = os.stat(folder)
            version = status.st_ino, status.st_ctime_ns, project
            if (known := self._known.get(folder)) and known[0] == version:
                return known[1]
            listing = self._list(folder, folder if trusted.is_project(folder) else project)
        except OSError:  # A command could make it listable again, and find there what was never looked at.
            return _Listing(Level.HIDDEN, project, [], [])
        if status.st_ctime_ns < self._settled:
            self._known[folder] = version, listing
        return listing

    def _list(self, folder: str, project: str | None) -> _Listing:
        listing = _Listing(self._level(folder, project), project, [], [])
        if not os.path.isdir(folder) or not (listing.level or self._leads_on(folder)):
            return listing
        if folder.endswith("/.git") and listing.level == Level.WRITE and not os.path.lexists(f"{folder}/hooks"):
            os.mkdir(f"{folder}/hooks")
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
