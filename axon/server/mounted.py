"""`project.asgi()`: the server as an application inside another, which owns the socket, the signals and the loop."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from urllib.parse import quote

from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from axon.core.json import to_json
from axon.runtime.error_log import log_error
from axon.runtime.project import Project
from axon.server import app
from axon.server.control.host import HttpHost
from axon.server.http.responses import ERROR_CODES, Failure
from axon.server.routes.project_files import load_plugins
from axon.server.service import begin_service, enter_server_code, run_plugin, stop_runs_and_streams
from axon.workers.housekeeping import Housekeeper
from axon.workers.shutdown import drain

_NOT_OPEN = "axon: project.asgi() answers only while its project is open. Put `async with project:` in your lifespan.\n"


class MountedServer:
    """An ASGI application that serves a project for as long as that is open.

    A mounted application gets no lifespan events, so the project starts and stops it.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._service: _Service | None = None

    def start(self, opened: Project) -> None:
        """Starts the plugins and the housekeeping. A mistake in the project's routes or schedules is raised here.

        `opened` is the project, or the copy that a test has opened in its place.
        """
        self._service = _Service(opened)

    async def until_started(self) -> None:
        """Raises if a plugin cannot start."""
        assert self._service
        await self._service.until_started()

    async def stop(self) -> None:
        """Drains the runs and the requests, and stops the plugins."""
        if self._service:
            try:
                await self._service.stop()
            finally:
                self._service = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self._lifespan).lifespan(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        elif self._service and await self._service.is_serving():
            await self._service.answer(_without_prefix(scope), receive, send)
        else:
            if not self._service:
                sys.stderr.write(_NOT_OPEN)
            failure = to_json(Failure("The server is not running.", ERROR_CODES[503]))
            await Response(failure, 503, media_type="application/json")(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        """As the outermost application it does get the events, and opens the project if nobody has."""
        async with AsyncExitStack() as stack:
            if not self._service:
                await stack.enter_async_context(self._project)
            await self.until_started()
            yield


class _Service:
    """One spell of serving. Constructing it starts it.

    The plugins and the housekeeping have a task of their own, and so has each request. So the host's tasks get none
    of their context variables, and are never cancelled.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._app: ASGIApp = app.build(project, dev=False)
        self._housekeeper = Housekeeper(
            project, room=project.settings.server.max_runs, on_schedule=project.fires_schedules, host=HttpHost()
        )
        self._plugins = load_plugins(project)
        self._requests: set[asyncio.Task[None]] = set()
        self._started = asyncio.Event()  # It is also set if the start has failed.
        self._failure: Exception | None = None
        self._is_failure_awaited = False
        self._stop = asyncio.Event()
        begin_service(project)
        self._task = asyncio.create_task(self._run(), context=Context())

    async def until_started(self) -> None:
        self._is_failure_awaited = True
        await self._started.wait()
        if self._failure:
            raise self._failure

    async def is_serving(self) -> bool:
        """Waits for the plugins, since a route may need what they open."""
        await self._started.wait()
        return not (self._failure or self._stop.is_set())

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def in_own_task() -> None:
            enter_server_code()
            await self._app(scope, receive, send)

        request = asyncio.create_task(in_own_task())
        self._requests.add(request)
        request.add_done_callback(self._requests.discard)
        try:
            await request
        except asyncio.CancelledError:
            hosts_task = asyncio.current_task()
            if hosts_task and hosts_task.cancelling():  # Otherwise the shutdown has cancelled the request alone.
                raise

    async def stop(self) -> None:
        self._stop.set()
        await self._task

    async def _run(self) -> None:
        enter_server_code()
        async with AsyncExitStack() as stack:
            await self._start_plugins(stack)
            if self._failure:
                return
            housekeeping = asyncio.create_task(self._housekeeper.run_forever())
            await self._stop.wait()
            housekeeping.cancel()
            await asyncio.wait([housekeeping])
            await self._finish_work()

    async def _start_plugins(self, stack: AsyncExitStack) -> None:
        try:
            for path, lifespan in self._plugins.items():
                await stack.enter_async_context(run_plugin(path, lifespan))
        except Exception as error:
            self._failure = error
            if not self._is_failure_awaited:
                log_error("Starting the server", error)
        finally:
            self._started.set()

    async def _finish_work(self) -> None:
        supervisor = self._project.supervisor
        seconds = self._project.settings.server.drain_seconds
        await drain(seconds, hurry=asyncio.Event(), is_busy=lambda: bool(supervisor.roots or self._requests))
        await stop_runs_and_streams(self._project, self._wait_for_requests)
        for request in self._requests:
            request.cancel()
        await self._wait_for_requests(1)
        supervisor.limit = None  # A plugin may still have work to do as it stops.

    async def _wait_for_requests(self, seconds: float) -> None:
        if self._requests:
            await asyncio.wait(self._requests, timeout=seconds)


def _without_prefix(scope: Scope) -> Scope:
    """The request with the path that it has under `axon serve`, so that a middleware's check of paths still holds."""
    path: str = scope["path"]
    prefix: str = scope.get("root_path", "").rstrip("/")
    if not f"{path}/".startswith(f"{prefix}/"):  # A proxy has taken its own part off already.
        prefix = prefix.removeprefix(scope.get("app_root_path", prefix))
    raw_path: bytes = scope.get("raw_path") or quote(path).encode()
    return {**scope, "path": path.removeprefix(prefix), "raw_path": raw_path.removeprefix(quote(prefix).encode())}
