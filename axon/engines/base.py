"""What every engine takes and gives. Vendor types go no further than the engines."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import Stop, Usage
from axon.core.messages import Assistant, Message, ToolDefinition
from axon.core.settings import Params

_FORGOTTEN = object()


class ModelRequest(Struct):
    """One model request. `messages` only ever grows, so an engine may keep their encoding in `encoding_cache`.

    With a `schema`, the reply should be JSON that fits it, and not a tool call.
    """

    system: str
    messages: Sequence[Message]
    tools: tuple[ToolDefinition, ...]
    params: Params
    encoding_cache: dict[object, Any]
    schema: dict[str, Any] | None = None

    def forget_reasoning(self) -> bool:
        """The replies so far go on as if another provider had made them. False means that they did already."""
        if self.encoding_cache.get(_FORGOTTEN) == len(self.messages):
            return False
        self.encoding_cache.clear()
        self.encoding_cache[_FORGOTTEN] = len(self.messages)
        return True

    def followed_by(self, message: Message) -> "ModelRequest":
        """A copy with one more message, which is no part of the thread, and so stays out of the thread's memo."""
        encoding_cache = {_FORGOTTEN: self.encoding_cache.get(_FORGOTTEN, 0)}
        return replace(self, messages=[*self.messages, message], encoding_cache=encoding_cache)


class RawCall(Struct):
    name: str = ""
    arguments: str = ""
    wire_id: str = ""
    extra: dict[str, Any] | None = None


class ModelResponse(Struct):
    text: str = ""
    thinking: str = ""
    calls: list[RawCall] = []
    stop: Stop = "end"
    usage: Usage = Usage()
    extra: dict[str, Any] | None = None


class Listener(Protocol):
    """What an engine tells of a stream as it comes. A method may raise, which ends the request."""

    def accepted(self) -> None:
        """The provider has taken the request."""

    def text(self, piece: str) -> None: ...

    def thinking(self, piece: str) -> None: ...

    def unshown(self, piece: str) -> None:
        """Output that is neither text nor thinking, such as part of a call's arguments."""

    def alive(self) -> None:
        """The model is at work, though no output shows it."""

    def counted(self, usage: Usage) -> None:
        """The provider's own count of the request so far."""

    def finished(self) -> None:
        """The finish signal has come, so no more tokens are due."""


class Engine(Protocol):
    async def stream(self, turn: ModelRequest, listener: Listener) -> ModelResponse:
        """Reports tokens as they come. Raises `ProviderError` unless the reply properly ends."""


class Transcript:
    """A thread in one model's protocol. Each message is encoded once, however long the thread gets."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.parts: list[bytes] = []
        self.wire_ids: dict[str, str] = {}
        self._taken: set[str] = set()
        self._read = self._forgotten = 0

    @classmethod
    def of(cls, turn: ModelRequest, model: str, encode: Callable[[Message, "Transcript"], bytes]) -> "Transcript":
        self: Transcript = turn.encoding_cache.get(model) or turn.encoding_cache.setdefault(model, cls(model))
        self._forgotten = turn.encoding_cache.get(_FORGOTTEN, 0)
        for message in turn.messages[self._read :]:
            if isinstance(message, Assistant):
                self._name_calls(message)
            if part := encode(message, self):
                self.parts.append(part)
            self._read += 1
        return self

    def is_own(self, message: Assistant) -> bool:
        """Signatures and ids mean something only to their maker. Behind a router, that is the vendor."""
        return self._read >= self._forgotten and message.model.rpartition("/")[0] == self.model.rpartition("/")[0]

    def _name_calls(self, message: Assistant) -> None:
        for call in message.calls:
            wire_id = call.wire_id if self.is_own(message) else ""
            number = len(self._taken)
            while not wire_id or wire_id in self._taken:
                number += 1
                wire_id = f"c{number:08d}"  # Nine letters and digits pass the strictest provider.
            self._taken.add(wire_id)
            self.wire_ids[call.call_id] = wire_id
