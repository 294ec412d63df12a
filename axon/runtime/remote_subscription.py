"""One reader's place in a run that has ended, is queued, or is another process's."""

import asyncio
from collections import deque
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from axon.core.entries import Entry, Text
from axon.core.errors import StoreError
from axon.core.ids import root_of
from axon.core.states import ACTIVE
from axon.runtime.supervisor import Supervisor

if TYPE_CHECKING:
    from axon.store.backends.postgres_notify import DeltaChunk

POLL_SECONDS = 0.1
RELAYED_POLL_SECONDS = 1  # With news coming, a look is only for a process that has died.
MOST_UNREAD = 4000


class RemoteSubscription:
    """On Postgres it has deltas too: of each message whose beginning it heard, and then all of that message."""

    def __init__(self, runs: Supervisor, run_id: str, after: int, *, deltas: bool) -> None:
        self.ready: deque[Entry] = deque()
        self.run_id = run_id
        self._runs, self._position, self._relay = runs, after, runs.pubsub
        self._start, self._deltas = after, deltas
        self._news = asyncio.Event()
        self._pieces: deque[DeltaChunk] = deque(maxlen=MOST_UNREAD)
        self._begun: dict[str, tuple[Any, int]] = {}  # A delta of each message, and how much of it has been given.
        self._ended: set[str] = set()
        if self._relay:
            self._relay.listen(root_of(run_id), self._hear)

    async def fill(self) -> bool:
        await asyncio.sleep(0)
        while not self.ready:
            self._news.clear()
            with suppress(StoreError) if self._relay else nullcontext():  # The run may outlast a restart of Postgres.
                is_going = self._runs.status(self.run_id) in ACTIVE
                if self._read():
                    continue
                if not is_going:
                    return False
            is_told = self._relay and self._relay.is_listening
            if self._relay and not is_told:
                self._relay.listen(root_of(self.run_id), self._hear)
            with suppress(TimeoutError):
                async with asyncio.timeout(RELAYED_POLL_SECONDS if is_told else POLL_SECONDS):
                    await self._news.wait()
        return True

    def close(self) -> None:
        if self._relay:
            self._relay.leave(root_of(self.run_id), self._hear)
        self.ready.clear()

    def _hear(self, piece: "DeltaChunk | None") -> None:
        """Pieces lag behind the log. One from before the reader's start may be of a message that it has whole."""
        if piece and self._deltas and piece.after >= self._start and piece.delta.id.startswith(f"{self.run_id}."):
            self._pieces.append(piece)
        self._news.set()

    def _read(self) -> bool:
        page = self._runs.log.read_page(self.run_id, self._position)
        for entry, position in page:
            self._give_pieces(position)
            self._give(entry)
            self._position = position
        if not page:
            self._give_pieces(1 << 62)
        return bool(page or self.ready)

    def _give_pieces(self, before: int) -> None:
        while self._pieces and self._pieces[0].after < before:
            piece = self._pieces.popleft()
            delta: Any = piece.delta
            if delta.id not in self._ended and piece.offset == self._begun.get(delta.id, (None, 0))[1]:
                self._begun[delta.id] = delta, piece.offset + len(delta.payload.content)
                self.ready.append(delta)

    def _give(self, entry: Entry) -> None:
        if entry.type == "axon:agent:message" or entry.type == "axon:agent:thinking":
            self._ended.add(entry.id)
            delta, given = self._begun.pop(entry.id, (None, 0))
            if delta and (rest := entry.payload.content[given:]):  # The entry was quicker than its last deltas.
                self.ready.append(replace(delta, payload=Text(rest)))
        elif entry.type == "engine:retry":
            self._begun = {id: begun for id, begun in self._begun.items() if begun[0].run_id != entry.run_id}
        self.ready.append(entry)
