"""The endpoints that list, read, rename, fork and delete threads."""

from functools import partial
from typing import Any

from msgspec import Struct
from starlette.requests import Request

from axon.core.entries import Entry
from axon.core.ids import root_of
from axon.core.states import NON_TERMINAL
from axon.runtime.open_project import current_project
from axon.runtime.threads import deleting, forking, lookup
from axon.server.control.query import PAGING, filtered_page, read_choice, read_limit, read_number
from axon.server.control.run_list import ListedRun, listed
from axon.server.http.caller import Caller, caller_of
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.store import chats, queries
from axon.store.log import PAGE_BYTES, Log
from axon.store.queries import Page, ThreadRow
from axon.views.threads import RUNS_CHECKED, ThreadInfo, describe, sees_thread


class ThreadPage(Struct):
    """Some of a thread's entries. `unfinished_runs` are the root runs that may add more, the oldest first."""

    thread: ThreadInfo
    versions: list[str]
    unfinished_runs: list[ListedRun]
    entries: list[Any]
    next_cursor: str | None


class NewTitle(Struct, forbid_unknown_fields=True):
    """With null, the chat's first message is its title again."""

    title: str | None


class NewFork(Struct, forbid_unknown_fields=True):
    """`before` is the id of a user's message. With `version`, the fork is the chat's next version."""

    before: str | None = None
    version: bool = False


class Deleted(Struct):
    """The id of the chat that was deleted."""

    deleted: str


async def list_threads(request: Request) -> object:
    """List threads, the last active first. A chat is listed once, as its newest version."""
    log = current_project().log
    caller = caller_of(request)
    principal = caller.limited_to or request.query_params.get("principal")
    nested = caller.is_operator and read_choice(request, "nested", ("true", "false")) != "false"
    read = partial(queries.threads, log, nested=nested, principal=principal)
    page = await filtered_page(request, read, keep=lambda row: sees_thread(log, caller, row.id, RUNS_CHECKED))
    return Page([describe(log, caller, row) for row in page.items], page.next_cursor)


async def get_thread(request: Request) -> object:
    """Read a thread, by its id or by the caller's name for it, from its oldest entry on."""
    log = current_project().log
    caller = caller_of(request)
    thread = _find(request)
    limit = read_limit(request, default=200)
    seq = read_number(request, "cursor", default=0, minimum=0, maximum=10**17)
    runs = _unfinished_runs(log, caller, thread.id)  # First, so that a run which is left out has all its entries here.
    entries: list[Entry] = []
    for entry in log.read_thread(thread.id, seq, max_bytes=4 * PAGE_BYTES):
        seq = entry.time.seq
        if shown := caller.view(entry):
            entries.append(shown)
        if len(entries) == limit:
            break
    next_cursor = str(seq) if seq < thread.seq else None
    return ThreadPage(
        thread=describe(log, caller, thread),
        versions=chats.versions(log, thread.chat_id),
        unfinished_runs=runs,
        entries=entries,
        next_cursor=next_cursor,
    )


def _unfinished_runs(log: Log, caller: Caller, thread_id: str) -> list[ListedRun]:
    root_ids = {root_of(id) for id in queries.unfinished_in_thread(log, thread_id)}
    roots = [queries.run(log, id) for id in sorted(root_ids) if caller.sees_run(id)]
    own = [root for root in roots if root.status in NON_TERMINAL and caller.limited_to in (None, root.principal)]
    return [listed(caller, root) for root in own]


async def rename_thread(request: Request) -> object:
    """Give a chat a title."""
    log = current_project().log
    body = await read_body(request, NewTitle)
    chats.check_title(body.title)
    thread = _find(request)
    chats.rename(log, thread.chat_id, body.title)
    return describe(log, caller_of(request), thread)


async def fork_thread(request: Request) -> object:
    """Start a thread with a copy of this one's history, up to a user's message or to its end."""
    project = current_project()
    caller = caller_of(request)
    body = await read_body(request, NewFork)
    thread = await forking.fork(project, caller, _find(request), body.before, version=body.version)
    return describe(project.log, caller, thread)


async def delete_thread(request: Request) -> object:
    """Cancel a chat's unfinished runs, and delete it with its versions and its child threads."""
    chat_id = _find(request).chat_id
    await deleting.delete_chat(current_project(), chat_id, by=caller_of(request).principal)
    return Deleted(chat_id)


def _find(request: Request) -> ThreadRow:
    return lookup.find_visible(current_project().log, caller_of(request), request.path_params["id"])


_PATH = "/_axon/threads/{id:path}"
ENDPOINTS = [
    Endpoint(
        "GET",
        "/_axon/threads",
        list_threads,
        "principal",
        returns=Page[ThreadInfo],
        query=(*PAGING, "principal", "nested"),
    ),
    Endpoint("GET", _PATH, get_thread, "principal", returns=ThreadPage, query=PAGING),
    Endpoint("PATCH", _PATH, rename_thread, "principal", body=NewTitle, returns=ThreadInfo),
    Endpoint("DELETE", _PATH, delete_thread, "principal", returns=Deleted),
    Endpoint("POST", f"{_PATH}/fork", fork_thread, "principal", body=NewFork, returns=ThreadInfo),
]
