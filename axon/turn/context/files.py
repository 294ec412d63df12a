"""Context files: those that an agent's `files` setting puts in its system prompt."""

import os
import re
from collections.abc import Iterator

from axon.catalog.config import expand_path
from axon.core.errors import ConfigError, clip
from axon.policy.files import FilePolicy, Glob, alternatives
from axon.toolbox.builtin.search import files_under

MAX_CHARACTERS = 1 << 20  # Of all the files together.


def context_files_section(patterns: tuple[str, ...], place: str, file_policy: FilePolicy, notes: list[str]) -> str:
    """The files as Markdown. `place` is where the patterns are set, and what is left out is added to `notes`."""
    blocks = []
    unreadable = []
    room = MAX_CHARACTERS
    for path in _find_all(patterns, place, file_policy, notes):
        name = file_policy.show(path)
        content = _read_text(path, room + 1)
        if content is None:
            unreadable.append(name)
            continue
        room -= len(content)
        if room < 0:
            raise ConfigError(
                f"{place}: files come to over {MAX_CHARACTERS:,} characters, at {name}. "
                "Narrow the patterns, or give the agent read_file."
            )
        blocks.append(f"### {name}\n{_fenced(content)}")
    if unreadable:
        notes.append(f"{place}: left out of files, as not readable UTF-8 text: {clip(', '.join(unreadable), 300)}")
    return "\n\n".join(["## Context files", *blocks]) if blocks else ""


def _find_all(patterns: tuple[str, ...], place: str, file_policy: FilePolicy, notes: list[str]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns:
        expanded = expand_path(pattern, f"{place}: files")
        matched = {path for each in alternatives(expanded) for path in _find(each, file_policy)}
        if not matched:
            notes.append(f"{place}: {pattern!r} in files matches nothing that may be read from {file_policy.workdir}.")
        found |= matched
    return sorted(found)


def _find(pattern: str, file_policy: FilePolicy) -> Iterator[str]:
    """The real paths of the files that match, as far as the file rules let the run read them."""
    for path, real_path in _candidates(pattern, file_policy):
        if not file_policy.check_denied(path) and not file_policy.check_read(real_path):
            yield real_path


def _candidates(pattern: str, file_policy: FilePolicy) -> Iterator[tuple[str, str]]:
    """Each file that matches: its path as written, and with links resolved."""
    # A file of that very name comes first, since one such as app/[id]/page.tsx looks like a pattern.
    if "\0" not in pattern and os.path.isfile(file_policy.resolve(pattern)):
        yield os.path.join(file_policy.workdir, pattern), file_policy.resolve(pattern)
        return
    glob = Glob(pattern, file_policy.workdir)
    if not os.path.isdir(glob.base) or file_policy.check_list(glob.base):
        return
    regex = re.compile(glob.pattern, re.DOTALL)
    for path in files_under(glob.base, file_policy, glob.is_plain or _matches_subfolders(pattern)):
        if regex.match(path) and os.path.isfile(path):
            yield path, os.path.realpath(path)


def _matches_subfolders(pattern: str) -> bool:
    """Whether a pattern reaches below the folder that its first wildcard is in."""
    before_wildcard = re.split(r"[*?\[]", pattern)[0]
    return "**" in pattern or "/" in pattern[len(before_wildcard) :]


def _read_text(path: str, max_characters: int) -> str | None:
    """The start of a file, or None if it is not readable text."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(max_characters)
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else text


def _fenced(content: str) -> str:
    """A code block whose fence is longer than any inside it."""
    longest_inside = max(map(len, re.findall("```+", content)), default=2)
    fence = "`" * (longest_inside + 1)
    return f"{fence}\n{content.rstrip()}\n{fence}"
