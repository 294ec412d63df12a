"""What a root run and all the runs below it share."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from axon.core.entries import ApprovalRequested, CallStdout, LaunchOptions, Printed
from axon.core.errors import AxonError
from axon.core.ids import lineage
from axon.policy.files import SystemPaths
from axon.runs.durable.journal import SavedRun
from axon.runs.host import Host
from axon.runs.lifecycle import Lifecycle, State
from axon.runs.scope import Scope
from axon.runs.sync_calls import SyncCalls
from axon.runs.waits import Waits
from axon.store.log import Log

if TYPE_CHECKING:
    from axon.runs.run import Run


class RunServices(Struct, frozen=True, kw_only=True):
    """What the process provides to every run."""

    log: Log
    paths: SystemPaths
    sync_calls: SyncCalls
    approval_seconds: float  # How long an approval may wait. 0 is for ever.
    on_approval: Callable[["Run", ApprovalRequested], object]
    take_locks: Callable[["Run"], Awaitable[None]]


class Print(NamedTuple):
    """Text that an author's code has printed, and that is not yet an entry."""

    scope: Scope
    text: str


class RunTree:
    """A root run and the runs below it. They stop, park and resume together."""

    root: "Run"

    def __init__(
        self,
        services: RunServices,
        launch: LaunchOptions,
        saved_runs: dict[str, SavedRun],
        *,
        host: Host | None,
        echo: Callable[[str], object] | None,
    ) -> None:
        self.services = services
        self.log = services.log
        self.launch = launch
        self.saved_runs = saved_runs  # By run id. It is empty unless the tree is being resumed.
        self.host = host
        self.echo = echo  # Gets what the scripts print.
        self.lifecycle = Lifecycle()

        self.work: set[object] = set()  # What must finish before the tree parks.
        self.working_tools: set[Scope] = set()  # What must finish before a halting tree stops.
        self.queued_turns: set[Scope] = set()  # Those that wait for their thread.
        self.closing: dict[Run, Callable[[], None]] = {}  # Cancelled runs that wait for a sync call to return.
        self.ended_again: set[str] = set()  # The ids of the resumed runs that have ended.

        self.prints: deque[Print] = deque()
        self.streaming: dict[str, tuple[Any, list[str]]] = {}  # Each message's first delta, and its text so far.
        self.emitted = 0
        self.unstored = 0

    @cached_property
    def waits(self) -> Waits:
        return Waits(self)

    @property
    def is_ending(self) -> bool:
        """Whether it is being stopped from outside. What is cancelled now is interrupted, and may be resumed."""
        return self.lifecycle.state >= State.HALTING

    @property
    def is_stopped(self) -> bool:
        return self.lifecycle.state >= State.STOPPING

    @property
    def store_error(self) -> AxonError | None:
        return self.lifecycle.reason if self.lifecycle.state is State.LOST else None

    def halt(self, reason: AxonError) -> None:
        self.lifecycle.advance(State.HALTING, reason)

    def stop_if_halted(self) -> None:
        """A halting tree stops once its working tools have finished."""
        if self.lifecycle.state is State.HALTING and self.lifecycle.reason and not self.working_tools:
            self.root.stop(self.lifecycle.reason)

    @contextmanager
    def busy(self, token: object) -> Iterator[None]:
        """Keeps the tree from parking. If `token` is a scope, that holds only until it is queued behind a wait."""
        self.work.add(token)
        try:
            yield
        finally:
            self.work.discard(token)

    @contextmanager
    def idle(self, token: object) -> Iterator[None]:
        """Inside `busy(token)`, lets the tree park for a while."""
        self.work.discard(token)
        try:
            yield
        finally:
            self.work.add(token)

    @property
    def is_idle(self) -> bool:
        """Whether nothing is in flight. A script that is queued behind a waiting turn would never finish."""
        stuck = {above for scope in self.queued_turns for above in scope.lineage()}
        return self.work <= stuck

    def is_reserved(self, thread_id: str) -> bool:
        """Whether a turn that was stopped in this thread is yet to be resumed, and must have it first."""
        return any(self.ended_again.isdisjoint(ids) for ids in self._stopped_turns.get(thread_id, ()))

    @cached_property
    def _stopped_turns(self) -> dict[str, list[list[str]]]:
        """By thread, the lineage of each turn that this resume will carry on."""
        found: dict[str, list[list[str]]] = {}
        for id, saved in self.saved_runs.items():
            starts = [self.saved_runs[above].start for above in lineage(id)]
            is_reachable = all(start and start.resumable and not start.within for start in starts)
            if saved.messages and saved.is_open and is_reachable:
                found.setdefault(saved.thread_id, []).append(lineage(id))
        return found

    def record_prints(self) -> None:
        """Turns what was printed, from any thread, into entries."""
        prints = [self.prints.popleft() for _ in range(len(self.prints))]
        for scope, group in groupby(prints, key=lambda each: each.scope):
            text = "".join(each.text for each in group)
            if scope.call_id:
                scope.run.append(CallStdout(scope.call_id, text))
            else:
                scope.run.append(Printed(text, not_replayed=scope.within is not None))
