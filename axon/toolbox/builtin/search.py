"""Listing and searching folders. Neither shows what may not be read."""

import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta

from axon.contracts.tool import tool
from axon.core.errors import ToolError, clip
from axon.policy.files import FilePolicy
from axon.toolbox.io import disk

LONGEST_LIST = 1000
DEEPEST = 100
PATTERN_SECONDS = 5
MOST_REPEATS = 100_000
_NOISE = frozenset((".git", ".venv", "node_modules", "__pycache__"))


@tool(effect="read-local", access={"path": "list"})
def list_files(path: str = ".", recursive: bool = False) -> list[str]:
    """List a folder. A folder's name ends with /. It does not go down into .git, .venv or node_modules."""
    file_policy = disk.file_policy()
    names = []
    with closing(_walk(path, file_policy, recursive)) as found:
        for _, entry, full in found:
            target = os.path.realpath(full) if entry.is_symlink() else full
            is_folder = os.path.isdir(target) if entry.is_symlink() else entry.is_dir()
            if not file_policy.check_denied(full) and (
                not file_policy.check_read(target) or (is_folder and _holds_any(target, file_policy))
            ):
                names.append(full[len(path.rstrip("/")) + 1 :] + "/" * is_folder)
            if len(names) > LONGEST_LIST:
                return [*names[:-1], f"[... cut after {LONGEST_LIST} names: list a smaller folder ...]"]
    return names


@tool(effect="read-local", access={"path": "list"})
def search_files(
    query: str, path: str = ".", regex: bool = False, max_results: Annotated[int, Meta(ge=1, le=10_000)] = 100
) -> list[str]:
    """Find the lines that hold a text, as PATH:LINE: TEXT. It skips binary files, .git, .venv and node_modules.

    Args:
        regex: Take query as a regular expression. Start it with (?i) to ignore case.
    """
    if not query:
        raise ToolError("query is empty. Give the text to look for.")
    with closing(_matches(path, disk.file_policy(), _pattern(query) if regex else _literal(query))) as matches:
        found = list(islice(matches, max_results + 1))
    if len(found) > max_results:
        found[-1] = f"[... cut after {max_results} results: narrow the search, or raise max_results ...]"
    return found


def _holds_any(folder: str, file_policy: FilePolicy) -> bool:
    """A folder that may not be read is shown only as the way to something that may."""
    return not file_policy.check_list(folder) and any(
        not file_policy.check_read(full) for _, _, full in _walk(folder, file_policy, recursive=True)
    )


# From a file's bytes to the number and text of each line that matches.
Finder = Callable[[bytes], list[tuple[int, str]]]


def _literal(query: str) -> Finder:
    needle = query.partition("\n")[0].encode(errors="replace")  # Most files lack it, and need no decoding.
    search = re.compile(re.escape(query)).search
    return lambda data: _lines(_text(data), search) if needle in data else []


def _pattern(query: str) -> Finder:
    import regex  # Unlike `re`, it can be given up on, and lets other threads run.

    if _repeats(query) > MOST_REPEATS:  # Compiling it would spell each one out.
        raise ToolError(f"The counts in that regular expression multiply to over {MOST_REPEATS:,}. Use + or *.")
    try:
        pattern = regex.compile(query, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"query is not a regular expression: {error}.") from None

    def search(text: str, at: int) -> Any:
        """The whole text is searched at once, for speed. A match that leaves its line is tried on that line alone."""
        while (match := pattern.search(text, at, timeout=PATTERN_SECONDS)) and "\n" in match[0]:
            for _ in range(match[0].count("\n")):
                start = max(at, text.rfind("\n", 0, match.start()) + 1)
                end = text.find("\n", start) % (len(text) + 1)
                if within := pattern.search(text, start, end, timeout=PATTERN_SECONDS):
                    return within
                if (at := end + 1) >= len(text):
                    return None
        return match if match and not (match.start() == len(text) and text.endswith("\n")) else None

    def find(data: bytes) -> list[tuple[int, str]]:
        try:
            return _lines(_text(data), search)
        except TimeoutError:
            raise ToolError(
                f"That regular expression took over {PATTERN_SECONDS} s on one file. Simplify it."
            ) from None

    return find


def _repeats(query: str) -> int:
    """The largest product of counts that are inside one another."""
    levels, last = [1], 1
    for token, count in re.findall(r"(\\.|\[\^?\]?(?:\\.|[^\]\\]){0,999}\]|\{(\d{1,99})|.)", query, re.DOTALL):
        if token == "(":
            levels.append(1)
        last = last * (int(count) or 1) if count else levels.pop() if token == ")" and len(levels) > 1 else 1
        levels[-1] = max(levels[-1], last)
    return max(levels)


def _text(data: bytes) -> str:
    return "" if 0 in data else data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _lines(text: str, search: Callable[[str, int], Any]) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    at, number = 0, 1
    while at < len(text) and len(found) <= 10_000 and (match := search(text, at)):
        start = text.rfind("\n", 0, match.start()) + 1
        end = text.find("\n", match.start()) % (len(text) + 1)
        number += text.count("\n", at, start)
        found.append((number, clip(text[max(start, match.start() - 150) : min(end, match.start() + 400)], 300)))
        at, number = end + 1, number + 1
    return found


def _matches(path: str, file_policy: FilePolicy, find: Finder) -> Generator[str, None, None]:
    for folder, name, full in _files(path, file_policy):
        if file_policy.check_read(full):
            continue
        try:
            file = os.open(name, disk.FILE, dir_fd=folder)
            try:
                data = os.read(file, 1 << 16)
                if len(data) == 1 << 16 and 0 not in data:
                    data += os.read(file, disk.LARGEST_TEXT - len(data))
            finally:
                os.close(file)
        except OSError as error:
            yield f"[... {file_policy.show(full)} was not searched: {error.strerror} ...]"
            continue
        for number, line in find(data):
            yield f"{file_policy.show(full)}:{number}: {line}"
        if len(data) == disk.LARGEST_TEXT:
            yield f"[... only the first {disk.LARGEST_TEXT >> 20} MiB of {file_policy.show(full)} were searched ...]"


def _files(path: str, file_policy: FilePolicy) -> Iterator[tuple[int, str, str]]:
    if os.path.isfile(path):
        with disk.parent_of(path) as (folder, name):
            yield folder, name, path
        return
    for folder, entry, full in _walk(path, file_policy, recursive=True):
        if entry.is_file(follow_symlinks=False):
            yield folder, entry.name, full


def files_under(path: str, file_policy: FilePolicy, recursive: bool) -> list[str]:
    return [full for _, entry, full in _walk(path, file_policy, recursive) if not entry.is_dir(follow_symlinks=False)]


def _walk(
    path: str, file_policy: FilePolicy, recursive: bool
) -> Generator[tuple[int, os.DirEntry[str], str], None, None]:
    """Each entry in order of name, with its open folder and its whole path."""

    def visit(above: int, name: str, path: str, depth: int) -> Iterator[tuple[int, os.DirEntry[str], str]]:
        folder = os.open(name, disk.FOLDER, dir_fd=above)
        try:
            for entry in sorted(os.scandir(folder), key=attrgetter("name")):
                yield folder, entry, (full := f"{path}/{entry.name}")
                if recursive and entry.is_dir(follow_symlinks=False) and entry.name not in _NOISE:
                    if depth < DEEPEST and not file_policy.check_list(full):
                        with suppress(PermissionError, FileNotFoundError):
                            yield from visit(folder, entry.name, full, depth + 1)
        finally:
            os.close(folder)

    with disk.parent_of(path) as (above, name):
        yield from visit(above, name, path.rstrip("/"), 0)
