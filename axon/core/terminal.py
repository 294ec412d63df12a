"""Text for a terminal: escaping the characters that would control it, and measuring width."""

import re
from unicodedata import east_asian_width

_CONTROL = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_STYLE_OR_CONTROL = re.compile(r"(\x1b\[[0-9;]*[mK]|\r)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """The text with an escape, such as `\\x1b`, in place of each control character."""
    return _CONTROL.sub(_escape, text)


def styled(text: str) -> str:
    """As `escape_controls`, but colours and redrawing a line still work. It is for what a script prints."""
    return _STYLE_OR_CONTROL.sub(lambda match: match[1] or _escape(match), text)


def escape_invisible(json: str) -> str:
    """JSON with escapes for the characters that hide or reorder text."""
    if json.isprintable():
        return json
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in json)


def one_line(text: str) -> str:
    """The text with single spaces for its white space, and its control characters escaped."""
    return escape_controls(" ".join(text.split()))


def width(text: str) -> int:
    """How many columns of a terminal the text takes up."""
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def fit(text: str, columns: int) -> str:
    """The longest start of the text that is no wider than `columns`."""
    used = 0
    for position, character in enumerate(text):
        used += width(character)
        if used > columns:
            return text[:position]
    return text


def _escape(match: re.Match[str]) -> str:
    return f"\\x{ord(match[0]):02x}"
