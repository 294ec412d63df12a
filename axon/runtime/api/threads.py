"""`axon.threads`: the current principal's conversations."""

import builtins
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import TypeVar

from msgspec.structs import replace

from axon.core.entries import Evaluation, LaunchOptions
from axon.core.errors import Forbidden, InputError, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runtime.api.handle import principal
from axon.runtime.api.step import record_step
from axon.runtime.caller import keeps_caller
from axon.runtime.open_project import current_project
from axon.runtime.start_context import current_identity
from axon.runtime.threads import deleting, forking, lookup
from axon.store import chats, queries
from axon.store.log import Log
from axon.store.queries import ThreadRow
from axon.views import threads as views
from axon.views.threads import Reader, ThreadInfo, ThreadMessage

T = TypeVar("T")
MAX_LISTED = 1000


class Threads:
    """Lists, reads, renames, forks and deletes threads. `thread` is an id, or the principal's name for a chat."""

    @keeps_caller
    async def list(self, limit: int = 50, cursor: str | None = None) -> builtins.list[ThreadInfo]:
        """The principal's chats, the last active first. For the next page, pass the last one's `cursor`."""
        if type(limit) is not int or not 1 <= limit <= MAX_LISTED:
            raise InputError(f"`limit` cannot be {clip(repr(limit), 40)}. Give a whole number from 1 to {MAX_LISTED}.")

        async def read() -> builtins.list[ThreadInfo]:
            return _list(_log(), limit, cursor)

        return await _once("list", [limit, cursor], read)

    @keeps_caller
    async def messages(self, thread: str) -> builtins.list[ThreadMessage]:
        """The messages that the principal may see, the oldest first."""

        async def read() -> builtins.list[ThreadMessage]:
            row, reader = _find_visible(thread)
            return [*views.messages(_log(), reader, row.id)]

        return await _once("messages", [thread], read)

    @keeps_caller
    async def versions(self, thread: str) -> builtins.list[str]:
        """The ids of all the versions of the thread's chat, the oldest first."""

        async def read() -> builtins.list[str]:
            return chats.versions(_log(), _find(thread).chat_id)

        return await _once("versions", [thread], read)

    @keeps_caller
    async def rename(self, thread: str, title: str | None) -> ThreadInfo:
        """Gives a chat a title. With None, its first message is its title again."""
        chats.check_title(title)

        async def write() -> ThreadInfo:
            row = _find(thread)
            if _eval_run():
                info = views.describe(_log(), _reader(), row)
                return replace(info, title=title or info.title)
            chats.rename(_log(), row.chat_id, title)
            return views.describe(_log(), _reader(), row)

        return await _once("rename", [thread, title], write)

    @keeps_caller
    async def fork(self, thread: str, before: str | None = None, *, version: bool = False) -> ThreadInfo:
        """Starts a thread with a copy of this one's history, and leaves this one as it is.

        Args:
            before: The id of a user's message. It and all after it are left out. Without it, all is copied.
            version: Makes the fork the chat's next version, and cancels the unfinished turns of the last one.
        """
        is_step = _is_durable()

        async def write() -> ThreadInfo:
            id = _id_for_step() if is_step else None
            row = queries.thread(_log(), id) if id else None
            row = row or await _fork(thread, before, version=version, id=id)
            return views.describe(_log(), _reader(), row)

        return await _once("fork", [thread, before, version], write)

    @keeps_caller
    async def delete(self, thread: str) -> None:
        """Cancels a chat's unfinished runs, and deletes it with its versions and its child threads."""

        async def find() -> str:
            return _find(thread).chat_id

        # These are two steps, so that a script which is killed during the second does not find the thread missing.
        chat_id = await _once("find", [thread], find)
        if not _eval_run():
            await _once("delete", [chat_id], lambda: deleting.delete_chat(current_project(), chat_id, by=principal()))


threads = Threads()


def _is_durable() -> bool:
    scope = current_scope.get()
    return bool(scope and scope.replay)


async def _once(name: str, args: object, compute: Callable[[], Awaitable[T]]) -> T:
    """In a durable script it is a step. Elsewhere nothing is recorded, since that copy would outlast a deletion."""
    current_project().check_loop()
    if _is_durable():
        value: T = await record_step(f"axon.threads.{name}", args, compute)
        return value
    if scope := current_scope.get():
        await scope.checkpoint()
    return await compute()


def _id_for_step() -> str:
    """A thread's id that is the same each time this step runs, so that it forks once even if it is cut off."""
    scope = current_scope.get()
    assert scope and scope.step_id
    return f"th_{sha256(scope.step_id.encode()).hexdigest()[:32]}"


def _log() -> Log:
    return current_project().log


def _reader() -> Reader:
    return Reader(_log(), principal())


def _visit() -> str | None:
    scope = current_scope.get()
    return scope.run.tree.launch.visit if scope else current_identity.get().visit


def _eval_run() -> Run | None:
    scope = current_scope.get()
    return scope.run if scope and scope.run.tree.is_eval else None


def _find_private(name: str) -> ThreadRow | None:
    """In an eval, the case's own thread of that name, if it has one."""
    run = _eval_run()
    if run is None:
        return None
    from axon.runs.eval_mode.threads import private_thread

    run.log.flush()
    return queries.thread(run.log, private_thread(run.log, run.root.id, principal(), name).id)


def _find(name: str) -> ThreadRow:
    return _find_private(name) or lookup.find_own(_log(), principal(), name, _visit())


def _find_visible(name: str) -> tuple[ThreadRow, Reader]:
    """A thread, and whom to read it as. All of an eval's own is concealed from its principal."""
    if private := _find_private(name):
        return private, Reader(_log(), OPERATOR)
    return lookup.find_visible(_log(), _reader(), name, _visit()), _reader()


async def _fork(name: str, before: str | None, *, version: bool, id: str | None) -> ThreadRow:
    """An eval's fork is a thread of that eval, and no version of any chat."""
    source, reader = _find_visible(name)
    run = _eval_run()
    if run is None:
        return await forking.fork(current_project(), reader, source, before, version=version, id=id)
    launch = LaunchOptions(evaluation=Evaluation(part_of=run.root.id), about=next(queries.run_ids(_log(), source.id)))
    return await forking.fork(current_project(), reader, source, before, version=False, id=id, launch=launch)


def _list(log: Log, limit: int, cursor: str | None) -> list[ThreadInfo]:
    reader = _reader()
    if reader.principal == ANONYMOUS:
        raise Forbidden("Anonymous callers cannot be told apart, so they have no list of threads.")
    log.flush()
    rows: list[ThreadRow] = []
    while True:
        page = queries.threads(log, limit - len(rows), cursor, nested=False, principal=reader.principal)
        rows += [row for row in page.items if views.sees_thread(log, reader, row.id, views.RUNS_CHECKED)]
        cursor = page.next_cursor
        if cursor is None or len(rows) == limit:
            return [views.describe(log, reader, row) for row in rows]
