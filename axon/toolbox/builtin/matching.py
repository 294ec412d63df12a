"""Finds the lines of a file that hold a text, or match a regular expression."""

import re
from collections.abc import Callable
from typing import Any

from axon.core.cuts import cut_before
from axon.core.errors import ToolError, clip

PATTERN_SECONDS = 5
MAX_REPEATS = 100_000
MAX_RESULTS = 10_000
# An escape, a set of characters, the start of a count such as {3,5}, or any other character.
_REGEX_TOKEN = r"(\\.|\[\^?\]?(?:\\.|[^\]\\]){0,999}\]|\{(\d{1,99})|.)"

Finder = Callable[[bytes], list[tuple[int, str]]]  # From a file's bytes to the number and text of each matching line.
Search = Callable[[str, int], Any]  # From a text and an index in it to the next match, or None.


def text_finder(query: str) -> Finder:
    needle = query.partition("\n")[0].encode(errors="replace")
    search = re.compile(re.escape(query)).search

    def find(data: bytes) -> list[tuple[int, str]]:
        if needle not in data:  # Most files lack it, and need no decoding.
            return []
        return _matching_lines(data, search)

    return find


def regex_finder(query: str) -> Finder:
    import regex  # Unlike `re`, it has a timeout, and lets other threads run.

    if _largest_repeat(query) > MAX_REPEATS:  # Compiling it would spell each one out.
        raise ToolError(f"The counts in that regular expression multiply to over {MAX_REPEATS:,}. Use + or *.")
    try:
        pattern = regex.compile(query, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"query is not a regular expression: {error}.") from None

    def find(data: bytes) -> list[tuple[int, str]]:
        try:
            return _matching_lines(data, lambda text, index: _search_within_lines(pattern, text, index))
        except TimeoutError:
            raise ToolError(
                f"That regular expression took over {PATTERN_SECONDS} s on one file. Simplify it."
            ) from None

    return find


def _search_within_lines(pattern: Any, text: str, index: int) -> Any:
    """The next match that lies within one line.

    The whole text is searched at once, for speed. Where a match spans lines, each of them is tried alone.
    """
    while match := pattern.search(text, index, timeout=PATTERN_SECONDS):
        if "\n" not in match[0]:
            is_past_last_line = match.start() == len(text) and text.endswith("\n")
            return None if is_past_last_line else match
        for _ in range(match[0].count("\n")):
            start = max(index, _line_start(text, match.start()))
            end = _line_end(text, start)
            if match_in_line := pattern.search(text, start, end, timeout=PATTERN_SECONDS):
                return match_in_line
            index = end + 1
            if index >= len(text):
                return None
    return None


def _largest_repeat(query: str) -> int:
    """The largest product of counts that are inside one another: 12 for `(a{3}){4}`."""
    open_groups = [1]  # The largest product so far in each, outermost first.
    latest = 1  # The product for what a count would now apply to.
    for token, count in re.findall(_REGEX_TOKEN, query, re.DOTALL):
        if token == "(":
            open_groups.append(1)
        if count:
            latest *= int(count) or 1
        elif token == ")" and len(open_groups) > 1:
            latest = open_groups.pop()
        else:
            latest = 1
        open_groups[-1] = max(open_groups[-1], latest)
    return max(open_groups)


def _matching_lines(data: bytes, search: Search) -> list[tuple[int, str]]:
    if 0 in data:  # It is a binary file.
        return []
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    found: list[tuple[int, str]] = []
    index = 0
    number = 1
    while index < len(text) and len(found) <= MAX_RESULTS and (match := search(text, index)):
        position = match.start()
        start = _line_start(text, position)
        end = _line_end(text, position)
        number += text.count("\n", index, start)
        excerpt = text[cut_before(text, max(start, position - 150)) : min(end, position + 400)]
        found.append((number, clip(excerpt, 300)))
        index = end + 1
        number += 1
    return found


def _line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def _line_end(text: str, index: int) -> int:
    end = text.find("\n", index)
    return len(text) if end < 0 else end
