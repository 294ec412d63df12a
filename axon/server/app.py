"""The ASGI application: it finds a request's endpoint, admits the caller, runs the middleware, and answers."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from axon.core.errors import ConfigError, Parked, StoreError
from axon.core.ids import root_of
from axon.core.to_thread import invoke
from axon.runs.patches.tasks import unwrap
from axon.runs.stream import Stream
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.parked.continued import ContinuedStream
from axon.runtime.start_context import current_identity
from axon.server import console, control
from axon.server.http import openapi, sse
from axon.server.http.auth import Auth
from axon.server.http.caller import CALLER_KEY, Caller, caller_of
from axon.server.http.endpoint import Endpoint, rank, resolve
from axon.server.http.helpers import send_stream
from axon.server.http.request import LimitedRequest
from axon.server.http.responses import (
    ERROR_CODES,
    LOG_FAILURE,
    Failure,
    error_response,
    json_response,
    waiting_response,
)
from axon.server.mcp import http as mcp_http
from axon.server.routes import chat, openai, project_files


def build(project: OpenProject, dev: bool) -> ASGIApp:
    """The project's application, behind CORS if it names any origins."""
    app = App(project, dev)
    origins = project.settings.server.cors_origins
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_credentials="*" not in origins,
        expose_headers=["X-Axon-Run", "Retry-After"],
    )


class App:
    """Serves one project's routes, the control API, `/v1`, `/mcp` and the console."""

    def __init__(self, project: OpenProject, dev: bool) -> None:
        openai.check_principal_agents(project)
        self._project = project
        self._auth = Auth(project, project_files.load_authenticate(project), dev)
        self._middleware = project_files.load_middleware(project)
        self._documented = [
            *_api_endpoints(project),
            *control.ENDPOINTS,
            Endpoint("GET", "/_axon/openapi.json", self._openapi, "operator"),
        ]
        self._endpoints = [*self._documented, *openai.ENDPOINTS, *mcp_http.ENDPOINTS, *console.ENDPOINTS]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = LimitedRequest(scope, receive, self._project.settings.server.max_body_bytes)
        scope[CALLER_KEY] = Caller(self._project, request_text=request.text)
        response = await _respond(partial(self._dispatch, request), request)
        try:
            await response(scope, receive, send)
        except (Exception, SystemExit) as error:  # It is from a route's own streaming body or background task.
            log_error(f"{request.method} {request.url.path}", error)

    async def _dispatch(self, request: LimitedRequest) -> object:
        """Auth comes before 404 and 405, so that a stranger cannot learn which routes there are."""
        self._auth.check_host(request)
        path = _without_trailing_slash(request)
        if path == "/health" and request.method in ("GET", "HEAD"):
            return self._health()

        resolution = resolve(self._endpoints, request.method, path)
        endpoint = resolution.endpoint
        request.scope["path_params"] = resolution.path_params
        request.check_declared_length()

        caller = caller_of(request)
        principal = await self._auth.admit(request, endpoint.access if endpoint else "principal")
        caller.principal = principal.name
        if endpoint is None:
            raise resolution.refusal()
        if endpoint.is_api:
            _check_path_params(request)
        current_identity.set(caller.identity(endpoint, dict(principal.context)))
        return await self._run_middleware(endpoint, 0, request)

    async def _run_middleware(self, endpoint: Endpoint, index: int, request: Request) -> object:
        """Runs the project's middleware from `index` on, and then the endpoint.

        Starlette's `BaseHTTPMiddleware` would raise errors from `call_next`, and copy each chunk between two tasks.
        """
        if index == len(self._middleware):
            return await _run_endpoint(endpoint, request)

        async def call_next(request: Request) -> Response:
            return await _respond(partial(self._run_middleware, endpoint, index + 1, request), request)

        middleware = self._middleware[index]
        answer = await middleware(request, call_next)
        if answer is None:
            raise ConfigError(f"{middleware.__code__.co_filename}: middleware returned nothing.")
        return answer

    def _health(self) -> Response:
        try:
            self._project.log.check_health()
        except StoreError:  # The request that met the failure has reported it.
            return json_response(Failure(LOG_FAILURE, ERROR_CODES[503]), 503)
        return json_response({"status": "ok"})

    async def _openapi(self, request: Request) -> object:
        """This document."""
        return openapi.document(self._documented, request.scope.get("root_path", ""))


def _api_endpoints(project: OpenProject) -> list[Endpoint]:
    """The project's routes, the most specific first, and the default chat route unless one of them replaces it."""
    own = sorted(project_files.load_routes(project), key=rank)
    if any(endpoint.path == chat.ENDPOINT.path and endpoint.method in (None, "POST") for endpoint in own):
        return [*own, *chat.ACTION_ENDPOINTS]
    return [chat.ENDPOINT, *own, *chat.ACTION_ENDPOINTS]


async def _respond(get_answer: Callable[[], Awaitable[object]], request: Request) -> Response:
    """Makes a response of whatever is returned or raised. Only the request's own cancellation passes through."""
    try:
        answer = await get_answer()
        return answer if isinstance(answer, Response) else json_response(answer)
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, GeneratorExit) or (task and task.cancelling()):
            raise
        return error_response(request, unwrap(error))


def _without_trailing_slash(request: Request) -> str:
    """The request's path. A slash that was sent as `%2F` belongs to the last segment, and stays."""
    path: str = request.scope["path"]
    return path.removesuffix("/") if request.scope["raw_path"].endswith(b"/") else path


def _check_path_params(request: Request) -> None:
    """Refuses a parameter that would leave a folder, since a route may use it as a file's name."""
    for value in request.path_params.values():
        if value.startswith("/") or "\0" in value or ".." in re.split(r"[/\\]", value):
            raise HTTPException(400, "A path may not lead upwards or out.")


async def _run_endpoint(endpoint: Endpoint, request: Request) -> object:
    last_event_id = request.headers.get("last-event-id")
    if endpoint.is_api and last_event_id:
        # A client that reconnects repeats its request, which must not start the work again.
        if endpoint.access == "anyone":
            raise HTTPException(403, "A stream of a route without auth cannot be rejoined.")
        return sse.follow(request, root_of(last_event_id))
    try:
        answer = await invoke(endpoint.handler, request)
        if isinstance(answer, Stream | ContinuedStream):
            answer = send_stream(request, answer)
        if isinstance(answer, sse.EntryStream):
            await answer.begin()
        return answer
    except Parked as parked:
        if parked.approvals:
            raise
        return waiting_response(request, parked)
    finally:
        await _check_runs_are_stored(caller_of(request))


async def _check_runs_are_stored(caller: Caller) -> None:
    """No answer may acknowledge a run that is not in the log, whatever the handler has made of that."""
    if any(run.tree.unstored for run in caller.runs):
        await asyncio.sleep(0)  # The log's flush is due, and other requests may share it.
    for run in caller.runs:
        if run.store_error:
            raise run.store_error
