"""The endpoints that start, read, resume and cancel runs."""

import asyncio
from contextlib import closing
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from axon.core.errors import ConfigError, Conflict, InputError
from axon.core.ids import root_of
from axon.core.settings import Budget
from axon.core.states import ACTIVE
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.remote_subscription import RemoteSubscription
from axon.runtime.resume import ResumeOptions, resume
from axon.server.control.host import start_context
from axon.server.control.new_run import NewRun, start_run, start_run_once
from axon.server.control.run_list import is_stopping, waits_of
from axon.server.http import sse
from axon.server.http.caller import Caller, caller_of
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.server.http.responses import json_response
from axon.store import queries
from axon.views.summary import Report, Summary
from axon.views.trace import Span, trace


class Resumption(Struct, forbid_unknown_fields=True):
    """The options of `axon resume`. A limit of 0 leaves the run the one that it had."""

    force: bool = False
    retry_failed: bool = False
    max_tokens: Annotated[int, Meta(ge=0, le=10**12)] = 0
    max_cost: Annotated[float, Meta(ge=0, le=1e12)] = 0
    timeout: Annotated[float, Meta(ge=0, le=1e12)] = 0
    check: bool = False
    wait: bool = True
    attended: bool = False


async def create_run(request: Request) -> Response:
    """Start a run. A repeat with the same Idempotency-Key gets the first one's answer."""
    project = current_project()
    body = await read_body(request, NewRun)
    context = start_context(project, attended=body.attended)
    if key := request.headers.get("idempotency-key"):
        run_id = await start_run_once(project, body, context, key)
    else:
        run_id = await start_run(project, body, context)
    wait = not body.queue if body.wait is None else body.wait
    return await run_response(request, run_id, wait=wait)


async def get_run(request: Request) -> object:
    """Sum up a run."""
    return await summarize(caller_of(request), request.path_params["id"])


async def stream_entries(request: Request) -> Response:
    """Stream the entries of a run and all below it, from its start or from after Last-Event-ID."""
    return sse.follow(request, request.path_params["id"])


async def get_trace(request: Request) -> object:
    """Give a run as a tree of steps, each with its time, tokens and cost."""
    project = current_project()
    run_id = request.path_params["id"]
    project.supervisor.status(run_id)  # This raises NotFound for an unknown run.
    return trace(project.log.read_tree(run_id), with_tracebacks=True)


async def resume_run(request: Request) -> Response:
    """Carry on a run that was interrupted or has failed. With `check`, only find out whether it would go on."""
    project = current_project()
    body = await read_body(request, Resumption)
    run_id = root_of(caller_of(request).find_run(request.path_params["id"]).id)
    if body.check:
        await _check_resume(project, run_id, body)
        return json_response(await summarize(caller_of(request), run_id))
    attended = body.attended and queries.launch(project.log, run_id).attended
    options = ResumeOptions(
        force=body.force,
        retry_failed=body.retry_failed,
        limits=Budget(max_tokens=body.max_tokens, max_cost_usd=body.max_cost, max_seconds=body.timeout),
        context=start_context(project, attended=attended),
    )
    try:
        resume(project, run_id, options)
    except ConfigError as error:  # The project no longer has what the run needs, and the operator can mend that.
        raise Conflict(str(error)) from None
    return await run_response(request, run_id, wait=body.wait)


async def _check_resume(project: OpenProject, run_id: str, body: Resumption) -> None:
    from axon.runtime.parked import rehearsal

    if body != Resumption(check=True):
        raise InputError("`check` resumes nothing, so it goes with no other option.")
    if error := await rehearsal.check(project, run_id):
        raise Conflict(str(error))


async def cancel_run(request: Request) -> object:
    """Cancel a run, whichever process has it."""
    caller = caller_of(request)
    run_id = caller.find_run(request.path_params["id"]).id
    await current_project().supervisor.cancel(run_id, caller.principal)
    return await summarize(caller, run_id)


async def run_response(request: Request, run_id: str, *, wait: bool) -> Response:
    """The answer to a request that has started or resumed a run: its stream if that is asked for, or its summary."""
    if request.headers.get("accept") == "text/event-stream":
        return sse.follow(request, run_id)
    if wait:
        await _wait_until_inactive(run_id)
    summary = await summarize(caller_of(request), run_id)
    status = 200 if wait and summary.status not in ACTIVE else 202
    return json_response(summary, status, {"X-Axon-Run": run_id})


async def _wait_until_inactive(run_id: str) -> None:
    """Waits until the run has ended or parked, in whichever process has it."""
    supervisor = current_project().supervisor
    if run := supervisor.live.get(run_id):
        await run.wait()
    if supervisor.status(run_id) in ACTIVE:
        with closing(RemoteSubscription(supervisor, run_id, after=0, deltas=False)) as subscription:
            while await subscription.fill():
                subscription.ready.clear()


async def summarize(caller: Caller, run_id: str) -> Summary:
    """The summary of what the caller may see of a run."""
    project = current_project()
    status = project.supervisor.status(caller.find_run(run_id).id)
    report = Report()
    page, position = project.log.read_run(run_id, 0)
    while page:
        for entry in filter(None, map(caller.view, page)):
            report.add(entry)
        await asyncio.sleep(0)  # A long run must not hold up other requests.
        page, position = project.log.read_run(run_id, position)

    summary = report.summary()
    summary.waits = waits_of(caller, run_id, summary.status)
    summary.stopping = is_stopping(run_id, summary.status)
    if status == "queued" and summary.status == "interrupted":  # A worker will take it over.
        summary.status = status
        summary.error = None
    return summary


ENDPOINTS = [
    Endpoint("POST", "/_axon/runs", create_run, "operator", body=NewRun, returns=Summary, headers=("Idempotency-Key",)),
    Endpoint("GET", "/_axon/runs/{id}", get_run, "principal", returns=Summary),
    Endpoint("GET", "/_axon/runs/{id}/entries", stream_entries, "principal", streams=True),
    Endpoint("GET", "/_axon/runs/{id}/trace", get_trace, "operator", returns=Span),
    Endpoint("POST", "/_axon/runs/{id}/resume", resume_run, "operator", body=Resumption, returns=Summary),
    Endpoint("POST", "/_axon/runs/{id}/cancel", cancel_run, "principal", returns=Summary),
]
