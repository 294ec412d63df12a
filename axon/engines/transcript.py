"""A thread's messages in one protocol's encoding, cached from one request to the next."""

from collections.abc import Callable, Sequence

from axon.core.errors import InputError, ProviderError
from axon.core.messages import Assistant, Message
from axon.engines.base import ModelRequest

# The key, in an encoding cache, of how many of the first messages are sent without their reasoning.
_STALE_COUNT = object()

# Encodes one message. Empty bytes leave the message out.
Encoder = Callable[[Message, "Transcript"], bytes]


class Transcript:
    """The encoded messages of a thread, for one model.

    A thread normally only grows, so each message is encoded once. A request whose earlier messages differ, as after
    a middleware's edit, is encoded again from the first difference.
    """

    def __init__(self, model: str, stale_count: int) -> None:
        self._vendor = _vendor(model)
        self._stale_count = stale_count
        self._messages: list[Message] = []
        self._encoded: list[bytes] = []  # One for each of `_messages`.
        self._wire_ids: dict[str, str] = {}  # By Axon's own id of the call.
        self._used_wire_ids: set[str] = set()

    def wire_id(self, call_id: str) -> str:
        """The id by which the provider knows a call."""
        if call_id not in self._wire_ids:
            raise InputError(
                f"The model request holds the result of the call {call_id}, but not the reply that made the call. "
                "Keep or drop the two together."
            )
        return self._wire_ids[call_id]

    def is_own(self, message: Assistant) -> bool:
        """Whether the reply being encoded keeps its signatures and ids, which mean something only to their maker."""
        position = len(self._messages)
        return position >= self._stale_count and _vendor(message.model) == self._vendor

    def update(self, messages: Sequence[Message], encode: Encoder) -> list[bytes]:
        """Brings the transcript into line with `messages`, and returns their encodings."""
        self._truncate(self._common_length(messages))
        for message in messages[len(self._messages) :]:
            if isinstance(message, Assistant):
                self._assign_wire_ids(message)
            self._encoded.append(encode(message, self))
            self._messages.append(message)
        return list(filter(None, self._encoded))

    def _common_length(self, messages: Sequence[Message]) -> int:
        """How many of the first messages are the ones that were encoded."""
        known = self._messages
        if list(messages[: len(known)]) == known:  # The usual case, and quick, since lists compare by identity first.
            return len(known)
        for position, (old, new) in enumerate(zip(known, messages, strict=False)):
            if old != new:
                return position
        return len(messages)

    def _truncate(self, length: int) -> None:
        for message in self._messages[length:]:
            if isinstance(message, Assistant):
                for call in message.calls:
                    self._used_wire_ids.discard(self._wire_ids.pop(call.call_id, ""))
        del self._messages[length:]
        del self._encoded[length:]

    def _assign_wire_ids(self, message: Assistant) -> None:
        """Gives each call the provider's own id, or a new one if that is foreign, missing or already used."""
        for call in message.calls:
            wire_id = call.wire_id if self.is_own(message) else ""
            number = len(self._used_wire_ids)
            while not wire_id or wire_id in self._used_wire_ids:
                number += 1
                wire_id = f"c{number:08d}"  # Nine letters and digits pass the strictest provider.
            self._used_wire_ids.add(wire_id)
            self._wire_ids[call.call_id] = wire_id


def encode_messages(request: ModelRequest, model: str, encode: Encoder) -> list[bytes]:
    """The request's messages, encoded for `model` through the request's cache."""
    cache = request.encoding_cache
    if model not in cache:
        cache[model] = Transcript(model, cache.get(_STALE_COUNT, 0))
    transcript: Transcript = cache[model]
    return transcript.update(request.messages, encode)


def drop_stale_reasoning(request: ModelRequest, error: ProviderError) -> bool:
    """Recovers from a refusal of old reasoning: the replies so far are sent as if another provider had made them.

    Returns False for any other error, and if the reasoning has been dropped already.
    """
    if error.problem != "stale_reasoning":
        return False
    replies = [position for position, message in enumerate(request.messages) if isinstance(message, Assistant)]
    stale_count = replies[-1] + 1 if replies else 0
    if request.encoding_cache.get(_STALE_COUNT) == stale_count:
        return False
    request.encoding_cache.clear()
    request.encoding_cache[_STALE_COUNT] = stale_count
    return True


def _vendor(model: str) -> str:
    """A model's name without its last part. Behind a router, that includes the model's maker."""
    return model.rpartition("/")[0]
