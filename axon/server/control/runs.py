"""Starting, reading and cancelling runs."""

import asyncio
from contextlib import closing
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from starlette.requests import Request
from starlette.responses import Response

from axon.contracts.validator import ValidationError
from axon.core.errors import Conflict, InputError, clip
from axon.core.states import ACTIVE, STATES
from axon.runs.durable.recovery import recover
from axon.runs.spec import RunSpec
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.remote_subscription import RemoteSubscription
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.start_turn import prepare_turn
from axon.runtime.tool_proxy import prepare_call
from axon.server.control import host as attending
from axon.server.control.routing import PAGING, choice, filtered_page, route
from axon.server.control.threads import title
from axon.server.http import sse
from axon.server.http.caller import Caller, caller_of
from axon.server.http.helpers import read_body
from axon.server.http.responses import json
from axon.store import queries
from axon.store.queries import Page, RunRow
from axon.views.summary import Report, Summary
from axon.views.trace import Span, trace
from axon.workers.queue import queue_of


class NewRun(Struct, forbid_unknown_fields=True):
    """Give one of `script`, `tool` and `prompt`, which is the text of a message."""

    script: str | None = None
    tool: str | None = None
    prompt: str | None = None
    args: dict[str, Any] = {}
    agent: str | None = None
    thread: str | None = None
    wait: bool | None = None
    queue: bool = False
    attended: bool = False


@route("POST", "/runs", "operator", body=NewRun, returns=Summary)
async def create_run(request: Request) -> Response:
    """Start a run. A repeat with the same Idempotency-Key gets the first one's answer."""
    project, body = current_project(), await read_body(request, NewRun)
    key = request.headers.get("idempotency-key")
    context = attending.start_context(project, attended=body.attended)
    run_id = _once(project, key, body, context) if key else _begin(project, body, context)
    return await answer(request, run_id, not body.queue if body.wait is None else body.wait)


async def answer(request: Request, run_id: str, wait: bool) -> Response:
    project = current_project()
    if request.headers.get("accept") == "text/event-stream":
        return sse.follow(request, run_id)
    if wait and (run := project.supervisor.live.get(run_id)):
        await run.wait()
    if wait and project.supervisor.status(run_id) in ACTIVE:
        with closing(RemoteSubscription(project.supervisor, run_id, 0, deltas=False)) as feed:
            while await feed.fill():
                feed.ready.clear()
    summary = await summarize(caller_of(request), run_id)
    return json(summary, 202 if summary.status in ACTIVE else 200, {"X-Axon-Run": run_id})


def _begin(project: OpenProject, body: NewRun, context: StartContext) -> str:
    if not body.queue:
        return project.start(spec(project, body), context).id
    if not project.is_shared or body.attended:
        raise InputError("`queue` needs Postgres, by AXON_DATABASE_URL, and does not go with `attended`.")
    return queue_of(project).submit(spec(project, body), context.launch or project.launch)


def spec(project: OpenProject, body: NewRun) -> RunSpec:
    if [body.script, body.tool, body.prompt].count(None) != 2:
        raise InputError("Give exactly one of `script`, `tool` and `prompt`.")
    if body.args if body.prompt is not None else body.agent:
        raise InputError("`args` goes with `script` or `tool`, and `agent` goes with `prompt`.")
    if body.prompt is not None:
        return prepare_turn(project, body.prompt, None, {"agent": body.agent, "thread": body.thread}).spec()
    if body.script is not None:
        return prepare_script(project, body.script, body.args, body.thread)
    tool = project.tools.find(body.tool or "")
    try:
        tool.parameters.validate(body.args)
    except ValidationError as error:
        raise InputError(f"Bad call to {tool.name}: {error}") from None
    return prepare_call(project, tool, body.args, body.thread)


def _once(project: OpenProject, key: str, body: NewRun, context: StartContext) -> str:
    """The key is stored in one transaction with the run's first entry."""
    log, request = project.log, msgspec.json.encode(replace(body, wait=True), order="sorted")
    once = sha256(key.encode()).hexdigest(), sha256(request).hexdigest()
    with log.locks.blocking("idempotency"):
        if earlier := queries.idempotent_run(log, once[0]):
            run_id, first = earlier
            if first != once[1]:
                raise Conflict(f"The Idempotency-Key {clip(key, 80)!r} was used with another body. Use a new key.")
            return str(run_id)
        launch = replace(context.launch or project.launch, idempotency=once)
        run_id = _begin(project, body, replace(context, launch=launch))
        log.flush()
        return run_id


async def summarize(caller: Caller, run_id: str) -> Summary:
    log, report, after = current_project().log, Report(), 0
    status = current_project().supervisor.status(caller.find_run(run_id).id)
    while True:
        page, after = log.read_run(run_id, after)
        if not page:
            summary = report.summary()
            if (status, summary.status) == ("queued", "interrupted"):  # A worker will take it over.
                summary.status, summary.error = status, None
            return summary
        for entry in filter(None, map(caller.view, page)):
            report.add(entry)
        await asyncio.sleep(0)


class TitledRun(RunRow, frozen=True):
    title: str


@route("GET", "/runs", "principal", returns=Page[TitledRun], query=(*PAGING, "status", "thread_id", "principal"))
async def list_runs(request: Request) -> object:
    """List runs that no other run started, the newest first."""
    log, query = current_project().log, request.query_params.get
    recover(log)
    caller = caller_of(request)
    principal = caller.only or query("principal")
    status = choice(request, "status", STATES)
    read = partial(queries.runs, log, principal=principal, status=status, thread_id=query("thread_id"))
    page = await filtered_page(request, read, lambda row: caller.sees_run(row.id))
    rows = [TitledRun(**asdict(row), title=title(request, log.read_tree(row.id))) for row in page.items]
    return Page(rows, page.next_cursor)


@route("GET", "/runs/{id}", "principal", returns=Summary)
async def get_run(request: Request) -> object:
    """Sum up a run."""
    return await summarize(caller_of(request), request.path_params["id"])


@route("GET", "/runs/{id}/entries", "principal", returns="entries")
async def run_entries(request: Request) -> Response:
    """Stream the entries of a run and all below it, from its start or from after Last-Event-ID."""
    return sse.follow(request, request.path_params["id"])


@route("GET", "/runs/{id}/trace", "operator", returns=Span)
async def run_trace(request: Request) -> object:
    """Give a run as a tree of steps, each with its time, tokens and cost."""
    project = current_project()
    project.supervisor.status(id := request.path_params["id"])
    return trace(project.log.read_tree(id))


class Choice(Struct, forbid_unknown_fields=True):
    selected: str


@route("POST", "/questions/{id}/answer", "operator", body=Choice, returns=Choice)
async def answer_question(request: Request) -> object:
    """Answer the `ui:ask` entry of that id, in a run that was started as `attended`."""
    body = await read_body(request, Choice)
    attending.answer(current_project(), request.path_params["id"], body.selected)
    return body


@route("POST", "/runs/{id}/cancel", "principal", returns=Summary)
async def cancel_run(request: Request) -> object:
    """Cancel a run, whichever process has it."""
    project, caller = current_project(), caller_of(request)
    row = caller.find_run(request.path_params["id"])
    await project.supervisor.cancel(row.id, caller.principal)
    return await summarize(caller, row.id)
