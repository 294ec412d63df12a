"""`params.stop`, for every engine: a reply's text ends before the first of those sequences in it."""

from collections.abc import Sequence

from msgspec.structs import replace

from axon.core.errors import AxonError
from axon.engines.base import Listener, ModelResponse


class StopReached(AxonError):
    """Ends a request whose text has come to a stop sequence. Engines let an `AxonError` through as it is."""


class StopSequences(Listener):
    """Passes a reply on to another listener, and raises `StopReached` at a stop sequence. Thinking is not searched.

    Text that may be the start of a sequence is held back until what follows shows whether it is.
    """

    def __init__(self, sequences: Sequence[str], listener: Listener) -> None:
        self._sequences = sequences
        self._longest = max(map(len, sequences))
        self._initials = {sequence[0] for sequence in sequences}
        self._listener = listener
        self._held = ""
        self._text: list[str] = []
        self._thinking: list[str] = []

    def text(self, piece: str) -> None:
        text = self._held + piece
        stop = self._find(text)
        end = self._unfinished_from(text) if stop is None else stop
        self._held = text[end:]
        self._pass_on(text[:end])
        if stop is not None:
            raise StopReached

    def thinking(self, piece: str) -> None:
        self._thinking.append(piece)
        self._listener.thinking(piece)

    def reply_so_far(self) -> ModelResponse:
        """The reply, once `StopReached` has ended its request."""
        return ModelResponse("".join(self._text), "".join(self._thinking))

    def finish(self, response: ModelResponse) -> ModelResponse:
        """Takes a reply that has come to its own end. An engine need not have streamed it, so it is searched again."""
        stop = self._find(response.text)
        if stop is None:
            self._pass_on(self._held)
            return response
        return replace(response, text=response.text[:stop], calls=[], stop="end", extra=None)

    def _find(self, text: str) -> int | None:
        """Where the sequence that is completed first begins, so that it does not matter how the text was split."""
        found = [(start + len(sequence), start) for sequence in self._sequences if (start := text.find(sequence)) >= 0]
        return min(found)[1] if found else None

    def _unfinished_from(self, text: str) -> int:
        """Where the end of the text that more text could make into a sequence begins. If there is none, its length."""
        for start in range(max(len(text) - self._longest + 1, 0), len(text)):
            if text[start] in self._initials and any(sequence.startswith(text[start:]) for sequence in self._sequences):
                return start
        return len(text)

    def _pass_on(self, text: str) -> None:
        if text:
            self._text.append(text)
            self._listener.text(text)
