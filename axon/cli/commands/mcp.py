"""`axon mcp`: the MCP server on standard input and output."""

import asyncio
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from axon.catalog.config import require_project
from axon.cli.own_command import own_command
from axon.cli.terminal.output import Output
from axon.core.errors import AxonError
from axon.runs.debugging.setup import setup as debugging
from axon.runs.scope import in_user_code
from axon.runtime.project import Project

_Stamps = dict[str, tuple[int, int]]  # The modification time and size of each file.


def main(options: Namespace) -> int:
    try:
        root = require_project(options.project)
        if options.print_config:
            print(json.dumps(_client_config(root, options), indent=2, ensure_ascii=False))
        else:
            asyncio.run(_serve(ReloadingProject(root, options.model), routed=options.router))
    except AxonError as error:
        return Output(options).fail(error)
    return 0


def _client_config(root: Path, options: Namespace) -> dict[str, object]:
    command, *args = own_command()
    args += ["mcp", "-C", str(root)]
    if options.router:
        args.append("--router")
    if options.model:
        args += ["--model", options.model]
    return {"mcpServers": {root.name: {"command": command, "args": args}}}


class ReloadingProject:
    """A project that is opened again after its files change, once no request is using it."""

    def __init__(self, root: Path, model: str | None) -> None:
        self._root = root
        self._model = model
        self._stack = AsyncExitStack()
        self._reloading = asyncio.Lock()
        self._project: Project | None = None
        self._stamps: _Stamps = {}
        self._requests = 0

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Project]:
        """Lends the project to one request."""
        async with self._reloading:
            if self._project is None or (not self._requests and self._stamps != _read_stamps(self._root)):
                await self.close()
                self._stamps = _read_stamps(self._root)
                self._project = await self._stack.enter_async_context(Project(self._root, model=self._model))
            self._requests += 1
        try:
            yield self._project
        finally:
            self._requests -= 1

    async def close(self) -> None:
        self._project = None
        await self._stack.aclose()


def _read_stamps(root: Path) -> _Stamps:
    stamps = {}
    for path in _source_files(root):
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = (status.st_mtime_ns, status.st_size)
    return stamps


def _source_files(root: Path) -> Iterator[str]:
    yield f"{root}/axon.toml"
    yield f"{root}/.env"
    for top in ("src", "modules"):
        for folder, subfolders, names in os.walk(root / top):
            subfolders[:] = [name for name in subfolders if not _is_skipped(name)]
            yield from (f"{folder}/{name}" for name in names if name.endswith((".py", ".toml", ".md")))


def _is_skipped(folder_name: str) -> bool:
    return folder_name in ("__pycache__", "node_modules") or folder_name.startswith(".")


async def _serve(project: ReloadingProject, *, routed: bool) -> None:
    from mcp.server.stdio import stdio_server

    from axon.server.mcp.handlers import Handlers

    debugging.is_unattended = True  # If there is a terminal, it is the client's.
    _exit_on_signals(project)
    in_user_code.set(True)
    server = Handlers(project.open, routed).server()
    async with stdio_server() as (incoming, outgoing):
        sys.stdout = sys.stderr  # What is left in its buffer would reach the client when the SDK lets go of it.
        try:
            await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            await project.close()


def _exit_on_signals(project: ReloadingProject) -> None:
    tasks = []  # The event loop keeps only weak references to its tasks.

    async def close_and_exit(number: int) -> None:
        await project.close()
        os._exit(128 + number)  # An ordinary exit would wait for the thread that reads standard input.

    def on_signal(number: int) -> None:
        tasks.append(asyncio.ensure_future(close_and_exit(number)))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
