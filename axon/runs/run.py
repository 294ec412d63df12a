"""A run: one task, and the entries that it writes."""

import asyncio
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from axon.core.entries import (
    Abort,
    Complete,
    DeltaType,
    End,
    Entry,
    Error,
    ErrorInfo,
    Event,
    ExactValue,
    Paused,
    Retrying,
    RunKind,
    Start,
    Stored,
    Text,
    Time,
    Usage,
)
from axon.core.errors import (
    AlreadyRunning,
    AxonError,
    Blocked,
    BudgetExceeded,
    Cancelled,
    Interrupted,
    Parked,
    ProviderError,
    StoreError,
    is_resumable,
)
from axon.core.ids import now_ms, sequence
from axon.core.json import to_jsonable
from axon.core.settings import Budget
from axon.core.to_thread import in_thread
from axon.core.tracebacks import with_location
from axon.policy.files import FilePolicy, Workspace
from axon.policy.rules import Layer
from axon.runs import durable
from axon.runs.budget import BudgetTracker
from axon.runs.durable.claim import Claim
from axon.runs.durable.records import SavedRun
from axon.runs.lifecycle import Lifecycle, State
from axon.runs.scope import Scope, current_scope, in_user_code
from axon.runs.spec import RunSpec
from axon.runs.tree import RunTree
from axon.store.log import MAX_POSITION, Log, Thread

T = TypeVar("T")
# Takes an entry, its position in the log (0 for a delta) and its size in bytes.
EntryListener = Callable[[Entry, int, int], None]


class Subscriber(Protocol):
    """Hears what a listener does, but takes the deltas that came together in one call."""

    def receive(self, entry: Entry, position: int, size: int) -> None:
        """Takes a stored entry."""

    def receive_deltas(self, deltas: list[Entry], size: int) -> None:
        """Takes one or more deltas of one message. `size` is that of all their text."""


class BaseRun:
    """A run as its caller sees it, whether it is going on or is read back from the log."""

    claim: Claim | None = None  # Its place in the replay of the durable script that started it.
    has_caught_failures = False  # It is a durable script that has failed, and it had got past other failures.
    span = (0, MAX_POSITION)  # Its entries come after the first of these positions in the log, and up to the second.

    def __init__(self, log: Log, id: str, kind: RunKind, name: str, thread: Thread, *, is_resumed: bool) -> None:
        self.log = log
        self.id = id
        self.kind = kind
        self.name = name
        self.thread = thread
        self.is_resumed = is_resumed  # Some of its entries were written before this object was made.
        self.loop = asyncio.get_running_loop()
        self.lifecycle = Lifecycle()
        self.listeners: list[EntryListener] = []
        self.subscribers: list[Subscriber] = []
        self.streaming: dict[str, tuple[Any, list[str]]] = {}
        self.usage = Usage()
        self.text = ""  # The last agent message.
        self.value: Any = None
        self.error: BaseException | None = None
        # It is `done` when its closing entry is stored, and then has its `value` or `error`.
        self.done: asyncio.Future[None] = self.loop.create_future()
        # A durable script is handed its results a little later, one at a time.
        self.delivered = self.done

    @property
    def stop_reason(self) -> AxonError | None:
        """Why it was told to stop, if it was."""
        return self.lifecycle.reason

    @property
    def can_resume(self) -> bool:
        return False

    @property
    def store_error(self) -> AxonError | None:
        """Why its entries stop short of a closing one, if the log has failed."""
        return None

    def stop(self, reason: AxonError) -> None:
        raise NotImplementedError

    async def wait(self) -> None:
        """Returns when it has ended. Cancelling this leaves the run alone."""
        if not self.delivered.done():
            await asyncio.shield(self.delivered)


class Run(BaseRun):
    """One execution of a script, a turn or a tool call, as an asyncio task.

    Constructing it starts it. `above` is the scope that started it, and `claim` is its place in that scope's replay.
    """

    def __init__(
        self,
        tree: RunTree,
        id: str,
        spec: RunSpec,
        thread: Thread,
        above: Scope | None = None,
        claim: Claim | None = None,
    ) -> None:
        super().__init__(tree.log, id, spec.kind, spec.name, thread, is_resumed=id in tree.saved_runs)
        self.tree = tree
        self.spec = spec
        self.claim = claim
        self.saved = tree.saved_runs.get(id) or SavedRun()
        self.usage = self.saved.usage
        self.streaming = tree.streaming
        self.scope = Scope(self, above, above.requires if above else ())
        self._inherit(above.run if above else None)
        self._ids = sequence(id, first=not self.is_resumed)
        self._began = time.monotonic() - self.saved.duration_ms / 1000
        self._is_opened = False
        self._exact_output: ExactValue | None = None
        if claim:
            self.delivered = self.loop.create_future()
        else:
            self._open()
        self.task = self._start_task(above)

    def _inherit(self, parent: "Run | None") -> None:
        tree = self.tree
        self.parent = parent
        self.lineage: tuple[Run, ...] = (self, *parent.lineage) if parent else (self,)
        # Gives what to store in an entry's place, if anything. A turn with hooks sets its own.
        self.entry_filter: Callable[[Run, Stored], Stored | None] | None = (
            parent.entry_filter if parent and self.kind != "turn" else None
        )
        self.root = tree.root = self.lineage[-1]
        self.layers: tuple[Layer, ...] = (*parent.layers, *self.spec.layers) if parent else self.spec.layers
        if parent:
            self.workspace: Workspace = parent.workspace
        else:
            self.workspace = Workspace(tree.launch.workdir or tree.services.paths.project or tree.launch.cwd)
        self.budgets: tuple[BudgetTracker, ...] = parent.budgets if parent else ()
        if self.spec.budget != Budget():
            self.budgets += (BudgetTracker(self.id, self.spec.budget, self.saved.usage, self.saved.tool_calls),)

    def _start_task(self, above: Scope | None) -> "asyncio.Task[Any]":
        context = copy_context()
        context.run(current_scope.set, self.scope)
        task = context.run(self.loop.create_task, self._execute(), name=self.id)
        task.add_done_callback(self._on_task_done)
        if above:
            above.tasks.add(task)
            task.add_done_callback(above.tasks.discard)
        return task

    # What it may do, and what it has used

    @cached_property
    def file_policy(self) -> FilePolicy:
        if self.parent and self.is_delegated:
            return self.parent.file_policy.narrowed(self.workspace, self.spec.layers)
        return FilePolicy(self.tree.services.paths, self.workspace, self.layers)

    @property
    def is_delegated(self) -> bool:
        """Whether a model's call led to it."""
        return any(run.kind == "turn" for run in self.lineage[1:])

    @property
    def seconds_left(self) -> float | None:
        limit = self.spec.budget.max_seconds
        return limit - (time.monotonic() - self._began) if limit else None

    def spend(self, usage: Usage) -> None:
        for run in self.lineage:
            run.usage += usage
        for budget in self.budgets:
            budget.spend(usage)

    async def call_sync(self, name: str, function: Callable[[], T], *, writes: bool = True) -> T:
        """Calls an author's sync function in a thread."""
        return await self.tree.services.sync_calls.call(self.id, name, function, writes=writes)

    # Entries

    def new_id(self) -> str:
        return next(self._ids)

    def emit(self, payload: Stored, id: str | None = None) -> None:
        """Queues an entry for the log, after whatever has been read and printed so far."""
        if self.tree.reads:
            self.tree.record_reads()
        if self.tree.prints:
            self.tree.record_prints()
        self.append(payload, id)

    def append(self, payload: Stored, id: str | None = None) -> None:
        """Queues an entry, unless the run has ended or the log has failed."""
        tree = self.tree
        if self.lifecycle.state is State.ENDED or tree.lifecycle.state is State.LOST:
            return
        if tree.mode.is_rehearsal:
            if isinstance(payload, End):
                self.loop.call_soon(self._finish)
            return
        if self.entry_filter:
            filtered = self.entry_filter(self, payload)
            if filtered is None:
                return
            payload = filtered
        self.log.append(self, id or self.new_id(), payload)
        tree.unstored += 1
        tree.progress += 1

    def emit_deltas(self, type: DeltaType, id: str, pieces: list[str]) -> None:
        """Passes on pieces of the message `id`, each as a delta. Deltas are not stored."""
        if self.tree.unstored:
            self.log.flush()
        thread_id = self.thread.id
        now = Time(now_ms(), self.thread.seq)
        deltas: list[Any] = [Event(id, type, thread_id, self.id, now, Text(piece)) for piece in pieces]
        if id not in self.streaming:
            self.streaming[id] = deltas[0], []
        self.streaming[id][1].extend(pieces)
        size = sum(map(len, pieces))
        for run in self.lineage:
            for subscriber in run.subscribers:
                subscriber.receive_deltas(deltas, size)
            for listener in run.listeners:
                for delta in deltas:
                    listener(delta, 0, len(delta.payload.content))

    async def flush(self, *, sync: bool = False) -> None:
        """Returns once all that was emitted is in the log and, with `sync`, on disk. If that fails, the run stops."""
        self.log.flush()
        if sync and not self.tree.is_stopped:
            try:
                with self.tree.busy(object()):
                    await in_thread(self.log.sync)
            except StoreError as error:
                self.on_store_error(error)
        if self.stop_reason or self.tree.is_stopped:
            await self.scope.checkpoint()

    def on_stored(self, entry: Entry, position: int, size: int) -> None:
        """The log has committed one of its entries."""
        self.tree.unstored -= 1
        self.notify(entry, position, size)
        self.streaming.pop(entry.id, None)
        if isinstance(entry.payload, End | Retrying):
            self._forget_deltas()
        if isinstance(entry.payload, End):
            self._finish()

    def on_store_error(self, error: AxonError) -> None:
        """The log could not store its entries, so nothing in its tree may go on, or be stored after the gap."""
        self.tree.unstored = 0
        self.root.stop(error)
        self.stop(error)
        self.tree.lifecycle.advance(State.LOST, error)
        if self.lifecycle.state is State.ENDED and not self.done.done():
            self.error = error
            self._finish()

    def notify(self, entry: Entry, position: int, size: int) -> None:
        """Gives a stored entry to the subscribers and listeners of this run, and of each run above it."""
        for run in self.lineage:
            for subscriber in run.subscribers:
                subscriber.receive(entry, position, size)
            for listener in run.listeners:
                listener(entry, position, size)

    def _forget_deltas(self) -> None:
        for id, (first_delta, _) in list(self.streaming.items()):
            if first_delta.run_id == self.id:
                del self.streaming[id]

    # Starting and ending

    @property
    def can_resume(self) -> bool:
        is_failed_script = self.spec.source is not None and not isinstance(self.error, AlreadyRunning | None)
        return self.spec.resumable and (self.stop_reason is not None or is_failed_script or is_resumable(self.error))

    @property
    def is_out_of_budget(self) -> bool:
        """Whether its own budget is spent, or that of a run above it."""
        return any(budget.is_out for budget in self.budgets)

    @property
    def is_edited(self) -> bool:
        """Whether it is a durable script whose source has changed since it last started."""
        return self.saved.start is not None and self.saved.start.source != self.spec.source

    @property
    def store_error(self) -> AxonError | None:
        return self.tree.store_error

    def stop(self, reason: AxonError) -> None:
        """Ends the run with `reason`, whatever its code does about the cancellation."""
        if not self.lifecycle.advance(State.STOPPING, reason):
            return
        if self is self.root:
            self.tree.lifecycle.advance(State.STOPPING, reason)
        self.task.cancel()

    def time_out(self) -> None:
        self.stop(BudgetExceeded(f"all {self.spec.budget.max_seconds:g} seconds", "max_seconds or --timeout"))

    def _open(self) -> None:
        self._is_opened = True
        if self.claim:
            self.claim.record_reuse()
        above = self.scope.parent
        start = self.spec.opening(
            Start,
            principal=self.thread.principal,
            launch=None if above else self.tree.launch,
            parent_run_id=above.run.id if above else None,
            within=above.within if above else None,
            operation=self.claim.key if self.claim else None,
        )
        self.emit(start)

    async def _execute(self) -> Any:
        """Runs the body, and returns the JSON form of its value."""
        in_user_code.set(True)
        if self.claim:
            await self.claim.until_live(only_replays=self.is_resumed and self.spec.source is not None)
            await self.scope.checkpoint()
            self._open()
        self._start_timeout()
        try:
            if self.scope.parent:
                await self.scope.parent.checkpoint()
            if self.spec.locks and not self.tree.mode.is_rehearsal:
                await self.tree.services.take_locks(self)
            self.value = await self.spec.body(self)
            codec = self.spec.codec
            if codec is None:
                return to_jsonable(self.value, labels=True)
            output, self._exact_output = codec.store(self.value)
            self.value = codec.load(self, output, self._exact_output)
            return output
        finally:
            await self.scope.close()

    def _start_timeout(self) -> None:
        if (seconds := self.seconds_left) is not None:
            timer = self.loop.call_later(seconds, self.time_out)
            self.done.add_done_callback(lambda _: timer.cancel())

    def _on_task_done(self, task: "asyncio.Task[Any]") -> None:
        tree = self.tree
        raised = Cancelled(f"The {self.kind} was cancelled.") if task.cancelled() else task.exception()
        # However a child takes being cancelled, it is closed for the same reason as its root, and can be resumed.
        cut = tree.is_stopped or (tree.is_ending and (self is self.root or raised is not None))
        if cut:
            self.error = self.stop_reason or tree.lifecycle.reason
            closing_error: BaseException | None = tree.lifecycle.reason
        else:
            self.error = closing_error = self.stop_reason or raised
        output = None if self.error else task.result()
        close = partial(self._close, closing_error, output, cut=cut)
        if self._must_wait_for_sync_calls(closing_error, cut=cut):
            tree.closing[self] = close
            tree.services.sync_calls.when_idle(self.id, self._close_late)
        else:
            close()

    def _must_wait_for_sync_calls(self, error: BaseException | None, *, cut: bool) -> bool:
        """A run that is cancelled from outside stays `running` while a sync function of it is still working."""
        if not isinstance(error, Cancelled) or isinstance(error, Interrupted) or not (cut or error.by):
            return False
        sync_calls = self.tree.services.sync_calls
        if cut and sync_calls.exits_on_cancel:
            sync_calls.begin_exit()
        return sync_calls.must_wait(self.id)

    def _close_late(self) -> None:
        if close := self.tree.closing.pop(self, None):
            close()

    def _close(self, error: BaseException | None, output: Any, *, cut: bool) -> None:
        for below in [run for run in self.tree.closing if self in run.lineage]:  # None may outlast the run above it.
            below._close_late()
        if not self._is_opened and not cut:  # Its script cancelled it before it began, which a replay must know.
            self._open()
        if self._is_opened and not self.store_error:
            try:
                closing = self._closing_entry(error, output, cut=cut)
            except Exception as failure:  # An author's exception may raise when it is read. The run must still end.
                closing = error_entry(failure, self.usage, 0, cut=cut)
            self.emit(closing)
        else:
            self.error = self.store_error or self.error
            self._finish()
        self.scope.end()
        self.lifecycle.advance(State.ENDED)
        if self.is_resumed:
            self.tree.ended_again.add(self.id)
        if self.claim:
            if isinstance(self.error, Exception) and not isinstance(self.error, Cancelled) and not cut:
                self.error = durable.as_recorded(self.error, self.claim.replay.namespace)
            self.claim.finish(self._deliver)

    def _closing_entry(self, error: BaseException | None, output: Any, *, cut: bool) -> Stored:
        usage = self.usage
        duration_ms = round((time.monotonic() - self._began) * 1000)
        if error is None:
            return Complete(
                usage, duration_ms, output, text=self.text if self.claim else None, exact=self._exact_output
            )
        if isinstance(error, Parked):
            paused = Paused(usage, duration_ms, "Its run is parked.", (), (), bool(error.approvals), cut=True)
            if self is not self.root:
                return paused
            return replace(paused, reason=str(error), approvals=tuple(error.approvals), waits=tuple(error.waits))
        if isinstance(error, Cancelled):
            interrupted = isinstance(error, Interrupted) or self.tree.services.sync_calls.is_working(self.id)
            return Abort(usage, duration_ms, str(error), interrupted, error.by, cut=cut)
        entry = error_entry(
            error, usage, duration_ms, exception=durable.dump_error(error) if self.claim else None, cut=cut
        )
        replay = self.scope.replay
        if replay is None:
            return entry
        parts = replay.failures.parts_of(error)
        self.has_caught_failures = replay.failures.has_others_than(parts)
        return replace(entry, failed_after=min(parts, default=None), failed_with=tuple(sorted(parts)))

    def _finish(self) -> None:
        self.listeners.clear()
        self.subscribers.clear()
        self.done.set_result(None)

    def _deliver(self) -> None:
        self.log.flush()
        self.delivered.set_result(None)


def error_entry(
    error: BaseException, usage: Usage, duration_ms: int, *, exception: ErrorInfo | None = None, cut: bool
) -> Error:
    """The entry that closes a run which has raised `error`."""
    return Error(
        usage=usage,
        duration_ms=duration_ms,
        error=str(error) if isinstance(error, Blocked) else with_location(error),
        error_type=type(error).__name__,
        exception=exception,
        error_code=error.code if isinstance(error, AxonError) else "error",
        resumable=is_resumable(error),
        model=error.model if isinstance(error, ProviderError) else None,
        is_outage=isinstance(error, ProviderError) and error.transient and error.problem != "empty_reply",
        cut=cut,
    )
