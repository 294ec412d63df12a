"""What the protocols share in reading a stream: a reply that is complete is kept, whatever follows it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable

from axon.core.errors import ProviderError
from axon.engines.base import Listener, ModelResponse
from axon.engines.errors import cut_short

USAGE_SECONDS = 3  # How long a complete reply waits for its usage.


class Assembler(ABC):
    """Builds one reply from the events of its stream.

    It is `whole` once the finish signal has come, and has `ended` once the protocol's last event has.
    """

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.whole = self.ended = False
        self._deadline: asyncio.Timeout | None = None

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Takes the data of one event."""

    @abstractmethod
    def _build(self) -> ModelResponse:
        """The reply, once it is whole."""

    async def assemble(self, feeding: Awaitable[None]) -> ModelResponse:
        """The reply that `feeding` delivers. Once it is whole, no fault in the rest of the stream can lose it."""
        try:
            async with asyncio.timeout(None) as self._deadline:
                await feeding
        except (ProviderError, TimeoutError):
            if not self.whole:
                raise
        return self.finish()

    def finish(self) -> ModelResponse:
        """The reply. Raises `ProviderError` unless it is whole."""
        if not self.whole:
            raise cut_short()
        return self._build()

    def _mark_whole(self) -> None:
        self.whole = True
        if self._deadline:
            self._deadline.reschedule(asyncio.get_running_loop().time() + USAGE_SECONDS)
