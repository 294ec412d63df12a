"""The endpoints that list and read threads."""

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
from axon.server.control.query import PAGING, filtered_page, read_limit, read_number
from axon.server.http.caller import Caller, caller_of
from axon.server.http.endpoint import Endpoint
from axon.store import queries
from axon.store.log import PAGE_BYTES
from axon.store.queries import Page, ThreadRow

# A list reads only so much of each thread, so that it stays fast however long they are.
RUNS_CHECKED = 50
TITLE_ENTRIES = 32


class TitledThread(ThreadRow, frozen=True):
    title: str


class ThreadPage(Struct):
    thread: ThreadRow
    entries: list[Any]
    next_cursor: str | None


async def list_threads(request: Request) -> object:
    """List threads, the newest first."""
    log = current_project().log
    caller = caller_of(request)
    principal = caller.limited_to or request.query_params.get("principal")
    read = partial(queries.threads, log, nested=caller.is_operator, principal=principal)
    page = await filtered_page(request, read, keep=lambda row: caller.sees_thread(row.id, newest=RUNS_CHECKED))
    rows = [TitledThread(**asdict(row), title=title_of(caller, log.read_thread(row.id, 0))) for row in page.items]
    return Page(rows, page.next_cursor)


async def get_thread(request: Request) -> object:
    """Read a thread, by its id or by the caller's name for it, from its oldest entry on."""
    log = current_project().log
    caller = caller_of(request)
    name = request.path_params["id"]
    thread = queries.find_thread(log, name, caller.principal, caller.limited_to)
    if not caller.sees_thread(thread.id):
        raise NotFound(f"There is no thread {clip(name, 80)!r}.")

    limit = read_limit(request, default=200)
    seq = read_number(request, "cursor", default=0, minimum=0, maximum=10**17)
    entries: list[Entry] = []
    for entry in log.read_thread(thread.id, seq, max_bytes=4 * PAGE_BYTES):
        seq = entry.time.seq
        if shown := caller.view(entry):
            entries.append(shown)
        if len(entries) == limit:
            break
    next_cursor = str(seq) if seq < thread.seq else None
    return ThreadPage(thread, entries, next_cursor)


def title_of(caller: Caller, entries: Iterable[Entry]) -> str:
    """The first message that the caller may see, or else the script or tool that the entries begin with."""
    for entry in filter(None, map(caller.view, islice(entries, TITLE_ENTRIES))):
        if entry.type == "user:message":
            words = entry.payload.content[:1000].split()
            return clip(" ".join(words), 120)
        if entry.type == "pathway:start" and entry.payload.kind != "turn":
            return f"{entry.payload.kind} {entry.payload.name}"
    return ""


ENDPOINTS = [
    Endpoint(
        "GET", "/_axon/threads", list_threads, "principal", returns=Page[TitledThread], query=(*PAGING, "principal")
    ),
    Endpoint("GET", "/_axon/threads/{id:path}", get_thread, "principal", returns=ThreadPage, query=PAGING),
]
