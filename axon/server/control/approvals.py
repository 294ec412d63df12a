"""The endpoints that list and decide approvals."""

from typing import Any

from msgspec import UNSET, Struct
from starlette.requests import Request
from starlette.responses import Response

from axon.core.entries import Decision
from axon.core.errors import Forbidden
from axon.core.ids import OPERATOR, root_of
from axon.core.states import ACTIVE
from axon.runtime.api import approvals as api
from axon.runtime.open_project import current_project
from axon.runtime.parked.approvals import check_can_approve, find_pending, obstacles_as_conflicts, record_all
from axon.runtime.parked.done_calls import checked_result
from axon.runtime.privacy import approval_as_seen_by
from axon.server.control.host import start_context
from axon.server.control.query import PAGING, read_choice, read_limit
from axon.server.control.runs import run_response
from axon.server.http.caller import caller_of
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body, send_stream
from axon.store import queries
from axon.store.queries import Page
from axon.store.waiting import approvals
from axon.store.waiting.approvals import Approval
from axon.store.waiting.due import resolve_due
from axon.views.summary import Summary

_PRINCIPALS_FIELDS = {"reason", "wait"}


class Verdict(Struct, forbid_unknown_fields=True):
    """A principal may give only `reason` and `wait`. `by` names the person behind the operator's token."""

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
    """List the approvals that the caller may decide, the oldest first. `status` is pending unless given, or `all`."""
    log = current_project().log
    principal = caller_of(request).principal
    resolve_due(log)
    status = read_choice(request, "status", ("pending", "approved", "rejected", "void", "all")) or "pending"
    wanted = None if status == "all" else status
    page = approvals.page(log, wanted, read_limit(request), request.query_params.get("cursor"), principal)
    return Page([approval_as_seen_by(principal, approval) for approval in page.items], page.next_cursor)


async def approve(request: Request) -> Response:
    """Approve a call, and carry its run on."""
    body = await read_body(request, Consent)
    if caller_of(request).is_operator:
        return await _decide(request, body, approved=True, done=body.done, result=body.result)
    return await _decide_as_principal(request, body, approved=True)


async def reject(request: Request) -> Response:
    """Reject a call, and carry its run on."""
    body = await read_body(request, Verdict)
    if caller_of(request).is_operator:
        return await _decide(request, body, approved=False)
    return await _decide_as_principal(request, body, approved=False)


async def _decide(
    request: Request, body: Verdict, *, approved: bool, done: bool = False, result: Any = UNSET
) -> Response:
    project = current_project()
    (approval,) = find_pending(project, [request.path_params["id"]], OPERATOR)
    run_id = root_of(approval.run_id)
    with obstacles_as_conflicts():
        data = checked_result(project, approval, done=done, result=result)
        decision = Decision(approval.id, approval.call_id, approved, body.by, body.reason, done, data)
        if project.supervisor.status(run_id) in ACTIVE and not body.wait:
            # It is enough to store the decision. The run's process acts on it, or else the housekeeper does.
            if approved:
                check_can_approve(project, approval)
            approvals.record(project.log, [decision])
        else:
            attended = body.attended and queries.launch(project.log, run_id).attended
            decided = record_all(project, [(approval, decision)])
            await decided.carry_on(force=body.force, context=start_context(project, attended=attended))
    return await run_response(request, run_id, wait=body.wait)


async def _decide_as_principal(request: Request, body: Verdict, *, approved: bool) -> Response:
    if refused := (await read_body(request)).keys() - _PRINCIPALS_FIELDS:
        raise Forbidden(f"Only the operator may set `{min(refused)}`. Leave it out.")
    decide = api.approvals.approve if approved else api.approvals.reject
    stream = await decide(request.path_params["id"], body.reason)
    if request.headers.get("accept") == "text/event-stream":
        return send_stream(request, stream)
    if not caller_of(request).sees_run(stream.run_id):
        return Response(status_code=204)
    return await run_response(request, stream.run_id, wait=body.wait)


ENDPOINTS = [
    Endpoint("GET", "/_axon/approvals", list_approvals, "principal", returns=Page[Approval], query=(*PAGING, "status")),
    Endpoint("POST", "/_axon/approvals/{id}/approve", approve, "principal", body=Consent, returns=Summary),
    Endpoint("POST", "/_axon/approvals/{id}/reject", reject, "principal", body=Verdict, returns=Summary),
]
