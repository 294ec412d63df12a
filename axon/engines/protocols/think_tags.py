"""Separates the `<think>...</think>` block that some servers put at the start of a reply's text."""

from collections.abc import Callable
from typing import Literal

_OPENING = "<think>"
_CLOSING = "</think>"


class ThinkTagReader:
    """Passes the pieces of a reply on, as thinking or as text. It holds back what may be part of a tag."""

    def __init__(self, on_thinking: Callable[[str], None], on_text: Callable[[str], None]) -> None:
        self._on_thinking = on_thinking
        self._on_text = on_text
        self._place: Literal["before", "inside", "after"] = "before"
        self._held = ""
        self.is_done = False  # The answer has begun, so all further pieces are text, and need not be fed.

    def feed(self, piece: str) -> None:
        self._held += piece
        if self._place == "before":
            self._read_opening()
        if self._place == "inside":
            self._read_block()
        if self._place == "after":
            self._held = self._held.lstrip()
            self.flush()

    def flush(self) -> None:
        """Passes on what is held."""
        held = self._held
        self._held = ""
        if held and self._place == "inside":
            self._on_thinking(held)
        elif held:
            self.is_done = True
            self._on_text(held)

    def _read_opening(self) -> None:
        start = self._held.lstrip()
        if start.startswith(_OPENING):
            self._held = start.removeprefix(_OPENING)
            self._place = "inside"
        elif not _OPENING.startswith(start):
            self.flush()

    def _read_block(self) -> None:
        thinking, closing, rest = self._held.partition(_CLOSING)
        if closing:
            self._place = "after"
        else:
            last_bracket = thinking.rfind("<")
            if last_bracket >= 0 and _CLOSING.startswith(thinking[last_bracket:]):
                rest = thinking[last_bracket:]
                thinking = thinking[:last_bracket]
        self._held = rest
        if thinking:
            self._on_thinking(thinking)
