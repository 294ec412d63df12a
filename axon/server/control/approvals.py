"""Listing and deciding approvals."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from axon.core.ids import OPERATOR, root_of
from axon.core.states import ACTIVE
from axon.runtime import approvals as decisions
from axon.runtime.open_project import current_project
from axon.server.control import host as attending
from axon.server.control.routing import PAGING, choice, page_size, route
from axon.server.control.runs import answer
from axon.server.http.helpers import read_body
from axon.store import approvals, queries
from axon.store.approvals import Approval
from axon.store.queries import Page
from axon.views.summary import Summary


@route("GET", "/approvals", "operator", returns=Page[Approval], query=(*PAGING, "status"))
async def list_approvals(request: Request) -> object:
    """List approvals, the oldest first. `status` is pending unless given, and may be `all`."""
    log, query = current_project().log, request.query_params.get
    decisions.expire(log)
    status = choice(request, "status", ("pending", "approved", "rejected", "void", "all")) or "pending"
    return approvals.page(log, None if status == "all" else status, page_size(request), query("cursor"))


class Verdict(Struct, forbid_unknown_fields=True):
    """`by` names the person, for a front end that has the operator's token."""

    reason: str | None = None
    by: str = OPERATOR
    force: bool = False
    wait: bool = True
    attended: bool = False


@route("POST", "/approvals/{id}/approve", "operator", body=Verdict, returns=Summary)
async def approve(request: Request) -> Response:
    """Approve a call, and carry its run on."""
    return await _decide(request, approved=True)


@route("POST", "/approvals/{id}/reject", "operator", body=Verdict, returns=Summary)
async def reject(request: Request) -> Response:
    """Reject a call, and carry its run on."""
    return await _decide(request, approved=False)


async def _decide(request: Request, approved: bool) -> Response:
    project, body, id = current_project(), await read_body(request, Verdict), request.path_params["id"]
    run_id = root_of(approvals.get(project.log, id).run_id)
    attended = body.attended and queries.launch(project.log, run_id).attended
    if project.supervisor.status(run_id) in ACTIVE and not body.wait:  # Its owner sees the decision, or the sweep does.
        decisions.expire(project.log)
        approvals.decide(project.log, id, approved, body.by, body.reason)
    else:
        context = attending.start_context(project, attended=attended)
        await decisions.decide(
            project, [id], approved=approved, by=body.by, reason=body.reason, force=body.force, context=context
        )
    return await answer(request, run_id, body.wait)
