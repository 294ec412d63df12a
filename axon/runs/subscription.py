"""A subscription: one reader's place in the entries of a run in this process."""

import asyncio
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol

from msgspec.structs import replace

from axon.core.entries import Entry, Text
from axon.core.ids import is_within
from axon.runs.run import BaseRun

BACKLOG_BYTES = 4 << 20
_ENTRY_BYTES = 150


class Feed(Protocol):
    """The entries that one reader gets of a run."""

    run_id: str
    ready: deque[Entry]

    async def fill(self) -> bool:
        """Waits until `ready` holds an entry. False means that there are no more."""

    def close(self) -> None:
        """Says that nobody reads it any more."""


class Subscription:
    """The entries of a run and all below it, for one reader. It never slows the run.

    A reader that falls far behind catches up from the log. The deltas that it gets of a message are always that
    message's beginning, with no gap.

    Args:
        after: The position in the log at which it joins late. Otherwise it starts at the run's start.
        so_far: A message that has begun by then comes as one delta, and then goes on.
    """

    def __init__(self, run: BaseRun, *, deltas: bool = True, after: int | None = None, so_far: bool = False) -> None:
        self.ready: deque[Entry] = deque()
        self.run_id = run.id
        self._run = run
        self._wants_deltas = deltas
        self._wants_text_so_far = so_far
        self._position = after or run.span[0]
        self._unread_bytes = 0
        self._is_behind = after is not None or run.is_resumed
        self._is_replaying_deltas = deltas and after is None and run.is_resumed
        self._missed: set[str] = set()  # The ids of the messages whose first deltas it did not get.
        self._has_news = asyncio.Event()
        run.subscribers.append(self)
        run.delivered.add_done_callback(self._wake)

    async def fill(self) -> bool:
        """Waits until `ready` holds an entry. False means that the run has no more."""
        while not self.ready:
            if self._is_behind:
                await self._read_from_log()
            elif not self._run.delivered.done():
                self._has_news.clear()
                await self._has_news.wait()
            elif self._run.store_error:
                raise self._run.store_error
            else:
                return False
        return True

    def receive(self, entry: Entry, position: int, size: int) -> None:
        if position > self._position and self._make_room(size + _ENTRY_BYTES):
            self._position = position
            self.ready.append(entry)

    def receive_deltas(self, deltas: list[Entry], size: int) -> None:
        is_wanted = self._wants_deltas and deltas[0].id not in self._missed
        if is_wanted and self._make_room(size + len(deltas) * _ENTRY_BYTES):
            self.ready.extend(deltas)

    def close(self) -> None:
        """For a reader that has gone."""
        if self in self._run.subscribers:
            self._run.subscribers.remove(self)
        self._run.delivered.remove_done_callback(self._wake)
        self.ready.clear()

    async def _read_from_log(self) -> None:
        page, self._position = self._run.log.read_run(self.run_id, self._position, self._run.span[1])
        if page:
            self.ready.extend(_with_deltas(page, self._run) if self._is_replaying_deltas else page)
            await asyncio.sleep(0)  # A long catch-up must not keep the loop to itself.
            return
        self._is_behind = False
        self._is_replaying_deltas = False
        self._missed = set(self._run.streaming)
        if self._wants_text_so_far:
            self._add_text_so_far()

    def _add_text_so_far(self) -> None:
        self._wants_text_so_far = False
        self._missed = set()
        for first_delta, pieces in self._run.streaming.values():
            if is_within(first_delta.id, self.run_id):
                self.ready.append(replace(first_delta, payload=Text("".join(pieces))))

    def _wake(self, _: object) -> None:
        self._has_news.set()

    def _make_room(self, size: int) -> bool:
        """Counts bytes that are about to be ready. False means that the reader is too far behind to be given them."""
        if self._is_behind:
            return False
        if not self.ready:
            self._unread_bytes = 0
            self._has_news.set()
        elif self._unread_bytes > BACKLOG_BYTES:
            self._is_behind = True
            return False
        self._unread_bytes += size
        return True


def _with_deltas(page: list[Entry], run: BaseRun) -> Iterator[Any]:
    """A replayed script that adds up deltas must get the same text as before, so each message brings one.

    Only a replay can tell whether a resume has replaced a partial message, so no other reader gets a delta of one.
    """
    for entry in page:
        may_be_replaced = entry.type == "axon:agent:message" and entry.payload.partial and not run.claim
        if entry.type in ("axon:agent:message", "axon:agent:thinking") and not may_be_replaced:
            yield replace(entry, type=f"{entry.type}:delta")
        yield entry
