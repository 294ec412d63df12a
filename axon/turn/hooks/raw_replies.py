"""Keeps providers' raw replies in memory for one turn, while a hook keeps them out of the log."""

from collections.abc import Sequence

from msgspec.structs import replace

from axon.core.messages import Assistant, Message
from axon.engines.base import ModelResponse


class RawReplies:
    """A turn's replies as its provider needs them back: with their reasoning, and with the text before a pause."""

    def __init__(self) -> None:
        self._latest: ModelResponse | None = None  # It is not yet in the history.
        self._by_seq: dict[int, ModelResponse] = {}

    def hold(self, response: ModelResponse | None) -> None:
        """Takes the reply that is about to be stored, or None if that will not be stored after all."""
        self._latest = response

    def forget_paused(self) -> None:
        """Drops the paused replies that the next one continues."""
        for seq, response in reversed(list(self._by_seq.items())):
            if response.stop != "pause":
                break
            del self._by_seq[seq]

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
            held = self._by_seq.get(seqs[index])
            if held and reply.model:  # One whose text or reasoning a provider has refused is no model's own.
                restored[index] = replace(reply, text=held.text, extra=held.extra)
        return restored
