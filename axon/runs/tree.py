"""What a root run and all the runs below it share."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from axon.core import entries
from axon.core.errors import AxonError, Parked, clip
from axon.core.ids import lineage
from axon.core.json import as_text
from axon.policy.files import SystemPaths
from axon.runs.durable.journal import SavedRun
from axon.runs.host import Host
from axon.runs.scope import Scope
from axon.runs.sync_calls import SyncCalls
from axon.store.log import Log

if TYPE_CHECKING:
    from axon.runs.run import Run

REST_SECONDS = 0.01
GRACE_SECONDS = 2  # How long other branches may start new work while a call waits. A poller would never stop.


class RunTree:
    root: "Run"

    def __init__(
        self,
        log: Log,
        launch: entries.LaunchOptions,
        saved_runs: dict[str, SavedRun],
        paths: SystemPaths,
        sync_calls: SyncCalls,
    ) -> None:
        self.sync_calls = sync_calls
        self.take_locks: Callable[[Run], Awaitable[None]] | None = None
        self.closing: dict[
            Run, Callable[[], None]
        ] = {}  # Cancelled runs that wait for a sync call, and how to close each.
        self.log, self.launch, self.saved_runs, self.paths = log, launch, saved_runs, paths
        self.echo: Callable[[str], object] | None = None
        self.host: Host | None = None
        self.on_approval: Callable[[Run, entries.ApprovalRequested], object] | None = None
        self.expires = 0.0
        self.halt: AxonError | None = None
        self.lost: AxonError | None = None
        # What must finish before the tree parks: tools, steps, model requests and plain scripts.
        self.working: set[object] = set()
        self.queued: set[Scope] = set()
        self.waiting: dict[str, tuple[entries.ApprovalRequested, asyncio.Future[entries.Decision]]] = {}
        self.printed: deque[tuple[tuple[Scope, bool], str]] = deque()
        self.streaming: dict[str, tuple[Any, list[str]]] = {}  # Each message's first delta, and its text so far.
        self.unstored = self.emitted = 0
        self.ended: set[str] = set()  # The resumed runs that have ended again.
        self.overdue: asyncio.Event | None = None  # While there is one, no new work starts.
        self._waiting_since = 0.0
        self._resting: asyncio.TimerHandle | None = None

    @property
    def ending(self) -> bool:
        """It is being stopped from outside, so what is cancelled now is cut short and may be resumed."""
        return bool(self.root.stopped or self.halt)

    @contextmanager
    def work(self, token: object) -> Iterator[None]:
        self.working.add(token)
        try:
            yield
        finally:
            self.working.discard(token)

    def settle(self) -> None:
        """A halted tree stops once the tools that are still working have finished."""
        if self.halt and not any(isinstance(token, Scope) and token.call_id for token in self.working):
            self.root.stop(self.halt)

    async def await_decision(self, asked: entries.ApprovalRequested) -> entries.Decision:
        """It rarely returns: the tree parks, unless other work keeps it going until somebody decides."""
        assert asked.approval_id
        self.waiting[asked.approval_id] = asked, self.root.loop.create_future()
        if self._resting is None:
            self._waiting_since = self.root.loop.time()
            self._rest(-1)
        try:
            return await self.waiting[asked.approval_id][1]
        finally:
            del self.waiting[asked.approval_id]
            if self.overdue and not self.ending:
                self.overdue.set()
                self.overdue, self._waiting_since = None, self.root.loop.time()

    def _rest(self, emitted: int) -> None:
        self._resting = None
        if not self.waiting or self.ending:
            return
        if self.root.loop.time() > self._waiting_since + GRACE_SECONDS:
            self.overdue = self.overdue or asyncio.Event()
        # A script that is queued behind the waiting turn would never finish.
        stuck = {above for scope in self.queued for above in scope.lineage()}
        if emitted == self.emitted and self.working <= stuck and not any(f.done() for _, f in self.waiting.values()):
            self.root.stop(_parked(self.root.id, [asked for asked, _ in self.waiting.values()]))
        else:
            self._resting = self.root.loop.call_later(REST_SECONDS, self._rest, self.emitted)

    def is_reserved(self, thread_id: str) -> bool:
        """Whether a turn that was stopped in this thread is yet to be resumed, and must have it first."""
        return any(self.ended.isdisjoint(ids) for ids in self._stopped_turns.get(thread_id, ()))

    @cached_property
    def _stopped_turns(self) -> dict[str, list[list[str]]]:
        found: dict[str, list[list[str]]] = {}
        for id, saved in self.saved_runs.items():
            starts = [self.saved_runs[above].start for above in lineage(id)]
            if saved.messages and saved.is_open and all(s and s.resumable and not s.within for s in starts):
                found.setdefault(saved.thread_id, []).append(lineage(id))
        return found

    def record_prints(self) -> None:
        """Turns what was printed, from any thread, into entries."""
        prints = [self.printed.popleft() for _ in range(len(self.printed))]
        for (scope, aside), group in groupby(prints, key=lambda item: item[0]):
            text = "".join(text for _, text in group)
            if scope.call_id:
                scope.run.append(entries.CallStdout(scope.call_id, text))
            else:
                scope.run.append(entries.Printed(text, aside))


def _parked(run_id: str, asks: list[entries.ApprovalRequested]) -> Parked:
    asks.sort(key=lambda asked: (len(asked.call_id), asked.call_id))  # As they were made, not as they were stored.
    lines = [f"The run {run_id} is parked until somebody decides:"]
    for asked in asks[:20]:
        lines += [f"  {asked.tool} {clip(as_text(asked.args), 2000)}", f"    {asked.layer}: {asked.rule}"]
        lines.append(f"    axon approve {asked.approval_id}, or axon reject {asked.approval_id} --reason TEXT")
    if len(asks) > 20:
        lines.append(f"  and {len(asks) - 20} more: see `axon approvals`.")
    return Parked("\n".join(lines), [str(asked.approval_id) for asked in asks])
