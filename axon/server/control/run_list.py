"""The endpoint that lists and searches runs."""

from functools import partial

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict, replace
from starlette.requests import Request

from axon.core.entries import Error, Progress, WaitSummary
from axon.core.errors import clip
from axon.core.states import ACTIVE, NON_TERMINAL, PARKED, STATES
from axon.runs.durable.recovery import recover
from axon.runtime.open_project import current_project
from axon.server.control.query import PAGING, filtered_page, read_choice, read_number
from axon.server.http.caller import Caller, caller_of
from axon.server.http.endpoint import Endpoint
from axon.store import endings, inbox, queries
from axon.store.queries import Page, RunRow
from axon.store.waiting import waits
from axon.views.threads import title_of

MAX_WAITS = 20  # Of one run. A batch may have thousands.
MAX_SEARCHED = 2000  # Runs, in one request.
MAX_ERROR = 500


class ListedRun(RunRow, frozen=True):
    """A run in a list. Only the operator is told the fields after `stopping`.

    It is `stopping` if it has been cancelled and still runs. `duration_ms` leaves out the time that it was parked.
    That and `cost_usd` are unset while it runs. `progress` is that of its latest batch.
    """

    title: str
    stopping: bool | UnsetType = UNSET
    waits: list[WaitSummary] | UnsetType = UNSET
    progress: Progress | UnsetType = UNSET
    duration_ms: int | UnsetType = UNSET
    cost_usd: float | UnsetType | None = UNSET
    error: str | UnsetType = UNSET


async def list_runs(request: Request) -> object:
    """List runs that no other run started, the newest first. A page of a `search` may be short, and not the last."""
    log = current_project().log
    caller = caller_of(request)
    recover(log)
    read = partial(
        queries.runs,
        log,
        principal=caller.limited_to or request.query_params.get("principal"),
        evals=read_choice(request, "evals", ("true", "false")) == "true" and caller.is_operator,
        status=read_choice(request, "status", STATES),
        thread_id=request.query_params.get("thread_id"),
        since_ms=read_number(request, "since_ms", default=0, minimum=0, maximum=10**15),
        until_ms=read_number(request, "until_ms", default=0, minimum=0, maximum=10**15),
    )
    words = request.query_params.get("search", "").casefold().split()

    def is_wanted(row: RunRow) -> bool:
        return caller.sees_run(row.id) and (not words or _has_words(listed(caller, row), words))

    page = await filtered_page(request, read, keep=is_wanted, most_read=MAX_SEARCHED if words else None)
    return Page([listed(caller, row) for row in page.items], page.next_cursor)


def _has_words(run: ListedRun, words: list[str]) -> bool:
    text = f"{run.id} {run.name} {run.principal} {run.title} {run.error or ''}".casefold()
    return all(word in text for word in words)


def listed(caller: Caller, row: RunRow) -> ListedRun:
    log = current_project().log
    run = ListedRun(
        **asdict(row), title=title_of(caller, log.read_tree(row.id)), stopping=is_stopping(row.id, row.status)
    )
    if not caller.is_operator:
        return run
    progress = queries.progress(log, row.id)
    end = None if row.status in ACTIVE else endings.last(log, row.id)
    return replace(
        run,
        waits=waits_of(caller, row.id, row.status),
        progress=replace(progress, failures=()) if progress else UNSET,
        duration_ms=end.duration_ms if end else UNSET,
        cost_usd=end.usage.cost_usd if end else UNSET,
        error=clip(end.error, MAX_ERROR) if isinstance(end, Error) else UNSET,
    )


def is_stopping(run_id: str, status: str) -> bool | UnsetType:
    """True if a run has been cancelled and has not stopped yet, as when its sync code has not returned."""
    return True if status == "running" and inbox.get(current_project().log, run_id) else UNSET


def waits_of(caller: Caller, run_id: str, status: str) -> list[WaitSummary] | UnsetType:
    """What a root run waits for now, whether it is parked or waits in its process."""
    if not caller.is_operator or status not in NON_TERMINAL:
        return UNSET
    pending = waits.pending(current_project().log, run_id, MAX_WAITS)
    return pending if pending or status in PARKED else UNSET


ENDPOINTS = [
    Endpoint(
        "GET",
        "/_axon/runs",
        list_runs,
        "principal",
        returns=Page[ListedRun],
        query=(*PAGING, "status", "thread_id", "principal", "evals", "search", "since_ms", "until_ms"),
    ),
]
