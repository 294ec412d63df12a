"""Takes a thread for a turn. A thread has one turn at a time."""

import asyncio
from collections.abc import Callable

from axon.core.entries import Entry
from axon.core.errors import Conflict
from axon.runs.durable.recovery import recover
from axon.runs.run import Run
from axon.turn.context.history import History
from axon.turn.services import TurnServices

POLL_SECONDS = 0.02


async def take_thread(run: Run, services: TurnServices, restore: Callable[[Entry], Entry] | None) -> History:
    """Waits for the thread's other turns. The history that it returns follows the run's entries from then on.

    `restore` gives an entry back the text that was not stored with it.
    """
    await _lock_until_done(run)
    await run.scope.checkpoint()
    recover(run.log, run.thread.id)
    services.check_not_parked(run.thread, run.root.id)
    history = services.histories.load(run.log, run.thread.id)
    if run.saved.messages and history.last_run_id != run.id:
        raise Conflict("This turn cannot be resumed, because its thread has gone on without it.")

    def follow(entry: Entry, position: int, size: int) -> None:
        if position and entry.run_id == run.id:  # A delta has no position.
            history.add(restore(entry) if restore else entry)

    run.listeners.append(follow)
    return history


async def _lock_until_done(run: Run) -> None:
    run.tree.queued_turns.add(run.scope)
    try:
        # A turn that is being resumed goes before any new one in its thread.
        while not run.saved.messages and run.tree.is_reserved(run.thread.id):
            await asyncio.sleep(POLL_SECONDS)
        release = await run.log.locks.acquire(run.thread.id)
    finally:
        run.tree.queued_turns.discard(run.scope)
    run.done.add_done_callback(lambda _: release())
