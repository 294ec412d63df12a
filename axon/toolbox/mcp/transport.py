"""How an MCP server is reached: by starting its program, or over HTTP."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack
from typing import Any

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from axon.core.cuts import after_cut
from axon.core.env import VARIABLE, expand
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets, is_secret_name
from axon.core.settings import McpServer
from axon.toolbox.mcp.http import http_client
from axon.toolbox.mcp.result import LARGEST_RESULT

# A transport stops reading here. The margin lets a result that is a little too large get the clearer error.
_LARGEST_EVENT = 2 * LARGEST_RESULT
_KEPT_STDERR = 1000
# The SDK makes this shell a group's leader. However the server ends, what it has started ends with it.
_RUN_THEN_KILL_GROUP = '"$@"; kill -s KILL -- -$$'


class Transport:
    """A server's address or command line, with its variables expanded and checked.

    Attributes:
        stderr_tail: The last that the server's program wrote to its standard error.
    """

    def __init__(self, settings: McpServer, title: str, cwd: str, secrets: Secrets) -> None:
        def fill(text: str, *, is_secret: bool = False) -> str:
            if is_secret:
                for name in VARIABLE.findall(text):
                    secrets.add(name, os.environ.get(name, ""))
            return expand(text, title)

        self.stderr_tail = b""
        self._settings = settings
        self._cwd = cwd
        self._url = fill(settings.url)
        self._headers = {name: fill(value, is_secret=True).strip() for name, value in settings.headers.items()}
        self._command = [os.path.expanduser(fill(word)) for word in (settings.command, *settings.args)]
        self._env = {name: fill(value, is_secret=is_secret_name(name)) for name, value in settings.env.items()}
        self._check(title)

    def _check(self, title: str) -> None:
        program = self._command[0]
        path = os.path.join(self._cwd, program) if "/" in program else program
        if self._settings.command and not shutil.which(path, path=self._env.get("PATH")):
            raise ConfigError(f"{title} runs {program!r}, which is not a program here. Install it.")
        if not all(value.isascii() and value.isprintable() for value in self._headers.values()):
            raise ConfigError(f"{title} has a header with a line break or a character outside ASCII. Retype it.")

    async def open(self, stack: AsyncExitStack) -> Any:
        """The SDK's transport. Whatever it needs is closed with `stack`."""
        if self._settings.transport == "sse":
            return sse_client(
                self._url, self._headers, httpx_client_factory=http_client, max_sse_event_size=_LARGEST_EVENT
            )
        if self._url:
            http = await stack.enter_async_context(http_client(self._headers))
            return streamable_http_client(self._url, http_client=http, max_sse_event_size=_LARGEST_EVENT)
        return self._open_stdio(stack)

    def _open_stdio(self, stack: AsyncExitStack) -> Any:
        loop = asyncio.get_running_loop()
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(loop.remove_reader, reader)
        loop.add_reader(reader, self._read_stderr, reader)
        parameters = mcp.StdioServerParameters(
            command="/bin/sh", args=["-c", _RUN_THEN_KILL_GROUP, "sh", *self._command], env=self._env, cwd=self._cwd
        )
        return stdio_client(parameters, stack.enter_context(os.fdopen(writer, "w")))

    def _read_stderr(self, reader: int) -> None:
        self.stderr_tail += os.read(reader, 1 << 16)
        if len(self.stderr_tail) > _KEPT_STDERR:
            kept = self.stderr_tail[-_KEPT_STDERR:].decode(errors="surrogateescape")
            self.stderr_tail = after_cut(kept).encode(errors="surrogateescape")
