"""Takes a thread for a turn. A thread has one turn at a time, and its messages go in the order of their acceptance."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import Entry, UserMessage
from axon.core.errors import Conflict
from axon.runs.durable.recovery import recover
from axon.runs.run import Run
from axon.store.backends.locks import Release
from axon.store.scheduling import waiting_messages
from axon.store.scheduling.waiting_messages import WaitingMessage
from axon.turn.context.history import History
from axon.turn.services import TurnServices

POLL_SECONDS = 0.02
Restore = Callable[[Entry], Entry]  # Gives an entry back the text that was not stored with it.


class HeldThread(Struct, kw_only=True):
    """A thread that a turn has until it ends. `history` follows the turn's entries."""

    run: Run
    history: History
    abandoned: Sequence[WaitingMessage] = ()  # They go before the turn's own message.
    has_waited: bool = False  # The turn's own message is in the inbox.
    may_have_messages: bool = False  # Another run has written to the thread since the turn last looked at the inbox.

    def add_own_message(self, message: UserMessage) -> None:
        self.deliver(self.abandoned)
        self.run.emit(replace(message, sent_by=self.run.id) if self.has_waited else message)

    def deliver(self, messages: Sequence[WaitingMessage]) -> None:
        """Puts other runs' messages in the thread. The transaction that stores each takes it out of the inbox."""
        for waiting in messages:
            self.run.emit(replace(waiting_messages.read(self.run.log, waiting).message, sent_by=waiting.run_id))

    def follow(self, restore: Restore | None) -> None:
        run = self.run
        history = self.history

        def on_entry(entry: Entry, position: int, size: int) -> None:
            if not position or entry.run_id != run.id:  # A delta has no position.
                return
            # A message that is accepted leaves a gap in the turn's own entries, so looking for one costs no query.
            last_seq = history.last_entry.time.seq if history.last_entry else 0
            if entry.time.seq != last_seq + 1:
                self.may_have_messages = True
            history.add(restore(entry) if restore else entry)

        run.listeners.append(on_entry)


def take_if_free(run: Run, services: TurnServices) -> HeldThread | None:
    """Takes the thread, unless another run has it or another message is to go first."""
    log = run.log
    thread_id = run.thread.id
    release = None if run.tree.is_reserved(thread_id) else log.locks.attempt(thread_id)
    if release is None:
        return None
    held = None
    try:
        held = _take_if_next(run, services)
    finally:
        if held is None:
            release()
    if held:
        _hold(held, release, restore=None)
    return held


def _take_if_next(run: Run, services: TurnServices) -> HeldThread | None:
    log = run.log
    thread_id = run.thread.id
    recover(log, thread_id)
    if waiting_messages.holders(log, thread_id, except_root=run.root.id):
        return None
    history = services.histories.load(log, thread_id)  # It comes first, so that any later message leaves a gap.
    waiting = waiting_messages.in_thread(log, thread_id)
    senders = [message.run_id for message in waiting]
    has_waited = run.id in senders
    if run.saved.waiting and not has_waited:  # Another turn has taken its message.
        return None
    ahead = waiting[: senders.index(run.id)] if has_waited else waiting
    if not all(message.is_abandoned for message in ahead):
        return None
    return HeldThread(run=run, history=history, abandoned=ahead, has_waited=has_waited, may_have_messages=has_waited)


async def take_out_of_order(run: Run, services: TurnServices, restore: Restore | None) -> HeldThread:
    """Waits only for the turn that is under way. It is for a turn that had begun, or whose text may not be stored."""
    with run.tree.queued(run.scope):
        release = await run.log.locks.acquire(run.thread.id)
    try:
        await run.scope.checkpoint()
        recover(run.log, run.thread.id)
        history = services.histories.load(run.log, run.thread.id)
        if not run.saved.messages:
            services.check_not_parked(run.thread, run.root.id)
        elif history.last_run_id != run.id:
            raise Conflict("This turn cannot be resumed, because its thread has gone on without it.")
    except BaseException:
        release()
        raise
    held = HeldThread(run=run, history=history, may_have_messages=True)
    _hold(held, release, restore)
    return held


async def wait_for_own_tree(run: Run) -> None:
    """Waits for the earlier requests that the run's own tree has made in the thread.

    A script is what remembers those, so that it can make any number at once and none of them needs the inbox.
    """
    tree = run.tree
    with tree.queued(run.scope):
        # A turn that is being resumed goes before any new one in its thread.
        while tree.is_reserved(run.thread.id):
            await asyncio.sleep(POLL_SECONDS)
        lock = tree.turn_lock(run.thread.id)
        await lock.acquire()
    run.done.add_done_callback(lambda _: lock.release())
    await run.scope.checkpoint()


def _hold(held: HeldThread, release: Release, restore: Restore | None) -> None:
    held.run.done.add_done_callback(lambda _: release())
    held.follow(restore)
