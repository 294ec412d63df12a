"""Adapts a route's own async iterable to what an `EntryStream` reads from."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable
from contextlib import suppress

from axon.core.entries import Entry, Event
from axon.core.errors import ConfigError, StoreError, clip
from axon.core.ids import root_of
from axon.runtime.open_project import current_project
from axon.server.http.caller import Caller

FIRST_ENTRY_SECONDS = 0.2
IDLE_CHECK_SECONDS = 0.25
MAX_BUFFERED = 64


class IterableSource:
    """The entries of a route's own iterable, such as a generator that filters a stream.

    A task of its own reads the iterable, so that it can go on after the client has left.
    """

    def __init__(self, caller: Caller, entries: AsyncIterable[Entry]) -> None:
        self.ready: deque[Entry] = deque()
        self.run_id = ""
        self._caller = caller
        self._ended_earlier = [run for run in caller.runs if run.done.done()]
        self._has_room = asyncio.Event()
        self._has_news = asyncio.Event()
        self._reader = current_project().loop.create_task(self._read(entries))
        self._reader.add_done_callback(lambda _: self._has_news.set())

    async def begin(self) -> None:
        """Waits briefly to learn `run_id`, since a generator starts its run only when it is first read."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), FIRST_ENTRY_SECONDS)
        if self.ready:
            self.run_id = root_of(self.ready[0].run_id)
        elif self._reader.done():
            self._reader.result()
        else:
            self.run_id = self._newest_visible_run()

    async def fill(self) -> bool:
        """Waits until an entry is ready. Returns False at the end, or raises what the iterable raised."""
        while not self.ready and not self._reader.done():
            self._has_news.clear()
            self._has_room.set()
            await self._has_news.wait()
        if not self.ready:
            self._reader.result()
        return bool(self.ready)

    def close(self) -> None:
        """Discards entries from now on. The iterable goes on while it has a run, since it may then start another."""
        self.ready = deque(maxlen=0)
        self._has_room.set()
        self._cancel_when_idle(was_idle=False)

    def _cancel_when_idle(self, was_idle: bool) -> None:
        """Cancels the reader once two checks in a row have found no run in progress."""
        is_idle = all(run.done.done() for run in self._caller.runs)
        if self._reader.done() or (was_idle and is_idle):
            self._reader.cancel()
        else:
            self._reader.get_loop().call_later(IDLE_CHECK_SECONDS, self._cancel_when_idle, is_idle)

    def _newest_visible_run(self) -> str:
        for run in reversed(self._caller.runs):
            if run not in self._ended_earlier and self._caller.sees_run(run.id):
                return run.id
        return ""

    async def _read(self, entries: AsyncIterable[Entry]) -> None:
        last_type = ""
        try:
            async for entry in entries:
                self._add(entry)
                last_type = entry.type
                if len(self.ready) >= MAX_BUFFERED:
                    self._has_room.clear()
                    await self._has_room.wait()
                elif not self.ready:  # The client has left, and an iterable that never waits would hold the loop.
                    await asyncio.sleep(0)
        except Exception as error:
            # A run's failure is raised after its entry, which has told the client all that it may know.
            is_reported = last_type.startswith("pathway:") and any(run.error is error for run in self._caller.runs)
            if isinstance(error, StoreError) or not is_reported:
                raise

    def _add(self, entry: Entry) -> None:
        if not isinstance(entry, Event):
            raise ConfigError(f"send_stream got {clip(repr(entry), 80)}, which is not an entry.")
        self._caller.record_streamed(root_of(entry.run_id), output=False)
        self.ready.append(entry)
        self._has_news.set()
