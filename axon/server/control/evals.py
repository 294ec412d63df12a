"""The endpoints that read past evals."""

from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from starlette.requests import Request

from axon.core.entries import Complete
from axon.evals.records import Attempt, find_plan, read_attempts, read_plan
from axon.evals.report import Report, build_report
from axon.runs.durable.recovery import recover
from axon.runtime.open_project import current_project
from axon.server.control.query import PAGING, filtered_page, read_limit, read_number
from axon.server.http.endpoint import Endpoint
from axon.store import endings, queries
from axon.store.log import Log
from axon.store.queries import Page, RunRow


class ListedEval(Struct, frozen=True):
    """An eval of a file in evals/. It has a `report` once it has succeeded."""

    run_id: str
    name: str
    status: str
    started_ms: int
    ended_ms: int | None
    report: Report | None


class EvalDetail(ListedEval, frozen=True):
    """An eval with a page of its attempts. Until it has succeeded, its report is of the attempts so far."""

    attempts: Page[Attempt]


async def list_evals(request: Request) -> object:
    """List evals with their scores, the newest first."""
    log = current_project().log
    recover(log)
    name = request.query_params.get("name")

    def is_wanted(row: RunRow) -> bool:
        plan = find_plan(log, row.id)
        return plan is not None and name in (None, "", plan.name)

    page = await filtered_page(request, partial(queries.runs, log, evals=True), keep=is_wanted)
    return Page([_listed(log, row) for row in page.items], page.next_cursor)


async def get_eval(request: Request) -> object:
    """Get an eval, and its cases with their outputs and scores."""
    project = current_project()
    log = project.log
    run_id = request.path_params["id"]
    plan = read_plan(log, run_id)
    start = read_number(request, "cursor", default=0, minimum=0, maximum=10**9)
    end = start + read_limit(request, default=1000)
    project.supervisor.status(run_id)  # This closes it, if its process has died.
    listed = _listed(log, queries.run(log, run_id))
    attempts = read_attempts(log, run_id, plan, only_final=listed.report is None)
    listed = replace(listed, report=listed.report or build_report(log, plan, attempts))
    page = Page(attempts[start:end], str(end) if end < len(attempts) else None)
    return EvalDetail(**asdict(listed), attempts=page)


def _listed(log: Log, row: RunRow) -> ListedEval:
    end = endings.last(log, row.id) if row.status == "succeeded" else None
    report = msgspec.convert(end.output, Report) if isinstance(end, Complete) else None
    return ListedEval(row.id, read_plan(log, row.id).name, row.status, row.started_ms, row.ended_ms, report)


ENDPOINTS = [
    Endpoint("GET", "/_axon/evals", list_evals, "operator", returns=Page[ListedEval], query=(*PAGING, "name")),
    Endpoint("GET", "/_axon/evals/{id}", get_eval, "operator", returns=EvalDetail, query=PAGING),
]
