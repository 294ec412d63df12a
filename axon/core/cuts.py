"""Finds where a text may be cut. A hook that redacts a card number or an address would not know half of one."""

import re

LONGEST_VALUE = 100  # A longer word or number is cut where it was asked to be.

_WORD = re.compile(r"[\w@.+-]+")
_SEPARATOR = r"(?:[^\S\n]|[.-]){1,3}"
# A number may be written in groups. At either end of the text, a separator may have led to another group.
_NUMBER = re.compile(rf"(?:\A{_SEPARATOR})?\d+(?:{_SEPARATOR}\d+)*(?:{_SEPARATOR}\Z)?")


def cut_before(text: str, index: int) -> int:
    """The place of a cut at `index`, moved back to the start of the word or number that it would split."""
    for pattern in (_WORD, _NUMBER):
        index, _ = _span_across(pattern, text, index)
    return index


def cut_after(text: str, index: int) -> int:
    """The place of a cut at `index`, moved on to the end of the word or number that it would split."""
    for pattern in (_WORD, _NUMBER):
        _, index = _span_across(pattern, text, index)
    return index


def before_cut(text: str) -> str:
    """A text whose end was cut off, without its last word or number."""
    return text[: cut_before(text, len(text))]


def after_cut(text: str) -> str:
    """A text whose start was cut off, without its first word or number."""
    return text[cut_after(text, 0) :]


def _span_across(pattern: re.Pattern[str], text: str, index: int) -> tuple[int, int]:
    """The span of the match that a cut would split, or an empty one. A match at an end of the text may have gone on."""
    reach = 2 * LONGEST_VALUE
    for match in pattern.finditer(text, max(0, index - reach), index + reach):
        start, end = match.span()
        is_split = start < index < end or index == start == 0 or index == end == len(text)
        if is_split and end - start <= LONGEST_VALUE:
            return start, end
    return index, index
