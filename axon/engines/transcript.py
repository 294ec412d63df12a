"""A thread's messages in one protocol's encoding, cached from one request to the next."""

import re
from collections.abc import Callable, Sequence

from axon.core.errors import InputError
from axon.core.messages import Assistant, Message, User
from axon.engines.base import ModelRequest

# Many chat templates insist that the user speaks first, and that the two sides take turns. These fill the gaps.
_NO_REPLY = Assistant("(No reply yet.)", calls=(), model="")
_NO_PROMPT = User("(Go on.)")

# The call ids that every model takes, and those of Mistral's models, which are known by a part of their names.
_PORTABLE_ID = r"[A-Za-z0-9_-]{1,40}"
_MISTRAL_ID = r"[A-Za-z0-9]{9}"
_MISTRAL_NAMES = ("stral", "xtral")

# Encodes one message. Empty bytes leave the message out.
Encoder = Callable[[Message, "Transcript"], bytes]


class Transcript:
    """The encoded messages of a thread, for one model, with roles that alternate and call ids that it takes.

    A thread normally only grows, so each message is encoded once. A request whose earlier messages differ, as after
    a middleware's edit, is encoded again from the first difference.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        self._vendor = _vendor(model)
        self._messages: list[Message] = []
        self._starts: list[int] = []  # For each of `_messages`, how many had been sent before it.
        self._sent: list[Message] = []  # Without the messages that are left out, and with those that fill gaps.
        self._encoded: list[bytes] = []  # One for each of `_sent`.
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
        """Whether a reply keeps its signatures and ids, which mean something only to their maker."""
        return _vendor(message.model) == self._vendor

    def update(self, messages: Sequence[Message], encode: Encoder) -> list[bytes]:
        """Brings the transcript into line with `messages`, and returns the encodings to send."""
        self._truncate(self._common_length(messages))
        for message in messages[len(self._messages) :]:
            self._append(message, encode)
        return self._encoded.copy()

    def _append(self, message: Message, encode: Encoder) -> None:
        if isinstance(message, Assistant):
            self._assign_wire_ids(message)
        encoded = encode(message, self)
        self._messages.append(message)
        self._starts.append(len(self._sent))
        if not encoded:
            return
        if filler := self._filler_before(message):
            self._sent.append(filler)
            self._encoded.append(encode(filler, self))
        self._sent.append(message)
        self._encoded.append(encoded)

    def _filler_before(self, message: Message) -> Message | None:
        """The message that must come first for the roles to alternate, if any."""
        previous = self._sent[-1] if self._sent else None
        if previous is None:
            return _NO_PROMPT if isinstance(message, Assistant) else None
        if not isinstance(previous, Assistant):
            return _NO_REPLY if isinstance(message, User) else None
        # A model follows its own reply only after a pause, and then nothing may come in between.
        return _NO_PROMPT if isinstance(message, Assistant) and not self.is_own(previous) else None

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
        if length == len(self._messages):
            return
        for message in self._messages[length:]:
            if isinstance(message, Assistant):
                for call in message.calls:
                    self._used_wire_ids.discard(self._wire_ids.pop(call.call_id, ""))
        start = self._starts[length]
        del self._sent[start:]
        del self._encoded[start:]
        del self._messages[length:]
        del self._starts[length:]

    def _assign_wire_ids(self, message: Assistant) -> None:
        """Gives each call the provider's own id, or a new one if that is foreign, invalid, missing or already used."""
        for call in message.calls:
            wire_id = call.wire_id if self._takes_id(call.wire_id, message) else ""
            number = len(self._used_wire_ids)
            while not wire_id or wire_id in self._used_wire_ids:
                number += 1
                wire_id = f"c{number:08d}"  # Nine letters and digits pass the strictest provider.
            self._used_wire_ids.add(wire_id)
            self._wire_ids[call.call_id] = wire_id

    def _takes_id(self, wire_id: str, message: Assistant) -> bool:
        """Whether a call can keep its id. One gateway serves models of many makers, each with its own rule."""
        if message.model == self._model:
            return True
        is_mistral = any(name in self._model.lower() for name in _MISTRAL_NAMES)
        return self.is_own(message) and bool(re.fullmatch(_MISTRAL_ID if is_mistral else _PORTABLE_ID, wire_id))


def encode_messages(request: ModelRequest, model: str, encode: Encoder) -> list[bytes]:
    """The request's messages, encoded for `model` through the request's cache."""
    cache = request.encoding_cache
    if model not in cache:
        cache[model] = Transcript(model)
    transcript: Transcript = cache[model]
    return transcript.update(request.messages, encode)


def _vendor(model: str) -> str:
    """A model's name without its last part. Behind a router, that includes the model's maker."""
    return model.rpartition("/")[0]
