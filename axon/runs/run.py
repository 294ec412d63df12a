"""A run: one task, and the entries that it writes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from axon.core import entries
from axon.core.entries import DeltaType, End, Entry, ErrorInfo, Event, RunKind, Stored, Text, Time, Usage
from axon.core.errors import (
    AxonError,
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
from axon.runs.budget import BudgetTracker
from axon.runs.durable.journal import SavedRun
from axon.runs.durable.replay import Claim
from axon.runs.durable.stored_errors import as_recorded, dump_error
from axon.runs.scope import Scope, current_scope
from axon.runs.tree import RunTree
from axon.store.log import Log, Thread

T = TypeVar("T")
S = TypeVar("S", bound=entries.Start)
# Takes an entry, its position in the log (0 for a delta) and its size in bytes.
Listener = Callable[[Entry, int, int], None]


class RunSpec(Struct):
    """What to run. `source` is a digest of its code, and `decode` makes its output of JSON, for a durable parent."""

    kind: RunKind
    name: str
    body: Callable[["Run"], Awaitable[Any]]
    args: Any = None
    thread: str | None = None
    fresh: bool = False
    layers: tuple[Layer, ...] = ()
    budget: Budget = Budget()
    resumable: bool = True
    source: str | None = None
    decode: Callable[[Any], Any] = lambda value: value
    resumes: str | None = None  # The id of the stopped run that it carries on.
    message: entries.UserMessage | None = None  # A turn's.
    exclusive: bool = False  # A script's EXCLUSIVE.
    locks: tuple[str, ...] = ()
    concealed: bool = False

    def start(
        self, kind: type[S], principal: str, launch: entries.LaunchOptions | None, parent_id: str | None, **more: Any
    ) -> S:
        """The payload that opens its run."""
        more |= {"resumable": self.resumable, "source": self.source, "setup": launch, "principal": principal}
        more["locks"] = self.locks
        budget = None if self.budget == Budget() else self.budget
        return kind(self.kind, self.name, parent_id, to_jsonable(self.args), budget=budget, **more)


class BaseRun:
    """What a caller sees of a run. It is `done` when its closing entry is stored; then `value` or `error` is set."""

    def __init__(self, log: Log, id: str, kind: RunKind, name: str, thread: Thread, is_resumed: bool) -> None:
        self.log, self.id, self.kind, self.name, self.thread, self.is_resumed = log, id, kind, name, thread, is_resumed
        self.listeners: list[Listener] = []
        self.streaming: dict[str, tuple[Any, list[str]]] = {}
        self.usage = Usage()
        self.text = ""
        self.value: Any = None
        self.error: BaseException | None = None
        self.stopped: AxonError | None = None
        self.loop = asyncio.get_running_loop()
        self.done: asyncio.Future[None] = self.loop.create_future()
        self.delivered = self.done  # A durable script gets its results a little later, one at a time.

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
        if not self.delivered.done():
            await asyncio.shield(self.delivered)


class Run(BaseRun):
    """Starts at once."""

    def __init__(
        self, tree: RunTree, id: str, spec: RunSpec, thread: Thread, above: Scope | None, op: Claim | None
    ) -> None:
        super().__init__(tree.log, id, spec.kind, spec.name, thread, id in tree.saved_runs)
        self.tree, self.spec, self.op, self.saved = tree, spec, op, tree.saved_runs.get(id) or SavedRun()
        self.parent = parent = above.run if above else None
        self.lineage: tuple[Run, ...] = (self, *parent.lineage) if parent else (self,)
        self.root = tree.root = self.lineage[-1]
        self.layers: tuple[Layer, ...] = (*parent.layers, *spec.layers) if parent else spec.layers
        self.workspace: Workspace = (
            parent.workspace if parent else Workspace(tree.launch.workdir or tree.paths.project or tree.launch.cwd)
        )
        self.budgets: tuple[BudgetTracker, ...] = parent.budgets if parent else ()
        if spec.budget != Budget():
            self.budgets += (BudgetTracker(spec.budget, self.saved.usage, self.saved.tool_calls),)
        self.scope = Scope(self, above, above.requires if above else ())
        self.usage, self.streaming = self.saved.usage, tree.streaming
        self.printed_before = self.saved.printed
        self._ids = sequence(id, first=not self.is_resumed)
        self._began = time.monotonic() - self.saved.duration_ms / 1000
        self._opened = self._ended = False
        if op:
            self.delivered = self.loop.create_future()
        else:
            self._open()
        context = copy_context()
        context.run(current_scope.set, self.scope)
        self.task = context.run(self.loop.create_task, self._execute(), name=id)
        self.task.add_done_callback(self._end)
        if above:
            above.tasks.add(self.task)
            self.task.add_done_callback(above.tasks.discard)

    @cached_property
    def file_policy(self) -> FilePolicy:
        if self.parent and self.is_delegated:
            return self.parent.file_policy.narrowed(self.workspace, self.spec.layers)
        return FilePolicy(self.tree.paths, self.workspace, self.layers)

    @property
    def is_delegated(self) -> bool:
        """Whether a model's call led to it."""
        return any(run.kind == "turn" for run in self.lineage[1:])

    def new_id(self) -> str:
        return next(self._ids)

    def emit(self, payload: Stored, id: str | None = None) -> None:
        if self.tree.printed:
            self.tree.record_prints()
        self.append(payload, id)

    def append(self, payload: Stored, id: str | None = None) -> None:
        if not self._ended and not self.tree.lost:
            self.log.append(self, id or self.new_id(), payload)
            self.tree.unstored += 1
            self.tree.emitted += 1

    def emit_delta(self, type: DeltaType, id: str, text: str) -> None:
        if self.tree.unstored:
            self.log.flush()
        entry: Any = Event(id, type, self.thread.id, self.id, Time(now_ms(), self.thread.seq), Text(text))
        (self.streaming.get(id) or self.streaming.setdefault(id, (entry, [])))[1].append(text)
        self.tell(entry, 0, len(text))

    async def stored(self, *, sync: bool = False) -> None:
        """Returns once all that was emitted is in the log. If that fails, the run goes no further."""
        self.log.flush()
        if sync and not self.root.stopped:
            try:
                with self.tree.busy(object()):
                    await in_thread(self.log.sync)
            except StoreError as error:
                self.lose(error)
        if self.stopped or self.root.stopped:
            await self.scope.checkpoint()

    async def call_sync(self, name: str, function: Callable[[], T], *, writes: bool = True) -> T:
        """Calls an author's sync function in a thread."""
        return await self.tree.sync_calls.call(self.id, name, function, writes=writes)

    def spend(self, usage: Usage) -> None:
        for run in self.lineage:
            run.usage += usage
        for meter in self.budgets:
            meter.spend(usage)

    @property
    def can_resume(self) -> bool:
        return self.spec.resumable and bool(self.stopped or is_resumable(self.error))

    @property
    def store_error(self) -> AxonError | None:
        return self.tree.lost

    @property
    def seconds_left(self) -> float | None:
        limit = self.spec.budget.max_seconds
        return limit - (time.monotonic() - self._began) if limit else None

    def time_out(self) -> None:
        self.stop(BudgetExceeded(f"all {self.spec.budget.max_seconds:g} seconds", "max_seconds or --timeout"))

    def stop(self, reason: AxonError) -> None:
        """Ends the run with `reason`, whatever its code does about the cancellation."""
        if not self.stopped and not self._ended:
            self.stopped = reason
            self.task.cancel()

    def publish(self, entry: Entry, position: int, size: int) -> None:
        self.tree.unstored -= 1
        self.tell(entry, position, size)
        self.streaming.pop(entry.id, None)
        if isinstance(entry.payload, End | entries.Retrying):
            for id in [id for id, (first, _) in self.streaming.items() if first.run_id == self.id]:
                del self.streaming[id]
        if isinstance(entry.payload, End):
            self._finish()

    def tell(self, entry: Entry, position: int, size: int) -> None:
        for run in self.lineage:
            for listener in run.listeners:
                listener(entry, position, size)

    def lose(self, error: AxonError) -> None:
        """The log could not store this run's entries, so nothing in its tree may go on, or be stored after the gap."""
        self.tree.unstored = 0
        self.root.stop(error)
        self.stop(error)
        self.tree.lost = error
        if self._ended and not self.done.done():
            self.error = error
            self._finish()

    def _open(self) -> None:
        self._opened = True
        above, mark = self.scope.parent, self.op.mark if self.op else None
        launch, parent_id, within = (None, above.run.id, above.within) if above else (self.tree.launch, None, None)
        start = self.spec.start(entries.Start, self.thread.principal, launch, parent_id, within=within, mark=mark)
        if (self.saved.start or self.spec).concealed:
            start = replace(start, concealed=True)
        self.emit(start)

    async def _execute(self) -> Any:
        in_user_code.set(True)
        if self.op:
            await self.op.replay.caught_up.wait()
            await self.scope.checkpoint()
            self._open()
        if (left := self.seconds_left) is not None:
            timer = self.loop.call_later(left, self.time_out)
            self.done.add_done_callback(lambda _: timer.cancel())
        try:
            if self.scope.parent:
                await self.scope.parent.checkpoint()
            if self.spec.locks and self.tree.take_locks:
                await self.tree.take_locks(self)
            self.value = await self.spec.body(self)
            output = to_jsonable(self.value, labels=not self.op)
            if self.op:
                self.value = self.spec.decode(output)
            return output
        finally:
            await self.scope.close()

    def _end(self, task: "asyncio.Task[Any]") -> None:
        raised = Cancelled(f"The {self.kind} was cancelled.") if task.cancelled() else task.exception()
        # However a child takes being cancelled, it is closed for the same reason as its root, and can be resumed.
        cause = self.root.stopped or self.tree.halt
        cut = bool(cause and (self.root.stopped or self is self.root or raised))
        self.error = self.stopped or (cause if cut else raised)
        output = None if self.error else task.result()
        close = partial(self._close, cause if cut else self.error, cut, output)
        if self._must_outwait_threads(cause if cut else self.error, cut):
            self.tree.closing[self] = close
            self.tree.sync_calls.when_idle(self.id, self._close_late)
        else:
            close()

    def _must_outwait_threads(self, error: BaseException | None, cut: bool) -> bool:
        """A run that is cancelled from outside stays `running` while a sync function of it is still working."""
        if not isinstance(error, Cancelled) or isinstance(error, Interrupted) or not (cut or error.by):
            return False
        if cut and self.tree.sync_calls.exits_on_cancel:
            self.tree.sync_calls.begin_exit()
        return self.tree.sync_calls.must_wait(self.id)

    def _close_late(self) -> None:
        if close := self.tree.closing.pop(self, None):
            close()

    def _close(self, error: BaseException | None, cut: bool, output: Any) -> None:
        for below in [run for run in self.tree.closing if self in run.lineage]:  # None may outlast the run above it.
            below._close_late()
        if not self._opened and not cut:  # Its script cancelled it before it began, which a replay must know.
            self._open()
        if self._opened and not self.tree.lost:
            self.emit(self._closing(error, cut, output))
        else:
            self.error = self.tree.lost or self.error
            self._finish()
        self._ended = self.scope.closed = True
        if self.is_resumed:
            self.tree.ended.add(self.id)
        if self.op:
            if isinstance(self.error, Exception) and not isinstance(self.error, Cancelled) and not cut:
                self.error = as_recorded(self.error)
            self.op.replay.deliver(self._deliver)

    def _closing(self, error: BaseException | None, cut: bool, output: Any) -> Stored:
        spent = self.usage, round((time.monotonic() - self._began) * 1000)
        if error is None:
            return entries.Complete(*spent, output, self.text if self.op else None)
        if isinstance(error, Parked):
            said = (str(error), tuple(error.approvals)) if self is self.root else ("Its run is parked.", ())
            return entries.Paused(*spent, *said, cut=True)
        if isinstance(error, Cancelled):
            interrupted = isinstance(error, Interrupted) or self.tree.sync_calls.is_working(self.id)
            return entries.Abort(*spent, str(error), interrupted, error.by, cut=cut)
        return failure(error, *spent, fault=dump_error(error) if self.op else None, cut=cut)

    def _finish(self) -> None:
        self.listeners.clear()
        self.done.set_result(None)

    def _deliver(self) -> None:
        self.log.flush()
        self.delivered.set_result(None)


def failure(
    error: BaseException, usage: Usage, duration_ms: int, *, fault: ErrorInfo | None = None, cut: bool
) -> entries.Error:
    """The entry that closes a run which has raised `error`."""
    return entries.Error(
        usage=usage,
        duration_ms=duration_ms,
        error=with_location(error),
        error_type=type(error).__name__,
        fault=fault,
        error_code=error.code if isinstance(error, AxonError) else "error",
        resumable=is_resumable(error),
        model=error.model if isinstance(error, ProviderError) else None,
        cut=cut,
    )
