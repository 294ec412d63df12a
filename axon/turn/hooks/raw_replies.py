"""Keeps providers' raw replies in memory for one turn, while `on_output` keeps them out of the log."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from axon.core.messages import Assistant, Message


class RawReplies:
    """The `extra` of a turn's unchanged replies. A model needs its own reasoning back to go on after a tool call."""

    def __init__(self) -> None:
        self._latest: dict[str, Any] | None = None  # Its reply is not yet in the history.
        self._by_seq: dict[int, dict[str, Any]] = {}

    def hold(self, extra: dict[str, Any] | None) -> None:
        """Takes the `extra` of the reply that is about to be stored."""
        self._latest = extra

    def restore(self, messages: list[Message], seqs: Sequence[int]) -> list[Message]:
        """A history's messages, with what is held of each. `seqs` has the group of each, as `History` does."""
        if not (self._latest or self._by_seq):
            return messages
        replies = [(index, message) for index, message in enumerate(messages) if isinstance(message, Assistant)]
        if self._latest and replies:
            last_index, _ = replies[-1]
            self._by_seq[seqs[last_index]] = self._latest
        self._latest = None
        restored = list(messages)
        for index, reply in replies:
            if extra := self._by_seq.get(seqs[index]):
                restored[index] = replace(reply, extra=extra)
        return restored
