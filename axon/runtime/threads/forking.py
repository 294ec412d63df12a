"""Forks a thread for someone."""

from contextlib import suppress

from axon.core.entries import Forked, LaunchOptions, UserMessage
from axon.core.errors import Conflict, InputError, NotFound, clip
from axon.core.ids import new_id, root_of
from axon.runs.scope import current_scope
from axon.runtime.open_project import OpenProject
from axon.store import chats, forks, queries
from axon.store.formats.rows import MAX_SEQ
from axon.store.log import Log, Thread, unknown_thread
from axon.store.queries import ThreadRow
from axon.views.threads import Viewer
from axon.views.visibility import Visibility


async def fork(
    project: OpenProject,
    viewer: Viewer,
    source: ThreadRow,
    before: str | None,
    *,
    version: bool,
    id: str | None = None,
    launch: LaunchOptions | None = None,
) -> ThreadRow:
    """Copies the history before a user's message, or all of it. `id` is for the new thread."""
    log = project.log
    log.migrate()
    release = await log.locks.acquire(chats.lock_name(source.chat_id))
    try:
        id = id or new_id("th")
        replaced = chats.versions(log, source.chat_id)[-1] if version else None
        _store(log, viewer, source, before, id, launch, version=version)
        row = queries.thread(log, id)
        assert row
    finally:
        release()
    if replaced:
        await _cancel_turns(project, viewer, replaced)
    return row


async def _cancel_turns(project: OpenProject, viewer: Viewer, thread_id: str) -> None:
    """Ends the unfinished turns of a version that was replaced, so that nobody approves a call of a discarded reply."""
    log = project.log
    scope = current_scope.get()
    unfinished = queries.unfinished_in_thread(log, thread_id)
    root_ids = {root_of(id) for id in unfinished if queries.run(log, id).kind == "turn" and viewer.sees_run(id)}
    if scope:
        root_ids.discard(scope.run.root.id)
    for root_id in sorted(root_ids, reverse=True):  # The newest goes first, or it would start in the gap.
        with suppress(Conflict, NotFound):  # It has ended meanwhile, or has gone.
            await project.supervisor.cancel(root_id, viewer.principal)


def _store(
    log: Log,
    viewer: Viewer,
    source: ThreadRow,
    before: str | None,
    id: str,
    launch: LaunchOptions | None,
    *,
    version: bool,
) -> None:
    log.flush()
    if not queries.thread(log, source.id):
        raise unknown_thread(source.id)
    before_seq = MAX_SEQ if before is None else _seq_of_message(log, viewer, source.id, before)
    thread = Thread(id, source.principal, source.name if version else None)
    origin = Forked(source.id, before)
    if version:
        origin = Forked(source.id, before, source.chat_id, version=len(chats.versions(log, source.chat_id)) + 1)
    forks.write_fork(log, thread, origin, before_seq, Visibility(log).sees_run, launch)


def _seq_of_message(log: Log, viewer: Viewer, thread_id: str, message_id: str) -> int:
    """The place of a user's message, which may be named by the id that it has in any other fork."""
    if not isinstance(message_id, str):
        raise InputError(f"`before` takes the id of a user's message, and not {clip(repr(message_id), 80)}.")
    wanted = forks.original_id(message_id)
    for entry in queries.message_entries(log, thread_id):
        if forks.original_id(entry.id) != wanted or not viewer.view(entry):
            continue
        if isinstance(entry.payload, UserMessage) and not entry.payload.repair:
            return entry.time.seq
        problem = "is not a user's message. To have a reply written again, fork before the message that it answers."
        raise InputError(f"{clip(message_id, 80)!r} {problem}", public=f"`before` {problem}")
    raise NotFound(f"The thread has no message {clip(message_id, 80)!r}.")
