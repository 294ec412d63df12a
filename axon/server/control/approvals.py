"""The endpoints that list and decide approvals."""

from typing import Any

from msgspec import UNSET, Struct
from starlette.requests import Request
from starlette.responses import Response

from axon.core.ids import OPERATOR, root_of
from axon.core.states import ACTIVE
from axon.runtime.open_project import current_project
from axon.runtime.parked.approvals import decide
from axon.runtime.parked.done_calls import checked_result
from axon.server.control.host import start_context
from axon.server.control.query import PAGING, read_choice, read_limit
from axon.server.control.runs import run_response
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.store import queries
from axon.store.queries import Page
from axon.store.waiting import approvals
from axon.store.waiting.approvals import Approval
from axon.store.waiting.due import resolve_due
from axon.views.summary import Summary


class Verdict(Struct, forbid_unknown_fields=True):
    """`by` names the person, for a front end that has the operator's token."""

    reason: str | None = None
    by: str = OPERATOR
    force: bool = False
    wait: bool = True
    attended: bool = False


class Consent(Verdict):
    """With `done`, a call that was cut off is not repeated: it took effect, and returned `result`."""

    done: bool = False
    result: Any = UNSET


async def list_approvals(request: Request) -> object:
    """List approvals, the oldest first. `status` is pending unless given, and may be `all`."""
    log = current_project().log
    resolve_due(log)
    status = read_choice(request, "status", ("pending", "approved", "rejected", "void", "all")) or "pending"
    wanted = None if status == "all" else status
    return approvals.page(log, wanted, read_limit(request), request.query_params.get("cursor"))


async def approve(request: Request) -> Response:
    """Approve a call, and carry its run on."""
    body = await read_body(request, Consent)
    return await _decide(request, body, approved=True, done=body.done, result=body.result)


async def reject(request: Request) -> Response:
    """Reject a call, and carry its run on."""
    return await _decide(request, await read_body(request, Verdict), approved=False)


async def _decide(
    request: Request, body: Verdict, *, approved: bool, done: bool = False, result: Any = UNSET
) -> Response:
    project = current_project()
    approval_id = request.path_params["id"]
    run_id = root_of(approvals.get(project.log, approval_id).run_id)
    attended = body.attended and queries.launch(project.log, run_id).attended
    if project.supervisor.status(run_id) in ACTIVE and not body.wait:
        # It is enough to store the decision. The run's process acts on it, or else the housekeeper does.
        resolve_due(project.log)
        data = checked_result(project, approvals.get_pending(project.log, approval_id), done=done, result=result)
        approvals.decide(project.log, approval_id, approved, body.by, body.reason, done=done, result=data)
    else:
        context = start_context(project, attended=attended)
        await decide(
            project,
            [approval_id],
            approved=approved,
            by=body.by,
            reason=body.reason,
            force=body.force,
            done=done,
            result=result,
            context=context,
        )
    return await run_response(request, run_id, wait=body.wait)


ENDPOINTS = [
    Endpoint("GET", "/_axon/approvals", list_approvals, "operator", returns=Page[Approval], query=(*PAGING, "status")),
    Endpoint("POST", "/_axon/approvals/{id}/approve", approve, "operator", body=Consent, returns=Summary),
    Endpoint("POST", "/_axon/approvals/{id}/reject", reject, "operator", body=Verdict, returns=Summary),
]
