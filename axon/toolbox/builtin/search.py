"""The tools that list and search a folder. Neither shows what may not be read."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from operator import attrgetter
from typing import Annotated

from msgspec import Meta

from axon.contracts.tool import tool
from axon.core.errors import ToolError
from axon.policy.files import FilePolicy
from axon.toolbox.builtin.matching import MAX_RESULTS, Finder, regex_finder, text_finder
from axon.toolbox.io import disk

LONGEST_LIST = 1000
DEEPEST = 100
_FIRST_READ = 1 << 16
_SKIPPED_FOLDERS = frozenset((".git", ".venv", "node_modules", "__pycache__"))


@tool(effect="read-local", access={"path": "list"})
def list_files(path: str = ".", recursive: bool = False) -> list[str]:
    """List a folder. A folder's name ends with /. It does not go down into .git, .venv or node_modules."""
    file_policy = disk.file_policy()
    names = []
    with closing(_walk(path, file_policy, recursive)) as entries:
        for _, entry, full_path in entries:
            if name := _listed_name(entry, full_path, path, file_policy):
                names.append(name)
            if len(names) > LONGEST_LIST:
                return [*names[:-1], f"[... cut after {LONGEST_LIST} names: list a smaller folder ...]"]
    return names


@tool(effect="read-local", access={"path": "list"})
def search_files(
    query: str, path: str = ".", regex: bool = False, max_results: Annotated[int, Meta(ge=1, le=MAX_RESULTS)] = 100
) -> list[str]:
    """Find the lines that hold a text, as PATH:LINE: TEXT. It skips binary files, .git, .venv and node_modules.

    Args:
        regex: Take query as a regular expression. Start it with (?i) to ignore case.
    """
    if not query:
        raise ToolError("query is empty. Give the text to look for.")
    find = regex_finder(query) if regex else text_finder(query)
    with closing(_matches(path, disk.file_policy(), find)) as matches:
        found = list(islice(matches, max_results + 1))
    if len(found) > max_results:
        found[-1] = f"[... cut after {max_results} results: narrow the search, or raise max_results ...]"
    return found


def files_under(path: str, file_policy: FilePolicy, recursive: bool) -> list[str]:
    """The path of everything in a folder that is not a folder. The caller must check that each may be read."""
    entries = _walk(path, file_policy, recursive)
    return [full_path for _, entry, full_path in entries if not entry.is_dir(follow_symlinks=False)]


def _listed_name(entry: os.DirEntry[str], path: str, root: str, file_policy: FilePolicy) -> str | None:
    """How a listing of `root` shows an entry, or None if it must not."""
    if file_policy.check_denied(path):
        return None
    if entry.is_symlink():
        target = os.path.realpath(path)
        is_folder = os.path.isdir(target)
    else:
        target = path
        is_folder = entry.is_dir()
    # A folder that may not be read is shown only as the way to something that may.
    if file_policy.check_read(target) and not (is_folder and _holds_readable(target, file_policy)):
        return None
    name = path.removeprefix(root.rstrip("/") + "/")
    return f"{name}/" if is_folder else name


def _holds_readable(folder: str, file_policy: FilePolicy) -> bool:
    if file_policy.check_list(folder):
        return False
    return any(not file_policy.check_read(path) for _, _, path in _walk(folder, file_policy, recursive=True))


def _matches(root: str, file_policy: FilePolicy, find: Finder) -> Generator[str, None, None]:
    """The lines of a search's result."""
    for folder, name, path in _files(root, file_policy):
        if file_policy.check_read(path):
            continue
        try:
            data = _read_start(folder, name)
        except OSError as error:
            yield f"[... {file_policy.show(path)} was not searched: {error.strerror} ...]"
            continue
        for number, line in find(data):
            yield f"{file_policy.show(path)}:{number}: {line}"
        if len(data) == disk.LARGEST_TEXT:
            yield f"[... only the first {disk.LARGEST_TEXT >> 20} MiB of {file_policy.show(path)} were searched ...]"


def _read_start(folder: int, name: str) -> bytes:
    """As much of a file as is searched. Of a binary file, it reads only enough to tell."""
    file = os.open(name, disk.FILE, dir_fd=folder)
    try:
        data = os.read(file, _FIRST_READ)
        if len(data) == _FIRST_READ and 0 not in data:
            data += os.read(file, disk.LARGEST_TEXT - len(data))
        return data
    finally:
        os.close(file)


def _files(root: str, file_policy: FilePolicy) -> Iterator[tuple[int, str, str]]:
    """The open folder, the name and the path of each regular file at or below `root`."""
    if os.path.isfile(root):
        with disk.parent_of(root) as (folder, name):
            yield folder, name, root
        return
    for folder, entry, path in _walk(root, file_policy, recursive=True):
        if entry.is_file(follow_symlinks=False):
            yield folder, entry.name, path


def _walk(
    root: str, file_policy: FilePolicy, recursive: bool
) -> Generator[tuple[int, os.DirEntry[str], str], None, None]:
    """Each entry in order of name, with its open folder and its whole path. No symlink is followed."""

    def visit(parent: int, name: str, path: str, depth: int) -> Iterator[tuple[int, os.DirEntry[str], str]]:
        folder = os.open(name, disk.FOLDER, dir_fd=parent)
        try:
            for entry in sorted(os.scandir(folder), key=attrgetter("name")):
                entry_path = f"{path}/{entry.name}"
                yield folder, entry, entry_path
                if recursive and entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED_FOLDERS:
                    if depth < DEEPEST and not file_policy.check_list(entry_path):
                        with suppress(PermissionError, FileNotFoundError):
                            yield from visit(folder, entry.name, entry_path, depth + 1)
        finally:
            os.close(folder)

    with disk.parent_of(root) as (parent, name):
        yield from visit(parent, name, root.rstrip("/"), depth=0)
