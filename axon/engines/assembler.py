"""The base class for reading a protocol's stream. A reply that is complete is kept, whatever follows it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import ClassVar, Protocol

import msgspec

from axon.core.entries import Usage
from axon.core.errors import ProviderError, clip
from axon.engines.base import Listener, ModelResponse
from axon.engines.errors import incomplete_stream

USAGE_SECONDS = 3  # How long a complete reply waits for its usage.


class EventFramer(Protocol):
    """Splits a stream of bytes into events. At the end of the stream it is fed two newlines."""

    def feed(self, data: bytes, /) -> list[bytes]:
        """The data of each event that this chunk completes."""


class Assembler(ABC):
    """Builds one reply from the events of its stream.

    It is `complete` once the finish signal has come, and has `ended` once the protocol's last event has.
    """

    framer: ClassVar[Callable[[], EventFramer] | None] = None  # None is for server-sent events.

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.complete = False
        self.ended = False
        self._deadline: asyncio.Timeout | None = None

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Takes the data of one event."""

    @abstractmethod
    def _build(self) -> ModelResponse:
        """The reply, once it is complete."""

    def feed_all(self, events: list[bytes]) -> None:
        """Takes events that came together. The listener hears of their text together, which costs far less."""
        if len(events) == 1:
            self._feed_each(events)
            return
        listener = self.listener
        self.listener = batcher = _TextBatcher(listener)
        try:
            self._feed_each(events)
        finally:
            self.listener = listener
            batcher.flush()

    def _feed_each(self, events: list[bytes]) -> None:
        for event in events:
            try:
                self.feed(event)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                shown = clip(event.decode(errors="replace"))
                raise ProviderError(f"it sent an unreadable event ({error}): {shown}", transient=True) from None

    async def assemble(self, feeding: Awaitable[None]) -> ModelResponse:
        """The reply that `feeding` delivers. Once it is complete, no error in the rest of the stream can lose it."""
        try:
            async with asyncio.timeout(None) as self._deadline:
                await feeding
        except (ProviderError, TimeoutError):
            if not self.complete:
                raise
        return self.finish()

    def finish(self) -> ModelResponse:
        """The reply. Raises `ProviderError` unless it is complete."""
        if not self.complete:
            raise incomplete_stream()
        return self._build()

    def _mark_complete(self) -> None:
        """Notes the finish signal. The rest of the stream gets a short while to bring the usage."""
        self.complete = True
        if self._deadline:
            self._deadline.reschedule(asyncio.get_running_loop().time() + USAGE_SECONDS)


class _TextBatcher(Listener):
    """Holds pieces of text back from a listener until `flush`, or until there is other news, so that order is kept."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._pieces: list[str] = []

    def flush(self) -> None:
        if pieces := self._pieces:
            self._pieces = []
            self._listener.texts(pieces)

    def text(self, piece: str) -> None:
        self._pieces.append(piece)

    def accepted(self) -> None:
        self.flush()
        self._listener.accepted()

    def thinking(self, piece: str) -> None:
        self.flush()
        self._listener.thinking(piece)

    def other_output(self, piece: str) -> None:
        self.flush()
        self._listener.other_output(piece)

    def alive(self) -> None:
        self.flush()
        self._listener.alive()

    def working_silently(self) -> None:
        self.flush()
        self._listener.working_silently()

    def usage(self, usage: Usage) -> None:
        self.flush()
        self._listener.usage(usage)

    def finished(self) -> None:
        self.flush()
        self._listener.finished()
