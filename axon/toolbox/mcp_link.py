"""One connection to an MCP server. One task opens it, holds it and closes it, as the SDK requires."""

import asyncio
import logging
import os
import re
import shutil
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import cached_property
from typing import Any, TypeVar

import mcp
from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import best_match
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client  # type: ignore[attr-defined]
from referencing import Registry

from axon.core.data import plain
from axon.core.entries import Attachment
from axon.core.errors import ConfigError, ToolError, clip
from axon.core.media import media_type
from axon.core.secrets import Secrets, is_secret_name
from axon.core.settings import McpServer
from axon.core.variables import VARIABLE, expand

T = TypeVar("T")
START_SECONDS = 60
MOST_TOOLS = 10_000
# The SDK makes the shell a group's leader. However the server ends, what it has started ends with it.
_KEEPER = '"$@"; kill -s KILL -- -$$'
# In the words of the SDKs. The code of such an error is also what many servers give for any failure.
_LOST = (
    r"Connection closed|HTTP request failed|SSE stream ended"
    r"|Session (terminated|not found)|Bad Request: No valid session"
)

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Its failures reach the caller, without a traceback.


class Listed:
    def __init__(self, tool: types.Tool) -> None:
        self.name, self.description, self.schema = tool.name, tool.description or "", tool.input_schema
        self.reads_only = bool(tool.annotations and tool.annotations.read_only_hint)

    @cached_property
    def _validator(self) -> Any:
        # With a registry of its own, it fetches no address that a schema names.
        return validators.validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())

    def fault(self, arguments: dict[str, Any]) -> str | None:
        with suppress(Exception):  # A schema that we cannot read is left to its server.
            if error := best_match(self._validator.iter_errors(plain(arguments))):
                return clip(f"{error.json_path[2:]}: {error.message}".removeprefix(": "), 400)
        return None


class Link:
    def __init__(self, settings: McpServer, place: str, cwd: str, secrets: Secrets) -> None:
        self._settings, self._title = settings, f"The MCP server {settings.name!r} ({place})"

        def fill(text: str, secret: bool = False) -> str:
            for name in VARIABLE.findall(text):
                if secret:
                    secrets.add(name, os.environ.get(name, ""))
            return expand(text, self._title)

        self._url, self._headers = fill(settings.url), {k: fill(v, True).strip() for k, v in settings.headers.items()}
        self._command = [os.path.expanduser(fill(word)) for word in (settings.command, *settings.args)]
        self._cwd, self._env = cwd, {name: fill(value, is_secret_name(name)) for name, value in settings.env.items()}
        program = os.path.join(cwd, self._command[0]) if "/" in self._command[0] else self._command[0]
        if settings.command and not shutil.which(program, path=self._env.get("PATH")):
            raise ConfigError(f"{self._title} runs {self._command[0]!r}, which is not a program here. Install it.")
        if not all(value.isascii() and value.isprintable() for value in self._headers.values()):
            raise ConfigError(f"{self._title} has a header with a line break or a character outside ASCII. Retype it.")
        self._client: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
        self._closing, self._said, self._why = asyncio.Event(), b"", "it closed the connection"
        self._listed: dict[str, Listed] | None = None
        self.owner = asyncio.create_task(self._hold(), context=Context())

    @property
    def is_closed(self) -> bool:
        return self._closing.is_set()

    def stop(self) -> asyncio.Task[None]:
        if not self._client.done() and not self.is_closed:
            self.owner.cancel()
        self._closing.set()
        return self.owner

    async def opened(self) -> None:
        if not self._client.done():
            either: list[asyncio.Future[Any]] = [self._client, self.owner]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            raise ToolError(f"{self._title} could not be reached: {self._reason()}")

    async def listing(self) -> dict[str, Listed]:
        while self._listed is None:
            found: list[types.Tool] = []
            cursor = None
            for _ in range(MOST_TOOLS):
                page = await self._ask(self._client.result().list_tools(cursor=cursor, cache_mode="bypass"))
                found, cursor = found + page.tools, page.next_cursor
                if not cursor or len(found) > MOST_TOOLS:
                    break
            if cursor or len(found) > MOST_TOOLS:
                raise ToolError(f"{self._title} lists over {MOST_TOOLS:,} tools or pages.")
            self._listed = {tool.name: Listed(tool) for tool in found}
        return self._listed

    async def call(self, name: str, arguments: dict[str, Any], report: Callable[[Any], object]) -> Any:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report({"progress": progress, "total": total, "message": message})

        call = self._client.result().call_tool(name, plain(arguments), progress_callback=on_progress)
        result = await self._ask(call, " The call's outcome is unknown.")
        parts = [_part(block, f"{name}-{number}") for number, block in enumerate(result.content, 1)]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            raise ToolError(f"{self._settings.name}.{name} failed: {text}")
        if files := [part for part in parts if isinstance(part, Attachment)]:
            return [text, *files] if text else files
        return text if result.structured_content is None else result.structured_content

    async def _ask(self, request: Awaitable[T], doubt: str = "") -> T:
        task, seconds = asyncio.ensure_future(request), self._settings.timeout
        try:
            await asyncio.wait([task, self.owner], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if not task.done() and not self.owner.done():
                raise ToolError(f"{self._title} gave no answer in {seconds:g} s, which is its `timeout`.{doubt}")
            error = task.exception() if task.done() else None
            if task.done() and not error:
                return task.result()
            if error and not _is_loss(error):
                raise ToolError(f"{self._title} failed: {clip(str(error), 1000)}")
            self.stop()
            raise ToolError(f"{self._title} was lost: {self._reason()}{doubt}")
        finally:
            task.cancel()

    def _reason(self) -> str:
        said = self._said.decode(errors="replace").strip()
        return f"{self._why.rstrip('.')}." + (f" Its last output:\n{said}\n" if said else "")

    async def _hold(self) -> None:
        seconds = min(START_SECONDS, self._settings.timeout)
        try:
            async with asyncio.timeout(seconds) as deadline, AsyncExitStack() as stack:
                client = mcp.Client(await self._transport(stack), message_handler=self._hear)
                await stack.enter_async_context(client)
                deadline.reschedule(None)
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            late = isinstance(error, TimeoutError)
            self._why = f"it gave no answer in {seconds:g} s" if late else clip(str(error) or repr(error), 300)
        finally:
            self._closing.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._listed = None

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if self._settings.transport == "sse":
            return sse_client(self._url, self._headers, sse_read_timeout=86_400)
        if self._url:
            http = await stack.enter_async_context(create_mcp_http_client(self._headers))
            http.timeout.read = None
            return streamable_http_client(self._url, http_client=http)
        loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()
        stack.callback(os.close, reader)
        stack.callback(loop.remove_reader, reader)
        loop.add_reader(reader, self._keep_tail, reader)
        keeper = mcp.StdioServerParameters(
            command="/bin/sh", args=["-c", _KEEPER, "sh", *self._command], env=self._env, cwd=self._cwd
        )
        return stdio_client(keeper, stack.enter_context(os.fdopen(writer, "w")))

    def _keep_tail(self, reader: int) -> None:
        self._said = (self._said + os.read(reader, 1 << 16))[-1000:]


def _is_loss(error: BaseException) -> bool:
    if isinstance(error, mcp.MCPError):
        return bool(re.match(_LOST, error.message))
    return not isinstance(error, ValueError | RuntimeError)  # Those are about what it answered.


def _part(block: Any, name: str) -> str | Attachment:
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri})"
    block = getattr(block, "resource", block)
    if isinstance(text := getattr(block, "text", None), str):
        return text
    with suppress(ValueError):
        data = b64decode(getattr(block, "data", None) or getattr(block, "blob", ""))
        if kind := media_type(data):
            return Attachment(name, kind, data)
    return f"[{getattr(block, 'mime_type', None) or 'binary'} data, which a model cannot be shown]"
