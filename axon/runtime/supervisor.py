"""The runs of this process: starting them, owning them and stopping them."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import ApprovalRequested, LaunchOptions, Queued
from axon.core.errors import AxonError, Busy, Cancelled, ConfigError, Conflict, StoreError
from axon.core.ids import new_id, root_of
from axon.core.settings import Settings, read_duration
from axon.core.states import NON_TERMINAL
from axon.policy.files import SystemPaths
from axon.policy.rules import Layer
from axon.runs.durable.journal import SavedRun
from axon.runs.durable.recovery import close_abandoned, close_cancelled, recover_run
from axon.runs.durable.replay import Claim
from axon.runs.host import Host
from axon.runs.patches import stdio
from axon.runs.run import Run, RunSpec
from axon.runs.scope import CLEANUP_SECONDS, Scope, current_scope
from axon.runs.sync_calls import SyncCalls
from axon.runs.tree import RunTree
from axon.runtime import exclusive, privacy
from axon.store import approvals, queries
from axon.store.backends.locks import Release
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log, Thread

if TYPE_CHECKING:
    from axon.store.backends.postgres_notify import PgPubSub

OPERATOR = "operator"
MAX_DEPTH = 8
POLL_SECONDS = 0.25


class Origin(Struct, frozen=True):
    """How runs start from outside any run. With no `thread`, each gets a new one. `echo` gets their prints."""

    principal: str = OPERATOR
    thread: Thread | None = None
    on_start: Callable[[Run], object] | None = None
    launch: LaunchOptions | None = None
    echo: Callable[[str], object] | None = None
    host: Host | None = None
    sender: privacy.Sender | None = None


origin: ContextVar[Origin] = ContextVar("axon.origin", default=Origin())  # noqa: B039 - It is frozen.


def _with_privacy(spec: RunSpec, thread: Thread, above: Scope | None, launch: LaunchOptions) -> RunSpec:
    if thread.principal == OPERATOR:
        return spec
    return replace(spec, concealed=privacy.is_concealed(spec, thread, above, launch, origin.get().sender))


class Supervisor:
    def __init__(
        self,
        log: Log,
        settings: Settings,
        paths: SystemPaths,
        stack: Callable[[tuple[Layer, ...]], tuple[Layer, ...]],
        on_approval: Callable[[Run, ApprovalRequested], object],
        settle: exclusive.Settle,
    ) -> None:
        self.sync_calls = SyncCalls()
        self._take_locks = partial(exclusive.take_locks, settle=settle)
        self.log = log
        self.live: dict[str, Run] = {}
        self.roots: set[Run] = set()
        self.limit: int | None = None  # A server sets it.
        self.host: Host | None = None
        self.observers: list[Callable[[Run], object]] = []
        self.relay: PgPubSub | None = None
        log.on_lost = self._lose_all
        self._stubborn: set[Run] = set()
        self._counts: Counter[str] = Counter()
        self._settings, self._places, self._stack, self._on_approval = settings, paths, stack, on_approval
        self._poll: asyncio.TimerHandle | None = None

    def start(self, spec: RunSpec, launch: LaunchOptions, op: Claim | None = None, *, exempt: bool = False) -> Run:
        """Starts a run below the current one, or a root run if there is none."""
        above = current_scope.get()
        if above:
            return self._start_below(above, spec, op)
        if self.limit is not None and not exempt:
            principal = origin.get().principal
            if len(self.roots) >= self.limit:
                raise Busy(f"The server has all the runs that it takes ({self.limit}, max_runs). Try again soon.")
            if principal != OPERATOR and self._counts[principal] >= (each := self._settings.server.max_runs_each):
                raise Busy(f"You may have {each} runs at once (max_runs_each). Try again when one has ended.")
        self.log.migrate()
        thread, id = self._thread(spec), new_id("run")
        if spec.kind == "turn" and (spec.thread or origin.get().thread):
            self.check_not_parked(thread, id)
        launch = privacy.remember_own_words(launch, spec, origin.get().sender)
        spec = _with_privacy(spec, thread, None, launch)
        release = self.log.locks.attempt(id)
        assert release, "nobody else knows a new run's id"
        return self.own(id, spec, thread, launch, {}, release)

    def enqueue(self, spec: RunSpec, launch: LaunchOptions) -> str:
        """Stores a root run, for a worker to start, and gives its id."""
        thread, id = self._thread(spec), new_id("run")
        writer = DetachedWriter(self.log, id, thread)
        queued = spec.start(Queued, thread.principal, replace(launch, queued=True), None, message=spec.message)
        writer.emit(queued)
        writer.flush()
        return id

    def _lose_all(self, failure: StoreError) -> None:
        for run in list(self.live.values()):
            run.lose(failure)

    def own(
        self,
        id: str,
        spec: RunSpec,
        thread: Thread,
        launch: LaunchOptions,
        saved_runs: dict[str, SavedRun],
        release: Release,
    ) -> Run:
        """Starts or resumes a root run, whose lock the caller has taken."""
        settings, tree = self._settings, RunTree(self.log, launch, saved_runs, self._places, self.sync_calls)
        tree.take_locks = self._take_locks
        tree.echo, tree.on_approval = origin.get().echo, self._on_approval
        tree.host = origin.get().host or self.host
        tree.expires = read_duration(settings.approvals.expires) if settings.approvals.expires else 0
        budget = settings.budget.tightened(spec.budget).overridden(launch.limits)
        spec = replace(
            spec,
            layers=self._stack(spec.layers),
            budget=budget,
            locks=exclusive.lock_names(spec, thread.principal, launch),
        )
        if saved_runs:
            try:
                exclusive.check_free(self.log, id, spec, launch)
            except AxonError:
                release()
                raise
        run = self._register(Run(tree, id, spec, thread, None, None))
        self.roots.add(run)
        self._counts[thread.principal] += 1

        def disown(_: object) -> None:
            self.roots.discard(run)
            self._counts[thread.principal] -= 1
            if not self._counts[thread.principal]:
                del self._counts[thread.principal]
            release()

        run.done.add_done_callback(disown)
        stdio.route(tree)
        if self.relay:
            run.listeners.append(self.relay.publisher(id))
        if self._poll is None:
            self._watch()
        for on_start in filter(None, (origin.get().on_start, *self.observers)):
            on_start(run)
        return run

    def _start_below(self, above: Scope, spec: RunSpec, op: Claim | None) -> Run:
        parent = above.run
        if above.closed and (parent.tree.ending or above.replay):
            raise asyncio.CancelledError
        if above.closed:
            raise ConfigError(f"The {parent.kind} {parent.name!r} has ended, so it can start nothing more.")
        if len(parent.lineage) >= MAX_DEPTH:
            path = " > ".join(run.name for run in reversed(parent.lineage))
            raise AxonError(f"Runs nest {MAX_DEPTH} deep at most, so {path} cannot start {spec.name}. Use a loop.")
        if id := op.record.id if op and op.record else spec.resumes:
            thread = Thread(parent.tree.saved_runs[id].thread_id, parent.thread.principal)
        else:
            id, thread = parent.new_id(), self._thread(spec)
            spec = _with_privacy(spec, thread, above, parent.tree.launch)
        if spec.exclusive:
            spec = replace(spec, locks=exclusive.lock_names(spec, thread.principal, None))
        return self._register(Run(parent.tree, id, spec, thread, above, op))

    def _register(self, run: Run) -> Run:
        self.live[run.id] = run
        run.done.add_done_callback(lambda _: self.live.pop(run.id))
        return run

    def _thread(self, spec: RunSpec) -> Thread:
        above, name = current_scope.get(), spec.thread
        principal = above.run.thread.principal if above else origin.get().principal
        if spec.fresh or (above and above.call_id):  # A tool's own thread is busy with the turn that called it.
            return self.log.thread(principal)
        if name is None:
            return above.run.thread if above else origin.get().thread or self.log.thread(principal)
        launch = above.run.tree.launch if above else origin.get().launch
        if launch and launch.visit and principal == privacy.ANONYMOUS:
            thread = privacy.visitor_thread(self.log, launch.visit, name)
        else:
            thread = self.log.thread(principal, name)
        if above and any(run.kind == "turn" and run.thread.id == thread.id for run in above.run.lineage):
            raise ConfigError(f"The thread {name!r} is busy with the turn that led here. Use another, or fresh=True.")
        return thread

    def check_not_parked(self, thread: Thread, root_id: str) -> None:
        for parked in {root_of(id) for id in queries.unfinished(self.log, "awaiting_approval", thread.id)} - {root_id}:
            pending = [found.id for found in approvals.select(self.log, "a.root_id = ? AND status = 'pending'", parked)]
            remedy = f"Approve or reject {', '.join(pending[:5])}" if pending else "Resume that run"
            raise Conflict(f"The thread is parked in the run {parked}. {remedy}, or cancel the run.")

    def _watch(self) -> None:
        self._poll = asyncio.get_running_loop().call_later(POLL_SECONDS, self._look, context=Context())

    def _look(self) -> None:
        """Acts on what other processes have asked of the runs here, and decided for them."""
        self._poll = None
        if not self.roots:
            return
        self._watch()
        with suppress(StoreError):  # A run finds that out for itself, when it next writes.
            for run_id, by in self.log.query("SELECT run_id, cancelled_by FROM cancels"):
                if run := self.live.get(run_id):
                    run.stop(Cancelled.requested(by))
            for run in self.roots:
                if run.tree.waiting and approvals.has_unused(self.log, run.id):
                    for id, (_, answer) in run.tree.waiting.items():
                        if not answer.done() and (decision := approvals.decision(self.log, id)):
                            answer.set_result(decision)

    def status(self, run_id: str) -> str:
        """A run that turns out to be abandoned is closed first."""
        self.log.flush()
        status = queries.run(self.log, run_id).status
        if status == "running" and recover_run(self.log, root_of(run_id)):
            return queries.run(self.log, run_id).status
        return status

    async def cancel(self, run_id: str, by: str) -> None:
        """Stops a run, whichever process has it, and waits a little for it to close."""
        log = self.log
        status = self.status(run_id)
        stopped = status in ("awaiting_approval", "queued") or (
            status in ("interrupted", "failed") and approvals.select(log, "a.root_id = ? AND open = 1", run_id)
        )
        if status != "running" and not stopped:
            raise Conflict(f"The run {run_id} cannot be cancelled: it is {status}.")
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * CLEANUP_SECONDS):
                while True:
                    if run := self.live.get(run_id):
                        run.stop(Cancelled.requested(by))
                    elif status == "running":
                        log.write("INSERT INTO cancels VALUES (?, ?) ON CONFLICT DO NOTHING", run_id, by)
                    elif release := log.locks.attempt(root_of(run_id)):
                        try:
                            close_abandoned(log, root_of(run_id))
                            return close_cancelled(log, root_of(run_id), by, status)
                        finally:
                            release()
                    await asyncio.sleep(0.02)
                    if (status := self.status(run_id)) not in NON_TERMINAL:
                        return None
        return None

    async def stop_all(self, reason: AxonError) -> None:
        """Stops every run, as the process is about to end."""
        # A run that has ignored an earlier stop is not waited for again.
        runs = [run for run in self.roots if run not in self._stubborn]
        self._stubborn = set(self.roots)
        for run in runs:
            run.stop(reason)
        self.sync_calls.begin_exit()
        if runs:
            await asyncio.wait([run.done for run in runs], timeout=CLEANUP_SECONDS + 1)
        await self.sync_calls.wait_before_exit()
        self.log.flush()
        if self._poll and not self.roots:
            self._poll.cancel()
            self._poll = None
