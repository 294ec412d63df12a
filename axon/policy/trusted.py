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

AXON_PACKAGE = os.path.dirname(os.path.dirname(__file__))
PROJECT_CODE = ("src", "server", "modules", "evals", "axon.toml")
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
    return sorted({os.path.realpath(folder) for folder in (sys.prefix, sys.base_prefix, AXON_PACKAGE, *sys.path)})


def linked_code(project: str | None, user_folders: Sequence[str]) -> Iterator[str]:
    """The targets of the symlinks among the project's code and the user's own."""
    roots = [f"{folder}/{name}" for folder in user_folders for name in _USER_CODE]
    if project:
        roots += [f"{project}/{name}" for name in PROJECT_CODE]
    for root in roots:
        names = [*glob("*", root_dir=root), *glob("*/*", root_dir=root)]
        for path in [*(f"{root}/{name}" for name in names), root]:
            if os.path.islink(path):
                yield os.path.realpath(path)


def moved_git_files(repository: str) -> list[str]:
    """What the repository keeps outside any `.git`: the folder that its `.git` leads to, and its `core.hooksPath`."""
    git = os.path.join(repository, ".git")
    git_folders = re.findall(r"^gitdir: ([^\n\0]+)", _read_if_possible(git))
    hooks_setting = r'^[ \t]*hooksPath[ \t]*=[ \t]*"?([^"#;\n\0]*[^"#;\s\0])'
    hook_folders = re.findall(hooks_setting, _read_if_possible(f"{git}/config"), re.IGNORECASE | re.MULTILINE)
    named = [git, *git_folders, *hook_folders]
    folders = [os.path.realpath(os.path.join(repository, os.path.expanduser(path))) for path in named]
    return [folder for folder in folders if not GIT.search(folder)]


def _read_if_possible(path: str) -> str:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        return Path(path).read_text("utf-8", "replace")
    return ""
