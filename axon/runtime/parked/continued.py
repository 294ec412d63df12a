"""The stream of a run that goes on after a decision."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Self

from axon.core.entries import Entry
from axon.runs.run import BaseRun
from axon.runs.stream import Result, Stream
from axon.runs.subscription import Subscription
from axon.runtime.remote_subscription import RemoteSubscription
from axon.runtime.supervisor import Supervisor
from axon.store import queries


class ContinuedStream:
    """The entries of a root run from a decision on, until it ends or parks again. The run goes on unread.

    Args:
        after: The position in the log before the decision.
        run: The run, unless another process has it.
        read_back: Gives the run once that process has let it go.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        run_id: str,
        *,
        after: int,
        run: BaseRun | None,
        read_back: Callable[[], Awaitable[BaseRun]],
    ) -> None:
        self.run_id = run_id
        self.thread_id = queries.run(supervisor.log, run_id).thread_id
        self._supervisor = supervisor
        self._after = after
        self._run = run
        self._read_back = read_back

    @cached_property
    def feed(self) -> Subscription | RemoteSubscription:
        if self._run:
            return Subscription(self._run, after=self._after, so_far=True)
        return RemoteSubscription(self._supervisor, self.run_id, self._after, deltas=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry:
        if self.feed.ready or await self.feed.fill():
            return self.feed.ready.popleft()
        self.feed.close()
        if error := (await self._stopped_run()).error:
            raise error
        raise StopAsyncIteration

    async def result(self) -> Result[Any]:
        """Returns or raises as the request that parked would have."""
        stream: Stream[Any] = Stream(await self._stopped_run(), live=False)
        return await stream.result()

    async def _stopped_run(self) -> BaseRun:
        self._run = self._run or await self._read_back()
        await self._run.wait()
        return self._run
