"""`axon mcp`: the MCP server on standard input and output."""

import asyncio
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from axon.catalog.config import require_project
from axon.cli.terminal.output import Output
from axon.core.errors import AxonError
from axon.runs.scope import in_user_code
from axon.runtime.project import Project


def main(options: Namespace) -> int:
    try:
        root = require_project(options.project)
        if options.print_config:
            print(json.dumps({"mcpServers": {root.name: _entry(root, options)}}, indent=2, ensure_ascii=False))
        else:
            asyncio.run(_serve(Current(root, options.model), options.router))
    except AxonError as error:
        return Output(options).fail(error)
    return 0


def own_command() -> list[str]:
    """With a whole path, for a program that starts Axon from anywhere and with a PATH of its own."""
    return [os.path.abspath(sys.argv[0])] if Path(sys.argv[0]).name == "axon" else [sys.executable, "-P", "-m", "axon"]


def _entry(root: Path, options: Namespace) -> dict[str, object]:
    command, *args = own_command()
    args += ["mcp", "-C", str(root), *["--router"] * options.router, *["--model", options.model] * bool(options.model)]
    return {"command": command, "args": args}


async def _serve(current: "Current", routed: bool) -> None:
    from mcp.server.stdio import stdio_server

    from axon.server.mcp.handlers import Handlers

    async def leave(number: int) -> None:
        await current.close()
        os._exit(128 + number)  # A thread is still waiting for input.

    leaving = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda number: leaving.append(asyncio.ensure_future(leave(number))), number
        )
    in_user_code.set(True)
    server = Handlers(current.open, routed).server()
    async with stdio_server() as (incoming, outgoing):
        sys.stdout = sys.stderr  # What is left in its buffer would reach the client when the SDK lets go of it.
        try:
            await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            await current.close()


class Current:
    """The project as its files are now. It is opened anew after a change, once no request is using it."""

    def __init__(self, root: Path, model: str | None) -> None:
        self._root, self._model = root, model
        self._stack, self._changing = AsyncExitStack(), asyncio.Lock()
        self._project: Project | None = None
        self._seen: object = None
        self._users = 0

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Project]:
        async with self._changing:
            if self._project is None or (not self._users and self._seen != self._stamps()):
                await self.close()
                self._seen = self._stamps()
                self._project = await self._stack.enter_async_context(Project(self._root, model=self._model))
            self._users += 1
        try:
            yield self._project
        finally:
            self._users -= 1

    async def close(self) -> None:
        self._project = None
        await self._stack.aclose()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        paths = [f"{self._root}/{name}" for name in ("axon.toml", ".env")]
        for top in ("src", "modules"):
            for folder, inner, names in os.walk(self._root / top):
                inner[:] = [name for name in inner if name not in ("__pycache__", "node_modules") and name[0] != "."]
                paths += (f"{folder}/{name}" for name in names if name.endswith((".py", ".toml", ".md")))
        stamps = {}
        for path in paths:
            with suppress(OSError):
                stamps[path] = (found := os.stat(path)).st_mtime_ns, found.st_size
        return stamps
