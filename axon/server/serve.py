"""Runs the server: plugins up, listen, drain, plugins down."""

import asyncio
import resource
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import uvicorn

from axon.catalog.imports import load_failure
from axon.core.errors import ConfigError, Interrupted
from axon.core.tracebacks import shorten
from axon.runs.durable.recovery import recover
from axon.runs.scope import in_user_code
from axon.runtime.error_log import log_error, report_failure
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import Identity, current_identity
from axon.server import app
from axon.server.http.sse import SEND_SECONDS, EntryStream
from axon.server.routes import project_files
from axon.workers.housekeeping import Housekeeper
from axon.workers.shutdown import on_signals

LAST_WORDS_SECONDS = 2
PLUGIN_SECONDS = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The signals are ours: uvicorn's handling knows nothing of runs.


async def serve(project: OpenProject, host: str, port: int, dev: bool, ready: Callable[[str], None]) -> None:
    settings = project.settings.server
    in_user_code.set(True)
    with suppress(ValueError, OSError):  # Each stream has a socket to its client, and one to its provider.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard < 0 else min(hard, 65536), hard))
    project.supervisor.limit = settings.max_runs
    project.log.migrate()
    recover(project.log)
    config = uvicorn.Config(
        app.build(project, dev),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than a proxy keeps its side, or it would send on a closing connection.
    )
    server, sweep = _Server(config), Housekeeper(project, on_schedule=not dev)
    stop, hurry = on_signals(settings.drain_seconds)
    current_identity.set(Identity(on_start=report_failure))  # For the plugins.
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        for path, lifespan in project_files.plugins(project).items():
            await stack.enter_async_context(_plugin(path, lifespan))
            if stop.is_set():
                return
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        name, port = listener.getsockname()[:2]
        ready(f"http://{f'[{name}]' if ':' in name else name}:{port}")
        sweeping = asyncio.create_task(sweep.run_forever())
        await stop.wait()
        sweeping.cancel()
        server.should_exit = True
        deadline = project.loop.time() + (min(settings.drain_seconds, 1) if dev else settings.drain_seconds)
        while (
            (project.supervisor.roots or not serving.done()) and not hurry.is_set() and project.loop.time() < deadline
        ):
            await asyncio.sleep(0.02)
        await _close_all(project, server, serving)


async def _close_all(project: OpenProject, server: _Server, serving: "asyncio.Task[None]") -> None:
    """The drain is over, so whatever still runs is stopped, and every stream gets a last entry."""
    project.supervisor.limit = 0
    await project.supervisor.stop_all(Interrupted("The server shut down."))
    await asyncio.wait([serving], timeout=0.3)
    for stream in EntryStream.open:
        stream.end()
    await asyncio.wait([serving], timeout=LAST_WORDS_SECONDS)
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    for task in server.server_state.tasks:
        task.cancel()
    server.force_exit = True
    await serving
    project.supervisor.limit = None  # A plugin may still have work to do as it stops.


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ConfigError(f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Closing a connection would wait for ever on a client that does not read.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SEND_SECONDS * 1000)
    return listener


@asynccontextmanager
async def _plugin(path: Path, lifespan: Callable[[], AbstractAsyncContextManager[object]]) -> AsyncIterator[None]:
    """One that cannot start keeps the server from starting. One that cannot stop holds up no other."""
    plugin = lifespan()
    try:
        await plugin.__aenter__()
    except (Exception, SystemExit) as error:
        raise load_failure(path, error) from None
    try:
        yield
    finally:
        try:
            async with asyncio.timeout(PLUGIN_SECONDS):
                await plugin.__aexit__(None, None, None)
        except asyncio.CancelledError:  # It awaited a task that it had just cancelled.
            pass
        except (Exception, SystemExit) as error:
            log_error(f"Stopping {shorten(path)}", error)
