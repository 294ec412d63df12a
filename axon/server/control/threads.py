"""Threads."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from starlette.requests import Request

from axon.core.entries import Entry
from axon.core.errors import NotFound, clip
from axon.runtime.open_project import current_project
from axon.server.control.routing import PAGING, filtered_page, number, page_size, route
from axon.server.http.caller import caller_of
from axon.store import queries
from axon.store.log import PAGE_BYTES
from axon.store.queries import Page, ThreadRow

# A list reads only so much of each thread, so that it stays fast however long they are.
RUNS_CHECKED = 50
TITLE_ENTRIES = 32


class TitledThread(ThreadRow, frozen=True):
    title: str


@route("GET", "/threads", "principal", returns=Page[TitledThread], query=(*PAGING, "principal"))
async def list_threads(request: Request) -> object:
    """List threads, the newest first."""
    log, caller = current_project().log, caller_of(request)
    principal = caller.only or request.query_params.get("principal")
    read = partial(queries.threads, log, nested=caller.is_operator, principal=principal)
    page = await filtered_page(request, read, lambda row: caller.sees_thread(row.id, newest=RUNS_CHECKED))
    rows = [TitledThread(**asdict(row), title=title(request, log.read_thread(row.id, 0))) for row in page.items]
    return Page(rows, page.next_cursor)


def title(request: Request, entries: Iterable[Entry]) -> str:
    """The first message that the caller may see, or else the script or tool that it began with."""
    for entry in filter(None, map(caller_of(request).view, islice(entries, TITLE_ENTRIES))):
        if entry.type == "user:message":
            return clip(" ".join(entry.payload.content[:1000].split()), 120)
        if entry.type == "pathway:start" and entry.payload.kind != "turn":
            return f"{entry.payload.kind} {entry.payload.name}"
    return ""


class ThreadPage(Struct):
    thread: ThreadRow
    entries: list[Any]
    next_cursor: str | None


@route("GET", "/threads/{id:path}", "principal", returns=ThreadPage, query=PAGING)
async def get_thread(request: Request) -> object:
    """Read a thread, by its id or by the caller's name for it, from its oldest entry on."""
    log, caller, name = current_project().log, caller_of(request), request.path_params["id"]
    row = queries.find_thread(log, name, caller.principal, caller.only)
    if not caller.sees_thread(row.id):
        raise NotFound(f"There is no thread {clip(name, 80)!r}.")
    limit, seq = page_size(request, 200), number(request, "cursor", 0, 0, 10**17)
    entries: list[Entry] = []
    for entry in log.read_thread(row.id, seq, most_bytes=4 * PAGE_BYTES):
        seq = entry.time.seq
        entries += filter(None, [caller.view(entry)])
        if len(entries) == limit:
            break
    return ThreadPage(row, entries, str(seq) if seq < row.seq else None)
