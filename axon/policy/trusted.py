"""Trusted files: those that Axon or git would later load and obey, outside any sandbox."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from glob import glob
from pathlib import Path

# Each of these names makes a folder mean something by merely being there.
GIT = re.compile(r"/\.git(?:/|$)", re.IGNORECASE)
GIT_SETTINGS = re.compile(
    r"/\.git(?:/(?:modules|worktrees)/.+?)?/(?:hooks|config|config\.worktree|commondir)(?:/|$)",
    re.IGNORECASE | re.DOTALL,
)
PROJECT_FILE = re.compile(r"/axon\.toml$", re.IGNORECASE)
AGENTS_FOLDER = re.compile(r"/axe/agents(?:/|$)", re.IGNORECASE)

PROJECT_CODE = ("src", "server", "modules", "axon.toml")
_USER_CODE = ("agents", "modules", "skills", "config.toml")


def is_project(folder: str) -> bool:
    return os.path.isfile(f"{folder}/axon.toml")


def nearest_project(path: str) -> str | None:
    """The root of the innermost project that holds `path`."""
    while not is_project(path):
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)
    return path


def python_folders() -> list[str]:
    """Where this Python, and so Axon, imports from."""
    package = os.path.dirname(os.path.dirname(__file__))
    return sorted({os.path.realpath(folder) for folder in (sys.prefix, sys.base_prefix, package, *sys.path)})


def linked_code(project: str | None, user_folders: Sequence[str]) -> Iterator[str]:
    """Where the symlinks among the project's code and the user's own lead."""
    shelves = [f"{folder}/{name}" for folder in user_folders for name in _USER_CODE]
    if project:
        shelves += [f"{project}/{name}" for name in PROJECT_CODE]
    for index in shelves:
        for name in [*glob("*", root_dir=index), *glob("*/*", root_dir=index)]:
            if os.path.islink(f"{index}/{name}"):
                yield os.path.realpath(f"{index}/{name}")
        if os.path.islink(index):
            yield os.path.realpath(index)


def moved_git_files(repository: str) -> list[str]:
    """What the repository keeps outside any `.git`: the folder that its `.git` leads to, and its `core.hooksPath`."""
    git = os.path.join(repository, ".git")
    named = [git, *re.findall(r"^gitdir: ([^\n\0]+)", _read(git))]
    hooks = r'^[ \t]*hooksPath[ \t]*=[ \t]*"?([^"#;\n\0]*[^"#;\s\0])'
    named += re.findall(hooks, _read(f"{git}/config"), re.IGNORECASE | re.MULTILINE)
    folders = [os.path.realpath(os.path.join(repository, os.path.expanduser(each))) for each in named]
    return [folder for folder in folders if not GIT.search(folder)]


def _read(path: str) -> str:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        return Path(path).read_text("utf-8", "replace")
    return ""
