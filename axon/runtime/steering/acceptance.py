"""The moment from which a message cannot be lost."""

import asyncio

from axon.core.entries import Entry
from axon.core.errors import Busy, Conflict, NotFound
from axon.runs.run import BaseRun


async def until_accepted(run: BaseRun) -> None:
    """Returns once a turn that has just been started has stored its message, or has ended without.

    It raises if the thread has refused the message, or has just been deleted.
    Any other failure is for the run's stream to tell.
    """
    accepted: asyncio.Future[None] = run.loop.create_future()

    def on_entry(entry: Entry, position: int, size: int) -> None:
        if entry.run_id == run.id and entry.type in ("user:message", "user:waiting") and not accepted.done():
            accepted.set_result(None)

    run.listeners.append(on_entry)
    await asyncio.wait([accepted, run.done], return_when=asyncio.FIRST_COMPLETED)
    if on_entry in run.listeners:
        run.listeners.remove(on_entry)
    if not accepted.done() and isinstance(run.error, Busy | Conflict | NotFound):
        raise run.error
