"""What a caller holds of a run: a stream while it goes on, and a result when it has ended."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from axon.core.entries import Entry, Usage
from axon.core.errors import Cancelled
from axon.runs import durable
from axon.runs.run import BaseRun
from axon.runs.scope import CLEANUP_SECONDS, current_scope
from axon.runs.subscription import Feed, Subscription

T = TypeVar("T")
Subscribe = Callable[..., Feed]  # Takes a run, and the options `deltas` and `so_far` of a `Subscription`.


@dataclass(frozen=True)
class Result(Generic[T]):
    """What a run came to. `output` is a turn's structured reply or its text, or what a script's `main` returned."""

    text: str
    output: T
    usage: Usage
    run_id: str
    thread_id: str

    @property
    def entries(self) -> list[Entry]:
        """All that the run stored. It is no field, so that a route which returns a result does not send them."""
        return getattr(self, "_entries", [])

    @property
    def stdout(self) -> str:
        return "".join(entry.payload.data for entry in self.entries if entry.type == "script:stdout")


class Stream(Generic[T]):
    """The entries of a run and of all below it, deltas included. The run goes on unread."""

    def __init__(self, run: BaseRun, *, live: bool = True, subscribe: Subscribe = Subscription) -> None:
        self.run = run
        self.run_id = run.id
        self.thread_id = run.thread.id
        self._record = subscribe(run, deltas=False)
        self._entries: list[Entry] = []
        self.feed = subscribe(run, so_far=bool(run.claim) and run.is_resumed) if live else self._record
        self._interruption = Cancelled(f"The {run.kind} was interrupted.")
        self._recorded_feed = durable.RecordedFeed(run.claim, self.feed, run.thread.id) if run.claim and live else None

    @property
    def stream(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry:
        if self._recorded_feed and self._recorded_feed.is_read_by_its_script():
            if entry := await self._recorded_feed.read():
                return entry
        elif self.feed.ready or await self.feed.fill():
            return self.feed.ready.popleft()
        if self.run.error is not self._interruption:
            await self._raise()
        raise StopAsyncIteration

    def interrupt(self) -> None:
        """Stops the run. Iteration then ends after its `pathway:abort`, and `result` raises `Cancelled`."""
        self.run.stop(self._interruption)

    async def result(self) -> Result[T]:
        run = self.run
        await run.wait()
        await self._raise()
        while await self._record.fill():
            self._entries += self._record.ready
            self._record.ready.clear()
        joined = (entry for entry in self._entries if entry.type == "user:joined" and entry.run_id == run.id)
        run_id = next((entry.payload.turn_id for entry in joined), run.id)
        result = Result(run.text, run.value, run.usage, run_id, run.thread.id)
        object.__setattr__(result, "_entries", self._entries)  # The class is frozen.
        return result

    async def _raise(self) -> None:
        if self.run.error:
            scope = current_scope.get()
            if scope and scope.is_unwinding:  # The stop of the whole tree cannot be caught.
                await scope.checkpoint()
            if self.run.claim:
                self.run.claim.note_failure(self.run.error)
            raise self.run.error


async def drain(run: BaseRun, subscribe: Subscribe = Subscription) -> Result[Any]:
    """The run's result. If the caller is cancelled, the run is too."""
    stream: Stream[Any] = Stream(run, live=False, subscribe=subscribe)
    try:
        return await stream.result()
    except asyncio.CancelledError:
        stream.interrupt()
        await asyncio.wait([run.delivered], timeout=CLEANUP_SECONDS)
        raise
