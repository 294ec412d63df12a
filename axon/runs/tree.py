"""What a root run and all the runs below it share."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec import Struct

from axon.core.entries import CallStdout, LaunchOptions, Printed, Read, StreamRead, WaitSummary
from axon.core.errors import AxonError
from axon.core.ids import lineage
from axon.policy.files import SystemPaths
from axon.runs.durable.records import SavedRun
from axon.runs.host import Host
from axon.runs.lifecycle import Lifecycle, State
from axon.runs.scope import Scope
from axon.runs.sync_calls import SyncCalls
from axon.runs.thread_watch import ThreadWatch
from axon.store.log import Log

if TYPE_CHECKING:
    from axon.runs.durable.replay import Replay
    from axon.runs.run import Run
    from axon.runs.waits.tree_waits import TreeWaits

MAX_UNRECORDED = 10_000


class RunServices(Struct, frozen=True, kw_only=True, dict=True):
    """What the process provides to every run."""

    log: Log
    paths: SystemPaths
    sync_calls: SyncCalls
    approval_seconds: float  # How long an approval may wait. 0 is for ever.
    announce: Callable[["Run", WaitSummary], object]  # Tells people of an approval or a question.
    take_locks: Callable[["Run"], Awaitable[None]]

    @cached_property
    def threads(self) -> ThreadWatch:
        return ThreadWatch(self.log)


class Print(NamedTuple):
    """Text that an author's code has printed, and that is not yet an entry."""

    scope: Scope
    text: str


class _UnrecordedReads(NamedTuple):
    """Entries in a row that one task of a durable script has read from one stream."""

    run: "Run"
    stream: str
    branch: str
    first: int
    items: list[Read | None]


class _Work(Struct):
    """A `with` block that changes a tree's work. Every operation has several, and a generator would cost more."""

    token: object
    on_enter: Callable[[Any], None]
    on_exit: Callable[[Any], None]

    def __enter__(self) -> None:
        self.on_enter(self.token)

    def __exit__(self, *error: object) -> None:
        self.on_exit(self.token)


class ResumeMode(Struct, frozen=True, kw_only=True):
    """How the durable scripts of a resumed tree treat their past."""

    force: bool = False  # They go on past a divergence.
    retry_failed: bool = False  # They also try again the failures that they caught.
    is_rehearsal: bool = False  # They are only replayed. Nothing starts, and nothing is stored.


class RunTree:
    """A root run and the runs below it. They stop, park and resume together."""

    root: "Run"
    mode = ResumeMode()  # A resume sets it before the root's task takes its first step.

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
        self.is_eval = launch.evaluation is not None  # It must change nothing real.
        self.skips_long_sleeps = False  # Those of `asyncio.sleep` in durable scripts, when a past run is replayed.
        self.saved_runs = saved_runs  # By run id. It is empty unless the tree is being resumed.
        self.host = host
        self.echo = echo  # Gets what the scripts print.
        self.lifecycle = Lifecycle()

        self.work: set[object] = set()  # What must finish before the tree parks.
        self.replays: set[Replay] = set()  # Those of the durable scripts that are going on.
        self.working_tools: set[Scope] = set()  # What must finish before a halting tree stops.
        self.queued_turns: set[Scope] = set()  # Those that wait for their thread.
        self._turn_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.closing: dict[Run, Callable[[], None]] = {}  # Cancelled runs that wait for a sync call to return.
        self.ended_again: set[str] = set()  # The ids of the resumed runs that have ended.
        self.released_runs: set[str] = set()  # The ids of the runs that a rewound script may never ask for again.

        self.prints: deque[Print] = deque()
        self.streaming: dict[str, tuple[Any, list[str]]] = {}  # Each message's first delta, and its text so far.
        self.progress = 0  # Grows with each entry, and each outcome that a durable script is given.
        self.unstored = 0
        self.reads: _UnrecordedReads | None = None
        self._loop_thread = threading.get_ident()

    @cached_property
    def waits(self) -> "TreeWaits":
        from axon.runs.waits.tree_waits import TreeWaits

        return TreeWaits(self)

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        """Where each saved run is in the log. Without that, each finished child's entries would take a whole scan."""
        return self.log.spans(self.root.id)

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

    def busy(self, token: object) -> "_Work":
        """Keeps the tree from parking. If `token` is a scope, that holds only until it is queued behind a wait."""
        return _Work(token, self.work.add, self.work.discard)

    def idle(self, token: object) -> "_Work":
        """Inside `busy(token)`, lets the tree park for a while."""
        return _Work(token, self.work.discard, self.work.add)

    def queued(self, scope: Scope) -> "_Work":
        """While a turn waits for its thread, the scripts above it do not keep the tree from parking."""
        return _Work(scope, self.queued_turns.add, self.queued_turns.discard)

    def turn_lock(self, thread_id: str) -> asyncio.Lock:
        """Keeps the tree's own requests in a thread in order."""
        return self._turn_locks.setdefault(thread_id, asyncio.Lock())

    @property
    def is_idle(self) -> bool:
        """Whether nothing is in flight. A script that is queued behind a waiting turn would never finish."""
        stuck = {above for scope in self.queued_turns for above in scope.lineage()}
        return self.work <= stuck

    def is_reserved(self, thread_id: str) -> bool:
        """Whether a turn that was stopped in this thread is yet to be resumed, and must have it first."""
        return any(
            self.ended_again.isdisjoint(ids) and self.released_runs.isdisjoint(ids)
            for ids in self._stopped_turns.get(thread_id, ())
        )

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

    def note_read(self, run: "Run", stream: str, branch: str, number: int, delta: Read | None) -> None:
        """Notes that a script has read an entry. Reads in a row share one entry, which goes before the tree's next."""
        reads = self.reads
        if reads and (reads.run, reads.stream, reads.branch) == (run, stream, branch):
            reads.items.append(delta)
        else:
            self.record_reads()
            self.reads = _UnrecordedReads(run, stream, branch, number, [delta])

    def record_reads(self) -> None:
        reads = self.reads
        if reads:
            self.reads = None
            reads.run.append(StreamRead(reads.stream, reads.branch, reads.first, tuple(reads.items)))

    def print(self, scope: Scope, text: str) -> None:
        """Takes what an author's code has printed, from any thread."""
        if not text:
            return
        if self.echo and not any(above.call_id for above in scope.lineage()):
            self.echo(text)  # At once, since a script may block the loop that records it.
        self.prints.append(Print(scope, text))
        if len(self.prints) == 1 or threading.get_ident() != self._loop_thread:
            scope.run.loop.call_soon_threadsafe(self.record_prints)
        elif len(self.prints) > MAX_UNRECORDED:
            self.record_prints()
            self.log.flush()

    def record_prints(self) -> None:
        """Turns what was printed, from any thread, into entries."""
        prints = [self.prints.popleft() for _ in range(len(self.prints))]
        for scope, group in groupby(prints, key=lambda each: each.scope):
            text = "".join(each.text for each in group)
            if scope.call_id:
                scope.run.append(CallStdout(scope.call_id, text))
            else:
                scope.run.append(Printed(text, not_replayed=scope.within is not None))
