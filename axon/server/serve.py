"""The life of a server: it starts the plugins, listens, drains, and stops the plugins."""

import asyncio
import resource
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

import uvicorn

from axon.core.errors import ConfigError
from axon.runtime.open_project import OpenProject
from axon.server import app
from axon.server.control.host import HttpHost
from axon.server.http.sse import SEND_SECONDS
from axon.server.routes.project_files import load_plugins
from axon.server.service import begin_service, enter_server_code, run_plugin, stop_runs_and_streams
from axon.workers.housekeeping import Housekeeper
from axon.workers.shutdown import drain, on_signals

DEV_DRAIN_SECONDS = 1
MAX_OPEN_FILES = 65536


class _Server(uvicorn.Server):
    """A uvicorn server that leaves the signals to us, since its own handling knows nothing of runs."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve(project: OpenProject, host: str, port: int, dev: bool, ready: Callable[[str], None]) -> None:
    """Serves the project until a signal comes. `ready` is given the server's URL once it listens."""
    settings = project.settings.server
    enter_server_code()
    _raise_open_file_limit()
    begin_service(project)
    server = _build_server(project, dev)
    housekeeper = Housekeeper(project, room=settings.max_runs, on_schedule=not dev, host=HttpHost())
    stop, hurry = on_signals(settings.drain_seconds)

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        for path, lifespan in load_plugins(project).items():
            await stack.enter_async_context(run_plugin(path, lifespan))
            if stop.is_set():
                return
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        ready(_url_of(listener))
        housekeeping = asyncio.create_task(housekeeper.run_forever())

        await stop.wait()

        housekeeping.cancel()
        server.should_exit = True
        seconds = min(settings.drain_seconds, DEV_DRAIN_SECONDS) if dev else settings.drain_seconds
        await drain(seconds, hurry, is_busy=lambda: bool(project.supervisor.roots) or not serving.done())
        await _stop_everything(project, server, serving)


def _raise_open_file_limit() -> None:
    """Each stream has a socket to its client and one to its provider, so the usual limit is soon reached."""
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        soft = MAX_OPEN_FILES if hard < 0 else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _build_server(project: OpenProject, dev: bool) -> _Server:
    config = uvicorn.Config(
        app.build(project, dev),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # A proxy must give up an idle connection first, or it may send on a closing one.
    )
    return _Server(config)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ConfigError(f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Closing a connection would wait for ever on a client that does not read.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SEND_SECONDS * 1000)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if listener.family == socket.AF_INET6:
        host = f"[{host}]"
    return f"http://{host}:{port}"


async def _stop_everything(project: OpenProject, server: _Server, serving: "asyncio.Task[None]") -> None:
    """Stops the runs that have outlasted the drain, gives each stream a last entry, and closes the connections."""
    await stop_runs_and_streams(project, lambda seconds: asyncio.wait([serving], timeout=seconds))

    for connection in list(server.server_state.connections):
        connection.transport.abort()
    for task in server.server_state.tasks:
        task.cancel()
    server.force_exit = True
    await serving
    project.supervisor.limit = None  # A plugin may still have work to do as it stops.
