"""Keeps text from driving the terminal."""

import re
from unicodedata import east_asian_width

_CONTROL = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_STYLE_OR_CONTROL = re.compile(r"(\x1b\[[0-9;]*[mK]|\r)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Control characters, spelled out."""
    return _CONTROL.sub(_spell, text)


def styled(text: str) -> str:
    """For what a script prints, which is often a model's text: colours and redrawing a line still work."""
    return _STYLE_OR_CONTROL.sub(lambda match: match[1] or _spell(match), text)


def escape_invisible(json: str) -> str:
    """JSON with escapes for the characters that hide or reorder text."""
    return json if json.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in json)


def one_line(text: str) -> str:
    return escape_controls(" ".join(text.split()))


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(character) in "WF") for character in text)


def fit(text: str, columns: int) -> str:
    used = 0
    return "".join(character for character in text[: max(columns, 0)] if (used := used + width(character)) <= columns)


def _spell(match: re.Match[str]) -> str:
    return f"\\x{ord(match[0]):02x}"
