"""One request: find its route, admit it, pass it through the middleware, and answer."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from axon.core.errors import ConfigError, StoreError
from axon.core.ids import root_of
from axon.core.to_thread import invoke
from axon.runs.patches.tasks import unwrap
from axon.runs.run import Run
from axon.runs.stream import Stream
from axon.runtime.error_log import log_error, report_failure
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import current_identity
from axon.server import console, control
from axon.server.http import sse
from axon.server.http.auth import Auth
from axon.server.http.caller import Caller, caller_of
from axon.server.http.helpers import read_body, send_stream
from axon.server.http.openapi import document
from axon.server.http.request_text import Words
from axon.server.http.responses import CODES, LOG_FAILURE, Failure, failure, json, respond
from axon.server.http.route import Endpoint
from axon.server.mcp import http
from axon.server.routes import chat, openai, project_files


def build(project: OpenProject, dev: bool) -> ASGIApp:
    origins = project.settings.server.cors_origins
    app = App(project, dev)
    if not origins:
        return app
    exposed = ["X-Axon-Run", "Retry-After"]
    return CORSMiddleware(app, origins, ["*"], ["*"], allow_credentials="*" not in origins, expose_headers=exposed)


class _Request(Request):
    async def json(self) -> Any:
        """As Starlette's, but a bad body is the caller's mistake."""
        return await read_body(self, object)


class App:
    def __init__(self, project: OpenProject, dev: bool) -> None:
        self._project, self._settings = project, project.settings.server
        self._auth = Auth(project, project_files.authenticate(project), dev)
        self._middleware = project_files.middleware(project)
        own = sorted(project_files.routes(project), key=lambda endpoint: endpoint.rank)
        replaced = any(endpoint.path == chat.CHAT.path and endpoint.takes("POST") for endpoint in own)
        self._endpoints = [*([] if replaced else [chat.CHAT]), *own, *control.ENDPOINTS, *openai.ENDPOINTS]
        self._endpoints.append(Endpoint("GET", "/_axon/openapi.json", self._openapi, "operator"))
        self._documented = list(self._endpoints)
        self._endpoints += [*http.ENDPOINTS, *console.ENDPOINTS]

    async def _openapi(self, request: Request) -> object:
        """This document."""
        return document(self._documented)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        words = Words(scope)
        request = _Request(scope, self._limited(receive, words))
        scope["axon.caller"] = Caller(self._project, words=words)
        response = await self._guarded(self._answer, request)
        try:
            await response(scope, receive, send)
        except (Exception, SystemExit) as error:  # In a route's own streaming body or background task.
            log_error(f"{request.method} {request.url.path}", error)

    async def _guarded(self, step: Callable[[Request], Awaitable[object]], request: Request) -> Response:
        try:
            return respond(await step(request))
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, GeneratorExit) or (task and task.cancelling()):
                raise
            return failure(request, unwrap(error), caller_of(request).is_operator)

    async def _answer(self, request: Request) -> object:
        self._auth.check_host(request)
        path = request.scope["path"].removesuffix("/" if request.scope["raw_path"].endswith(b"/") else "")
        if path == "/health" and request.method in ("GET", "HEAD"):
            return self._health()
        matches = [(endpoint, found) for endpoint in self._endpoints if (found := endpoint.pattern.match(path))]
        endpoint, found = next((match for match in matches if match[0].takes(request.method)), (None, None))
        request.scope["path_params"] = found.groupdict() if found else {}
        if int(request.headers.get("content-length") or 0) > self._settings.max_body_bytes:
            raise self._too_large()
        caller = caller_of(request)
        caller.principal = await self._auth.admit(request, endpoint.access if endpoint else "principal")
        if endpoint is None:
            allowed = ", ".join(sorted({str(match[0].method) for match in matches}))
            raise (
                HTTPException(405, f"Use {allowed}.", {"Allow": allowed})
                if matches
                else HTTPException(404, "No such route.")
            )
        for value in request.path_params.values() if endpoint.path.startswith("/api") else ():
            if value.startswith("/") or "\0" in value or ".." in re.split(r"[/\\]", value):  # It may name a file.
                raise HTTPException(400, "A path may not lead upwards or out.")
        current_identity.set(caller.identity(endpoint, partial(_started, caller)))
        return await self._pass(endpoint, 0, request)

    def _health(self) -> Response:
        try:
            self._project.log.check_health()
        except StoreError:  # The request that met the failure has reported it.
            return json(Failure(LOG_FAILURE, CODES[503]), 503)
        return json({"status": "ok"})

    async def _pass(self, endpoint: Endpoint, depth: int, request: Request) -> object:
        if depth < len(self._middleware):
            call_next = partial(self._guarded, partial(self._pass, endpoint, depth + 1))
            answer = await self._middleware[depth](request, call_next)
            if answer is None:
                raise ConfigError(f"{self._middleware[depth].__code__.co_filename}: middleware returned nothing.")
            return answer
        # A client that reconnects repeats its request, which must not start the work again.
        if endpoint.path.startswith("/api") and (last := request.headers.get("last-event-id")):
            if endpoint.access == "anyone":
                raise HTTPException(403, "A stream of a route without auth cannot be rejoined.")
            return sse.follow(request, root_of(last))
        try:
            return await self._handle(endpoint, request)
        finally:
            await self._check_stored(caller_of(request))

    async def _check_stored(self, caller: Caller) -> None:
        """No answer may acknowledge a run that is not in the log, whatever the handler has made of that."""
        if any(run.tree.unstored for run in caller.runs):
            await asyncio.sleep(0)  # The log's flush is due, and other requests may share it.
        for run in caller.runs:
            if run.store_error:
                raise run.store_error

    async def _handle(self, endpoint: Endpoint, request: Request) -> object:
        answer = await invoke(endpoint.handler, request)
        if isinstance(answer, Stream):
            answer = send_stream(request, answer)
        if isinstance(answer, sse.EntryStream):
            await answer.begin()
        return answer

    def _limited(self, receive: Receive, words: Words) -> Receive:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._settings.max_body_bytes:
                raise self._too_large()
            words.add(message.get("body", b""))
            return message

        return limited

    def _too_large(self) -> HTTPException:
        return HTTPException(
            413, f"The body is over the limit of {self._settings.max_body_bytes:,} bytes (max_body_bytes). Send less."
        )


def _started(caller: Caller, run: Run) -> None:
    caller.runs = [*(earlier for earlier in caller.runs if not earlier.done.done()), run]
    report_failure(run)
