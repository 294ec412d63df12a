"""One reader's place in a run's entries."""

import asyncio
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from axon.core.entries import Entry, Text
from axon.runs.run import BaseRun

BACKLOG_BYTES = 4 << 20
_ENTRY_BYTES = 150


class Subscription:
    """Never slows the run. A reader that falls far behind catches up from the log.

    The deltas that it gets of a message are always the message's beginning, with no gap.
    """

    def __init__(self, run: BaseRun, *, deltas: bool = True, after: int | None = None, so_far: bool = False) -> None:
        """With `after`, it joins late, at that position in the log. Otherwise it starts at the run's start.

        With `so_far`, a message that has begun by then comes as one delta, and then goes on.
        """
        self._so_far = so_far
        self.ready: deque[Entry] = deque()
        self.run_id = run.id
        self._run, self._deltas = run, deltas
        self._position = after or 0
        self._weight = 0
        self._behind = after is not None or run.is_resumed
        self._retelling = deltas and after is None and run.is_resumed
        self._missed: set[str] = set()
        self._news = asyncio.Event()
        run.listeners.append(self._receive)
        run.delivered.add_done_callback(self._wake)

    async def fill(self) -> bool:
        """Waits until `ready` holds an entry. False means that the run has no more."""
        while not self.ready:
            if self._behind:
                page, self._position = self._run.log.read_run(self.run_id, self._position)
                self.ready.extend(_with_deltas(page) if self._retelling else page)
                self._retelling &= bool(page)
                self._behind, self._missed = bool(page), set(self._run.streaming)
                if page:
                    await asyncio.sleep(0)  # A long catch-up must not keep the loop to itself.
                elif self._so_far:
                    self._so_far, self._missed = False, set()
                    for first, pieces in self._run.streaming.values():
                        if first.id.startswith(f"{self.run_id}."):
                            self.ready.append(replace(first, payload=Text("".join(pieces))))
            elif self._run.delivered.done():
                if self._run.store_error:
                    raise self._run.store_error
                return False
            else:
                self._news.clear()
                await self._news.wait()
        return True

    def close(self) -> None:
        """For a reader that has gone."""
        if self._receive in self._run.listeners:
            self._run.listeners.remove(self._receive)
        self._run.delivered.remove_done_callback(self._wake)
        self.ready.clear()

    def _wake(self, _: object) -> None:
        self._news.set()

    def _receive(self, entry: Entry, position: int, size: int) -> None:
        if self._behind or not (
            position > self._position if position else self._deltas and entry.id not in self._missed
        ):
            return
        if not self.ready:
            self._weight = 0
            self._news.set()
        elif self._weight > BACKLOG_BYTES:
            self._behind = True
            return
        self._weight += size + _ENTRY_BYTES
        self._position = position or self._position
        self.ready.append(entry)


def _with_deltas(page: list[Entry]) -> Iterator[Any]:
    """A replayed script that adds up deltas must get the same text as before, so each message brings one."""
    for entry in page:
        if entry.type in ("axon:agent:message", "axon:agent:thinking"):
            yield replace(entry, type=f"{entry.type}:delta")
        yield entry
