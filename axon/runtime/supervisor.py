"""The supervisor: starts this process's runs, hands them their inbox, and stops them."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from copy import deepcopy
from typing import TYPE_CHECKING

from msgspec.structs import replace

from axon.core.entries import LaunchOptions, Queued
from axon.core.errors import AxonError, Busy, Cancelled, ConfigError, Conflict, StoreError
from axon.core.ids import ANONYMOUS, OPERATOR, new_id, root_of
from axon.core.settings import Settings
from axon.core.states import NON_TERMINAL
from axon.policy.rules import Layer
from axon.runs.budget import effective_budget
from axon.runs.durable.claim import Claim
from axon.runs.durable.journal import Journal
from axon.runs.durable.records import SavedRun
from axon.runs.durable.recovery import close_abandoned, close_cancelled, recover_run
from axon.runs.host import Host
from axon.runs.patches import stdio
from axon.runs.run import BaseRun, Run
from axon.runs.scope import CLEANUP_SECONDS, Scope, item_of
from axon.runs.spec import RunSpec
from axon.runs.tree import RunServices, RunTree
from axon.runtime import exclusive, privacy
from axon.runtime.start_context import Identity, StartContext, current_identity
from axon.store import inbox, interruptions, queries
from axon.store.backends.locks import Release
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Thread
from axon.store.waiting import events, waits

if TYPE_CHECKING:
    from axon.store.backends.postgres_notify import PgPubSub

MAX_DEPTH = 8
INBOX_SECONDS = 0.25
MESSAGES_PER_PAUSE = 1000


class Supervisor:
    """The runs that this process owns. It owns a root run for as long as it holds that run's lock."""

    def __init__(
        self,
        services: RunServices,
        settings: Settings,
        with_project_policy: Callable[[tuple[Layer, ...]], tuple[Layer, ...]],
        host: Host | None,
    ) -> None:
        self.log = services.log
        self.sync_calls = services.sync_calls
        self.live: dict[str, Run] = {}  # By id, nested runs too.
        self.roots: set[Run] = set()
        self.limit: int | None = None  # The most root runs at once. A server sets it.
        self.is_service = False  # It is a server's or a worker's, so its durable scripts are resumed after a restart.
        self.on_probation: set[BaseRun] = set()  # Resumed runs that may have caused the last crashes.
        self.observers: list[Callable[[Run], object]] = []  # Each is told of every root run.
        self.pubsub: PgPubSub | None = None
        self.services = services
        self._settings = settings
        self._with_project_policy = with_project_policy
        self._host = host
        self._roots_by_principal: Counter[str] = Counter()
        self._ignored_stop: set[Run] = set()
        self._inbox_timer: asyncio.TimerHandle | None = None
        self._inbox_size = 0  # When it was last read.
        self.log.on_lost = self._lose_all
        self.log.on_message = self._read_inbox

    # Starting

    def start_root(self, spec: RunSpec, launch: LaunchOptions, context: StartContext) -> Run:
        identity = current_identity.get()
        self.check_room(context)
        self.log.migrate()
        id = new_id("run")
        launch = _for_identity(launch, identity)
        default_thread = context.thread or (None if launch.evaluation else identity.thread)
        thread = self._thread_for(spec, identity.principal, default_thread, launch, id)
        if spec.kind == "turn" and not spec.steers and (spec.thread or default_thread):
            self.check_not_parked(thread, id)
        launch = privacy.remember_own_words(launch, spec, identity.sender)
        spec = _with_privacy(spec, thread, None, launch)
        release = self.log.locks.attempt(id)
        assert release, "nobody else knows a new run's id"
        return self.own(id, spec, thread, launch, context, release, saved_runs={})

    def start_child(self, above: Scope, spec: RunSpec, claim: Claim | None) -> Run:
        parent = above.run
        tree = parent.tree
        _check_can_nest(above, spec)
        if id := claim.record.id if claim and claim.record else spec.resumes:
            saved = tree.saved_runs[id]
            thread = Thread(saved.thread_id, parent.thread.principal)
            spec = replace(spec, concealed=bool(saved.start and saved.start.concealed))
        else:
            id = parent.new_id()
            thread = self._child_thread(above, spec)
            spec = _with_privacy(spec, thread, above, tree.launch)
        if spec.exclusive and not tree.is_eval:
            spec = replace(spec, locks=exclusive.lock_names(spec, thread.principal, None))
        return self._register(Run(tree, id, spec, thread, above, claim))

    def enqueue(self, spec: RunSpec, launch: LaunchOptions) -> str:
        """Stores a root run for a worker to start, and returns its id."""
        assert spec.is_screened or not spec.screen, "the spec must come from `for_queue`"
        identity = current_identity.get()
        launch = _for_identity(launch, identity)
        id = new_id("run")
        thread = self._thread_for(spec, identity.principal, identity.thread, launch, id)
        writer = DetachedWriter(self.log, id, thread)
        queued = spec.opening(Queued, principal=thread.principal, launch=replace(launch, queued=True))
        writer.emit(replace(queued, message=spec.message, screened=spec.is_screened))
        writer.flush()
        return writer.id

    def own(
        self,
        id: str,
        spec: RunSpec,
        thread: Thread,
        launch: LaunchOptions,
        context: StartContext,
        release: Release,
        *,
        saved_runs: dict[str, SavedRun],
    ) -> Run:
        """Starts or resumes a root run. The caller has taken its lock, which `release` gives up."""
        spec = replace(
            spec,
            layers=self._with_project_policy(spec.layers),
            budget=effective_budget(self._settings.budget, spec.budget, launch.limits),
            locks=exclusive.lock_names(spec, thread.principal, launch),
        )
        is_served = self.is_service and spec.kind == "script" and spec.resumable
        launch = replace(launch, served=is_served, stays=context.stays)
        if saved_runs:
            try:
                exclusive.check_free(self.log, id, spec, launch)
            except AxonError:
                release()
                raise
        tree = RunTree(self.services, launch, saved_runs, host=context.host or self._host, echo=context.echo)
        run = self._register(Run(tree, id, spec, thread))
        self.roots.add(run)
        self._roots_by_principal[thread.principal] += 1
        run.done.add_done_callback(lambda _: self._disown(run, release))
        stdio.install(tree)
        if self.pubsub:
            run.listeners.append(self.pubsub.publisher(id))
        if self._inbox_timer is None:
            self._watch_inbox()
        for observer in (context.on_start or current_identity.get().on_start, *self.observers):
            if observer:
                observer(run)
        return run

    def check_not_parked(self, thread: Thread, root_id: str) -> None:
        """Raises if a run other than `root_id` is parked in the thread."""
        parked = set(queries.roots_parked_in_thread(self.log, thread.id))
        for other in parked - {root_id}:
            waited_for = waits.describe_tree(self.log, other, reader=thread.principal)
            remedy = f"It waits for {waited_for}. See to that" if waited_for else "Resume that run"
            raise Conflict(f"The thread is parked in the run {other}. {remedy}, or cancel the run.")

    def check_room(self, context: StartContext) -> None:
        """Raises if the server, or the current principal, has no room for one more root run."""
        if context.unlimited:
            return
        principal = current_identity.get().principal
        if self.limit is not None and len(self.roots) >= self.limit:
            raise Busy(f"The server has all the runs that it takes ({self.limit}, max_runs). Try again soon.")
        max_each = self._settings.server.max_runs_each
        if principal != OPERATOR and self._roots_by_principal[principal] >= max_each:
            raise Busy(f"You may have {max_each} runs at once (max_runs_each). Try again when one has ended.")

    def _register(self, run: Run) -> Run:
        self.live[run.id] = run
        run.done.add_done_callback(lambda _: self._unregister(run))
        return run

    def _unregister(self, run: Run) -> None:
        del self.live[run.id]
        self.services.threads.notify(run.thread.id)  # Those that wait go on in the next pass, when its locks are free.

    def _disown(self, run: Run, release: Release) -> None:
        principal = run.thread.principal
        self.roots.discard(run)
        self._roots_by_principal[principal] -= 1
        if not self._roots_by_principal[principal]:
            del self._roots_by_principal[principal]
        release()
        if isinstance(run.error, Cancelled):
            events.offer_released(self.log)

    def _thread_for(
        self, spec: RunSpec, principal: str, default: Thread | None, launch: LaunchOptions, root_id: str
    ) -> Thread:
        if spec.fresh or (spec.starts_thread and spec.thread is None):
            return self.log.thread(principal)
        if spec.thread is None:
            return default or self.log.thread(principal)
        if launch.evaluation:
            from axon.runs.eval_mode.threads import private_thread

            return private_thread(self.log, root_id, principal, spec.thread)
        if launch.visit and principal == ANONYMOUS:
            return privacy.visitor_thread(self.log, launch.visit, spec.thread)
        return self.log.thread(principal, spec.thread)

    def _child_thread(self, above: Scope, spec: RunSpec) -> Thread:
        parent = above.run
        if above.call_id:  # A tool's own thread is busy with the turn that called it.
            return self.log.thread(parent.thread.principal)
        item = item_of(parent)
        default = item.thread if item else parent.thread
        thread = self._thread_for(spec, parent.thread.principal, default, parent.tree.launch, parent.root.id)
        if spec.thread and any(run.kind == "turn" and run.thread.id == thread.id for run in parent.lineage):
            raise ConfigError(
                f"The thread {spec.thread!r} is busy with the turn that led here. Use another, or fresh=True."
            )
        return thread

    # The inbox

    def _watch_inbox(self) -> None:
        """A message is read again until its run has acted on it, so a full inbox is read less often."""
        seconds = INBOX_SECONDS * max(self._inbox_size / MESSAGES_PER_PAUSE, 1)
        self._inbox_timer = asyncio.get_running_loop().call_later(seconds, self._on_inbox_timer, context=Context())

    def _on_inbox_timer(self) -> None:
        self._inbox_timer = None
        if self.roots:
            self._watch_inbox()
            events.offer_released(self.log)  # A process may die between storing an event and offering it.
            self._read_inbox()
            self.services.threads.notify_all()

    def _read_inbox(self) -> None:
        """Hands each message to its run, if that is one of this process's. To get one twice does no harm."""
        with suppress(StoreError):  # A run finds that out for itself, when it next writes.
            messages = inbox.for_running_runs(self.log) if self.roots else []
            self._inbox_size = len(messages)
            for message in messages:
                run = self.live.get(message.run_id)
                if run and message.kind == "cancel":
                    run.stop(Cancelled.requested(message.value))
                elif run:
                    run.tree.waits.wake(message)

    # Stopping

    def status(self, run_id: str) -> str:
        """Any run's status. One that turns out to be abandoned is closed first."""
        self.log.flush()
        status = queries.run(self.log, run_id).status
        if status == "running" and recover_run(self.log, root_of(run_id)):
            return queries.run(self.log, run_id).status
        return status

    async def cancel(self, run_id: str, by: str) -> None:
        """Stops a run, whichever process has it, and waits a little for it to close."""
        status = self.status(run_id)
        if status not in NON_TERMINAL and not self._could_go_on(run_id, status):
            raise Conflict(f"The run {run_id} cannot be cancelled: it is {status}.")
        deadline = asyncio.get_running_loop().time() + 2 * CLEANUP_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            if status == "running":
                inbox.cancel(self.log, run_id, by)
            elif self._close_if_unowned(run_id, by, status):
                return
            await asyncio.sleep(0.02)
            status = self.status(run_id)
            if status not in NON_TERMINAL:
                return

    def _could_go_on(self, run_id: str, status: str) -> bool:
        """Whether a run that has ended could be resumed by a decision, a restart or a new start of its script."""
        if status not in ("interrupted", "failed"):
            return False
        if waits.any_open(self.log, run_id):
            return True
        start = interruptions.latest_start(self.log, run_id)
        is_durable_script = start is not None and start.kind == "script" and start.resumable
        return is_durable_script and interruptions.is_outstanding(self.log, run_id)

    def _close_if_unowned(self, run_id: str, by: str, status: str) -> bool:
        root_id = root_of(run_id)
        release = self.log.locks.attempt(root_id)
        if release is None:
            return False
        try:
            close_abandoned(Journal(self.log, root_id))
            close_cancelled(self.log, root_id, by, status)
        finally:
            release()
        events.offer_released(self.log)
        return True

    async def stop_all(self, reason: AxonError) -> None:
        """Stops every run, as the process is about to end. One that has ignored an earlier stop is not waited for."""
        runs = [run for run in self.roots if run not in self._ignored_stop]
        self._ignored_stop = set(self.roots)
        for run in runs:
            run.stop(reason)
        self.sync_calls.begin_exit()
        if runs:
            await asyncio.wait([run.done for run in runs], timeout=CLEANUP_SECONDS + 1)
        await self.sync_calls.wait_before_exit()
        self.log.flush()
        if self._inbox_timer and not self.roots:
            self._inbox_timer.cancel()
            self._inbox_timer = None

    def _lose_all(self, failure: StoreError) -> None:
        for run in list(self.live.values()):
            run.on_store_error(failure)


def _for_identity(launch: LaunchOptions, identity: Identity) -> LaunchOptions:
    """The launch, with what a resume must know of the caller."""
    if not (identity.visit or identity.context):
        return launch
    return replace(launch, visit=identity.visit, context=deepcopy(identity.context))


def _check_can_nest(above: Scope, spec: RunSpec) -> None:
    parent = above.run
    if above.has_ended and (parent.tree.is_ending or above.replay):
        raise asyncio.CancelledError
    if above.has_ended:
        raise ConfigError(f"The {parent.kind} {parent.name!r} has ended, so it can start nothing more.")
    if len(parent.lineage) >= MAX_DEPTH:
        path = " > ".join(run.name for run in reversed(parent.lineage))
        raise AxonError(f"Runs nest {MAX_DEPTH} deep at most, so {path} cannot start {spec.name}. Use a loop.")


def _with_privacy(spec: RunSpec, thread: Thread, above: Scope | None, launch: LaunchOptions) -> RunSpec:
    if thread.principal == OPERATOR:
        return spec
    if launch.evaluation:
        return replace(spec, concealed=True)
    return replace(spec, concealed=privacy.is_concealed(spec, thread, above, launch, current_identity.get().sender))
