"""The sender's side: a run whose message finds its thread busy."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from axon.core.entries import Entry, Joined, UserMessage, Waiting, WaitSummary
from axon.core.errors import Busy, Cancelled, Interrupted
from axon.core.ids import root_of
from axon.core.states import NON_TERMINAL, PARKED
from axon.runs.durable.journal import Journal
from axon.runs.durable.recovery import recover_run
from axon.runs.finished import FinishedRun
from axon.runs.run import Run
from axon.runs.thread_watch import ThreadState
from axon.runs.waits.base import Wait
from axon.store import inbox, queries
from axon.store.scheduling import waiting_messages
from axon.store.waiting import waits
from axon.turn.services import TurnServices
from axon.turn.steering import parked
from axon.turn.steering.terms import Terms, terms_of_run

MAX_WAITING = 100  # In one thread.
Held = TypeVar("Held")


class ThreadWait(Wait[None]):
    """A run's wait for a thread in which another run is parked."""

    can_park = True

    def __init__(self, run: Run, parked_id: str) -> None:
        self.summary = WaitSummary(run.id, "thread", parked_id, None)

    def resolution(self) -> None:
        return None

    def describe(self) -> list[str]:
        return [
            f"  {waits.describe(self.summary)}",
            "    Its message is stored. After that run, `axon serve`, `axon worker` or `axon resume --due` wakes it.",
        ]


class Sender:
    """Stores a run's message, and waits until that has the thread or another turn has read it."""

    def __init__(self, run: Run, services: TurnServices) -> None:
        self._run = run
        self._log = run.log
        self._thread_id = run.thread.id
        self._services = services

    async def send(self, screen: Callable[[], Awaitable[UserMessage]], take: Callable[[], Held | None]) -> Held | Entry:
        """The thread, or else the `user:message` with which another turn has read the message.

        `screen` gives the message as it may be stored. `take` takes the thread, if that is free.
        """
        run = self._run
        if not (run.saved.waiting and self._is_sent()):
            self._check_acceptable()
            message = await screen()
            await self._store(Waiting(message, self._terms(), durable=run.scope.resumable))
        state = ThreadState(self._log, self._thread_id)
        while True:
            await run.scope.checkpoint()
            if outcome := self._try_to_go(state, take):
                return outcome
            state = await self._next_state(parked_id=self._clear_the_way(state))

    async def follow(self, delivery: Entry) -> str:
        """The reply of the turn that has read the message. If that fails, this raises. To cancel this cancels it."""
        run = self._run
        turn_id = delivery.run_id
        run.emit(Joined(turn_id, delivery.id, durable=run.scope.resumable))
        try:
            await self._until_ended(turn_id)
        except asyncio.CancelledError:
            reason = run.stop_reason
            if isinstance(reason, Cancelled) and not isinstance(reason, Interrupted):
                inbox.cancel(self._log, turn_id, by=reason.by or run.thread.principal)
            raise
        saved = Journal(self._log, root_of(turn_id)).read()[turn_id]
        if error := FinishedRun(self._log, turn_id, saved).error:
            raise error
        return saved.reply_text

    # Being accepted

    def _terms(self) -> Terms | None:
        """A request that a model's call led to has that model's limits, which the turn ahead would not keep to."""
        run = self._run
        return terms_of_run(run) if run.spec.steers and not run.is_delegated else None

    def _is_sent(self) -> bool:
        """False if a cancel has withdrawn the message, so that a resume must send it again."""
        waiting = waiting_messages.in_thread(self._log, self._thread_id)
        return any(message.run_id == self._run.id for message in waiting) or self._delivery() is not None

    def _check_acceptable(self) -> None:
        run = self._run
        terms = self._terms()
        if terms is None or not parked.could_join(self._log, terms, self._holders()):
            self._services.check_not_parked(run.thread, run.root.id)

    def _holders(self) -> list[waiting_messages.Holder]:
        return waiting_messages.holders(self._log, self._thread_id, except_root=self._run.root.id)

    async def _store(self, waiting: Waiting) -> None:
        run = self._run
        if len(waiting_messages.in_thread(self._log, self._thread_id)) >= MAX_WAITING:
            raise Busy(f"{MAX_WAITING} messages wait for this thread already. Send this one when they have been read.")
        run.saved.waiting = waiting
        run.emit(waiting)
        await run.flush()

    # Waiting

    def _try_to_go(self, state: ThreadState, take: Callable[[], Held | None]) -> Held | Entry | None:
        run = self._run
        if all(message.run_id != run.id for message in state.messages):
            if delivery := self._delivery():
                return delivery
            raise Cancelled("The message was withdrawn before any turn had read it.")
        if self._first(state).run_id != run.id:
            return None
        return take()

    def _delivery(self) -> Entry | None:
        return waiting_messages.find_delivery(self._log, self._thread_id, self._run.id)

    @staticmethod
    def _first(state: ThreadState) -> waiting_messages.WaitingMessage:
        """The message that is to have the thread next."""
        return next(message for message in state.messages if not message.is_abandoned)

    def _clear_the_way(self, state: ThreadState) -> str | None:
        """Has the stopped runs that are ahead go on, if they can. Returns the id of one that stays parked."""
        run = self._run
        holders = [holder for holder in state.holders if root_of(holder.run_id) != run.root.id]
        for holder in holders:
            if not holder.is_parked:
                continue
            root_id = root_of(holder.run_id)
            self._reject_approvals(root_id, state)
            if self._services.wake(root_id, run.tree.host):
                return None
            if queries.run(self._log, root_id).status != "running":
                return root_id
            recover_run(self._log, root_id)  # It is being resumed, unless its process has died in the replay.
        first = self._first(state)
        root_id = root_of(first.run_id)
        if holders or root_id == run.root.id:
            return None
        if first.root_status != "running":
            self._services.wake(root_id, run.tree.host)
        elif first.run_id != root_id:  # The script's own thread may be another, which nobody here looks at.
            recover_run(self._log, root_id)
        return None

    def _reject_approvals(self, root_id: str, state: ThreadState) -> None:
        """Only a person's own words answer an approval. A run's messages are those of its code, or of a model."""
        run = self._run
        assert run.saved.waiting
        if run.parent or not run.saved.waiting.message.from_user:
            return
        terms = run.saved.waiting.terms
        if terms is not None and parked.could_join(self._log, terms, state.holders):
            sent_at = next(message.position for message in state.messages if message.run_id == run.id)
            parked.reject_approvals(self._log, root_id, run.thread.principal, sent_at)

    async def _until_ended(self, turn_id: str) -> None:
        tree = self._run.tree
        while True:
            status = queries.run(self._log, turn_id).status
            is_own = root_of(turn_id) == tree.root.id
            is_to_be_resumed = is_own and turn_id in tree.saved_runs and tree.is_reserved(self._thread_id)
            if status not in NON_TERMINAL and not (is_to_be_resumed and tree.saved_runs[turn_id].is_open):
                return
            state = await self._next_state(parked_id=root_of(turn_id) if status in PARKED and not is_own else None)
            state.read()  # That closes the turn if its process has died.

    async def _next_state(self, *, parked_id: str | None) -> ThreadState:
        """Waits for news of the thread. Behind a parked run, this run's tree parks too, if it can."""
        run = self._run
        news = run.tree.services.threads.next_state(self._thread_id)
        with run.tree.queued(run.scope):
            if parked_id and run.scope.resumable:
                await run.tree.waits.parking.park_unless(ThreadWait(run, parked_id), news)
            return await news
