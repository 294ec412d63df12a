"""Deletes threads: stops their runs in whichever process has them, and then removes what they have left."""

import asyncio
import shutil
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from axon.catalog.config import user_folder
from axon.core.entries import Step
from axon.core.errors import ConfigError, Conflict, NotFound
from axon.core.states import NON_TERMINAL
from axon.core.to_thread import in_thread
from axon.runs.run import Run
from axon.runs.scope import CLEANUP_SECONDS, current_scope
from axon.runtime.open_project import OpenProject
from axon.store import attachments, chats, event_rows, queries
from axon.store.audit import removal
from axon.store.audit.removal import Removal
from axon.store.detached_writer import DetachedWriter
from axon.store.log import THREAD_ID, Log
from axon.store.waiting import events

STOP_SECONDS = 2 * CLEANUP_SECONDS
READER_SECONDS = 5
POLL_SECONDS = 0.02
READER_IN_THE_WAY = "Another process is in the midst of reading the log, so its files still hold what was removed."


async def delete_chat(project: OpenProject, chat_id: str, by: str) -> None:
    """Deletes a chat with all its versions. One that is gone already is no error."""
    log = project.log
    log.migrate()
    release = await log.locks.acquire(chats.lock_name(chat_id))
    try:
        await delete_threads(project, [chat_id], by)
    finally:
        release()
    if not await drop_old_pages(log):
        sys.stderr.write(f"axon: {READER_IN_THE_WAY} The next deletion will clear it.\n")


async def delete_threads(project: OpenProject, thread_ids: Collection[str], by: str) -> Removal:
    """Removes threads with all that goes with them, in one transaction, once no run of theirs can write any more."""
    log = project.log
    scope = current_scope.get()
    caller = scope.run.root if scope else None
    spared = caller.thread.id if caller else None
    deadline = time.monotonic() + STOP_SECONDS
    while True:
        log.flush()
        planned = removal.plan(log, thread_ids, spared)
        await _stop_runs(project, planned, caller, by)
        _note_in_running_scripts(log, planned)
        with log.transaction(*planned.threads, *planned.roots, event_rows.LOCK, attachments.LOCK):
            in_the_way = _runs_to_stop(log, planned, NON_TERMINAL)
            if not in_the_way and removal.plan(log, thread_ids, spared) == planned:
                with_artifacts = removal.with_artifacts(log, planned.threads)
                for id in planned.threads:
                    removal.remove_thread(log, id)
                break
        if time.monotonic() > deadline:
            what = f"The run {min(in_the_way)} has not stopped yet" if in_the_way else "The thread is still in use"
            raise Conflict(f"{what}, so the thread was not deleted. Try again.")
        await asyncio.sleep(POLL_SECONDS)
    log.database.check_attached()
    events.offer_released(log)
    for id in with_artifacts:
        await in_thread(partial(_remove_artifacts, id))
    return planned


async def drop_old_pages(log: Log) -> bool:
    """Rids the log's files of their copies of removed rows. False means that a reader has stood in the way."""
    deadline = time.monotonic() + READER_SECONDS
    while not log.database.try_drop_old_pages():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(POLL_SECONDS)
    return True


async def _stop_runs(project: OpenProject, planned: Removal, caller: Run | None, by: str) -> None:
    log = project.log
    root_ids = _runs_to_stop(log, planned, NON_TERMINAL)
    if caller and caller.id in root_ids:
        raise Conflict(
            f"The {caller.kind} {caller.name!r} cannot delete that thread: it is running there, or needs what it did "
            "there in order to be resumed. Delete the thread from a route, or from another script."
        )
    root_ids |= _runs_to_stop(log, planned, ("interrupted", "failed")) - planned.runs  # A restart would resume these.
    removal.withdraw_messages(log, planned.threads)  # Or to cancel the turn ahead of them would start theirs.

    async def cancel(root_id: str) -> None:
        with suppress(Conflict, NotFound):  # It has ended, or has gone.
            await project.supervisor.cancel(root_id, by)

    await asyncio.gather(*map(cancel, root_ids))


def _runs_to_stop(log: Log, planned: Removal, wanted: Collection[str]) -> set[str]:
    """The root runs of those statuses that go, that are working in a thread that goes, or whose replay would."""
    root_ids = {id for id, status in removal.statuses(log, planned.roots).items() if status in wanted}
    return {id for id in root_ids if id in planned.runs or _needs_removed_runs(log, id, planned)}


def _needs_removed_runs(log: Log, root_id: str, planned: Removal) -> bool:
    start = queries.start(log, root_id)
    if start is None or start.resumable:
        return True
    return any(row.id in planned.runs and row.ended_ms is None for row in queries.tree(log, root_id))


def _note_in_running_scripts(log: Log, planned: Removal) -> None:
    """Records the deletion in each plain script that goes on without some of its finished runs.

    SQLite gives out the positions of the log's last entries again if they are removed. With this entry after them,
    whoever follows the script by position misses nothing.
    """
    for root_id, status in removal.statuses(log, planned.roots - planned.runs).items():
        if status == "running":
            writer = DetachedWriter.of(log, queries.run(log, root_id))
            writer.emit(Step("axon.threads.delete", None))
            writer.flush()


def _remove_artifacts(thread_id: str) -> None:
    if not THREAD_ID.fullmatch(thread_id):  # An import may hold any id, and this one names a folder.
        return
    folder = user_folder("DATA") / "artifacts" / thread_id
    try:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    except OSError as error:
        raise ConfigError(f"The thread is deleted, but not its artifacts: {error}. Remove {folder}.") from None
