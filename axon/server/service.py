"""What a server does beside answering requests, whether it has a process of its own or is mounted in another's."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from axon.catalog.imports import load_failure
from axon.core.errors import Interrupted
from axon.core.tracebacks import shorten
from axon.runs.durable.recovery import recover
from axon.runs.scope import in_user_code
from axon.runtime.error_log import log_error, report_failure
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import Identity, current_identity
from axon.server.http.sse import end_open_streams
from axon.server.routes.project_files import Lifespan

STOPPED_RUN_SECONDS = 0.3  # How long the stream of a stopped run has to end by itself.
LAST_ENTRY_SECONDS = 2
PLUGIN_STOP_SECONDS = 5


def enter_server_code() -> None:
    """Marks the current task, and those that it starts, as the server's."""
    in_user_code.set(True)
    current_identity.set(Identity(on_start=report_failure))  # Nobody else would report a plugin's failed run.


def begin_service(project: OpenProject) -> None:
    """Limits the project's runs, and closes those that an earlier process left open."""
    project.supervisor.limit = project.settings.server.max_runs
    project.supervisor.is_service = True
    project.log.migrate()
    recover(project.log)


async def stop_runs_and_streams(project: OpenProject, wait_for_responses: Callable[[float], Awaitable[object]]) -> None:
    """Stops the runs that have outlasted the drain, and gives each stream a last entry."""
    project.supervisor.limit = 0
    await project.supervisor.stop_all(Interrupted("The server shut down."))
    await wait_for_responses(STOPPED_RUN_SECONDS)

    end_open_streams()
    await wait_for_responses(LAST_ENTRY_SECONDS)


@asynccontextmanager
async def run_plugin(path: Path, lifespan: Lifespan) -> AsyncIterator[None]:
    """A plugin that cannot start keeps the server from starting. One that cannot stop holds up no other."""
    plugin = lifespan()
    try:
        await plugin.__aenter__()
    except (Exception, SystemExit) as error:
        raise load_failure(path, error) from None
    try:
        yield
    finally:
        try:
            async with asyncio.timeout(PLUGIN_STOP_SECONDS):
                await plugin.__aexit__(None, None, None)
        except asyncio.CancelledError:  # The plugin awaited a task that it had just cancelled.
            pass
        except (Exception, SystemExit) as error:
            log_error(f"Stopping {shorten(path)}", error)
