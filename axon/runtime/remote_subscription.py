"""A subscription to a run that is not live in this process: it has ended, is queued, or is another process's."""

import asyncio
from collections import deque
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from axon.core.entries import Entry, Text
from axon.core.errors import StoreError
from axon.core.ids import root_of
from axon.core.states import ACTIVE
from axon.runtime.supervisor import Supervisor

if TYPE_CHECKING:
    from axon.store.backends.postgres_notify import DeltaChunk

POLL_SECONDS = 0.1
NOTIFIED_POLL_SECONDS = 1  # While notifications come, polling only has to find a process that has died.
MAX_UNREAD_CHUNKS = 4000
END_OF_LOG = 1 << 62


class _PartialMessage(NamedTuple):
    """A message whose deltas are being delivered."""

    last_delta: Any
    length: int  # How many of its characters the reader has.


class RemoteSubscription:
    """Reads a run's entries from the log, from after a position.

    On Postgres it delivers deltas too. It does so for each message whose first delta it received, and then for all
    of that message.
    """

    def __init__(self, supervisor: Supervisor, run_id: str, after: int, *, deltas: bool) -> None:
        self.ready: deque[Entry] = deque()
        self.run_id = run_id
        self._supervisor = supervisor
        self._pubsub = supervisor.pubsub
        self._start = after
        self._position = after
        self._wants_deltas = deltas
        self._notified = asyncio.Event()
        self._chunks: deque[DeltaChunk] = deque(maxlen=MAX_UNREAD_CHUNKS)
        self._partial_messages: dict[str, _PartialMessage] = {}
        self._whole_messages: set[str] = set()
        if self._pubsub:
            self._pubsub.listen(root_of(run_id), self._on_notification)

    async def fill(self) -> bool:
        """Waits until `ready` has an entry. Returns False if no more will come."""
        await asyncio.sleep(0)  # Reading a long log must not hold up other tasks.
        while not self.ready:
            self._notified.clear()
            with suppress(StoreError) if self._pubsub else nullcontext():  # The run may outlast a restart of Postgres.
                # The status is read first, so that a run which ends in between loses no entries.
                is_active = self._supervisor.status(self.run_id) in ACTIVE
                self._read_page()
                if self.ready:
                    break
                if not is_active:
                    return False
            await self._wait_for_news()
        return True

    def close(self) -> None:
        if self._pubsub:
            self._pubsub.leave(root_of(self.run_id), self._on_notification)
        self.ready.clear()

    async def _wait_for_news(self) -> None:
        seconds = POLL_SECONDS
        if self._pubsub and self._pubsub.is_listening:
            seconds = NOTIFIED_POLL_SECONDS
        elif self._pubsub:
            self._pubsub.listen(root_of(self.run_id), self._on_notification)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._notified.wait()

    def _on_notification(self, chunk: "DeltaChunk | None") -> None:
        if chunk and self._wants_deltas and chunk.delta.id.startswith(f"{self.run_id}."):
            # Chunks lag behind the log. One from before the reader's start may be of a message that it has whole.
            if chunk.after >= self._start:
                self._chunks.append(chunk)
        self._notified.set()

    def _read_page(self) -> None:
        """Delivers the next stored entries, each after the deltas that were sent before it."""
        page = self._supervisor.log.read_page(self.run_id, self._position)
        for entry, position in page:
            self._deliver_deltas(before=position)
            self._deliver(entry)
            self._position = position
        if not page:
            self._deliver_deltas(before=END_OF_LOG)

    def _deliver_deltas(self, before: int) -> None:
        while self._chunks and self._chunks[0].after < before:
            chunk = self._chunks.popleft()
            delta: Any = chunk.delta
            partial = self._partial_messages.get(delta.id)
            next_offset = partial.length if partial else 0
            if delta.id not in self._whole_messages and chunk.offset == next_offset:
                self._partial_messages[delta.id] = _PartialMessage(delta, next_offset + len(delta.payload.content))
                self.ready.append(delta)

    def _deliver(self, entry: Entry) -> None:
        if entry.type == "axon:agent:message" or entry.type == "axon:agent:thinking":
            self._finish_message(entry.id, entry.payload.content)
        elif entry.type == "engine:retry":
            self._forget_partial_messages(entry.run_id)
        self.ready.append(entry)

    def _finish_message(self, message_id: str, content: str) -> None:
        """Makes up for the last deltas of a message, which its stored entry may have overtaken."""
        self._whole_messages.add(message_id)
        partial = self._partial_messages.pop(message_id, None)
        if partial and len(content) > partial.length:
            self.ready.append(replace(partial.last_delta, payload=Text(content[partial.length :])))

    def _forget_partial_messages(self, run_id: str) -> None:
        self._partial_messages = {
            message_id: partial
            for message_id, partial in self._partial_messages.items()
            if partial.last_delta.run_id != run_id
        }
