"""The engine interface: what every engine takes and returns. Vendor types go no further than the engines."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import Stop, Usage
from axon.core.errors import ProviderError
from axon.core.messages import Message, ToolDefinition
from axon.core.settings import Params


class ModelRequest(Struct, frozen=True):
    """One request to a model. To change it, make a copy with `replace`."""

    system: str
    messages: Sequence[Message]
    tools: tuple[ToolDefinition, ...]
    params: Params
    encoding_cache: dict[object, Any]  # Lasts as long as the thread's history does. See `Transcript`.
    schema: dict[str, Any] | None = None  # If set, the reply should be JSON that fits it, and not a tool call.

    def replace(self, **changes: Any) -> "ModelRequest":
        """A copy with some fields changed."""
        return replace(self, **changes)


class RawCall(Struct):
    """A tool call as the model wrote it, before its arguments are parsed."""

    name: str = ""
    arguments: str = ""  # JSON text.
    wire_id: str = ""  # The provider's own id for the call.
    extra: dict[str, Any] | None = None  # What the provider wants sent back with the call, such as a signature.


class ModelResponse(Struct):
    """A model's complete reply to one request."""

    text: str = ""
    thinking: str = ""
    calls: list[RawCall] = []
    stop: Stop = "end"
    usage: Usage = Usage()
    extra: dict[str, Any] | None = None  # What the provider wants sent back with the reply, such as signed reasoning.
    service_tier: str | None = None  # The tier that served it, such as "priority", which decides its rates.
    refusal: str | None = None  # The provider's reason, if it refused and gave one apart from the text.


class Listener:
    """Receives the progress of a reply while it streams. This base class ignores all of it.

    A method may raise, which ends the request.
    """

    def accepted(self) -> None:
        """The provider has taken the request."""

    def text(self, piece: str) -> None:
        """More of the reply's text has come."""

    def texts(self, pieces: list[str]) -> None:
        """Several pieces of text have come at once. A listener may have a cheaper way than to take each in turn."""
        for piece in pieces:
            self.text(piece)

    def thinking(self, piece: str) -> None:
        """More of the model's reasoning has come."""

    def other_output(self, piece: str) -> None:
        """Output has come that is neither text nor thinking, such as part of a call's arguments."""

    def alive(self) -> None:
        """The model is at work, though no output shows it."""

    def working_silently(self) -> None:
        """The model has begun work that may show nothing for long. It gets as much time as for its first token."""

    def usage(self, usage: Usage) -> None:
        """The provider has sent its own count of the request so far."""

    def finished(self) -> None:
        """The finish signal has come, so no more tokens are due."""


class Engine(Protocol):
    """A client of one model. Retries, deadlines, budgets and prices are not its concern.

    It may also define `async def recover(request, error) -> bool`: see the function `recover`.
    """

    async def stream(self, request: ModelRequest, listener: Listener, /) -> ModelResponse:
        """Makes one attempt, and reports tokens as they come. Raises `ProviderError` unless the reply properly ends."""


async def recover(engine: Engine, request: ModelRequest, error: ProviderError) -> bool:
    """Lets an engine adapt to an error that will not be retried. True means that the request may now succeed."""
    method = getattr(engine, "recover", None)
    return method is not None and bool(await method(request, error))
