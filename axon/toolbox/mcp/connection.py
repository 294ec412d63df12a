"""One connection to an MCP server. One task opens it, holds it and closes it, as the SDK requires."""

import asyncio
import logging
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import cached_property
from typing import Any, TypeVar

import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError

from axon.core.env import VARIABLE, expand
from axon.core.errors import ConfigError, ToolError, clip
from axon.core.json import to_jsonable
from axon.core.secrets.masking import Secrets, is_secret_name
from axon.core.settings import McpServer
from axon.toolbox.mcp.arguments import Validator
from axon.toolbox.mcp.http import HttpError, http_client
from axon.toolbox.mcp.result import LARGEST_RESULT, read_result
from axon.toolbox.mcp.server import StaleConnection

T = TypeVar("T")
START_SECONDS = 60
MOST_TOOLS = 10_000
# A transport stops reading here. The margin lets a result that is a little too large get the clearer error.
_LARGEST_EVENT = 2 * LARGEST_RESULT
_LONGEST_PAUSE = 60  # Seconds between attempts to subscribe.
# The SDK makes the shell a group's leader. However the server ends, what it has started ends with it.
_KEEPER = '"$@"; kill -s KILL -- -$$'

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Its failures reach the caller, without a traceback.


class Listed:
    """A tool as its server lists it."""

    def __init__(self, tool: types.Tool) -> None:
        self.name, self.description, self.schema = tool.name, tool.description or "", tool.input_schema
        self.reads_only = bool(tool.annotations and tool.annotations.read_only_hint)

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.schema)


class Link:
    """A connection to a server. Constructing it starts to connect."""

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
        self._changes = 0  # How often the server's tools may have changed.
        self._in_flight = 0
        self._expired = False
        self.instructions = ""  # What the server tells a model about its tools.
        self.owner = asyncio.create_task(self._hold(), context=Context())

    @property
    def is_closed(self) -> bool:
        """Whether the next request needs a new connection."""
        return self._closing.is_set() or self._expired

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
        """The server's tools by name. They are kept until it says that they have changed."""
        if self._listed is not None:
            return self._listed
        changes = self._changes
        listed = {tool.name: Listed(tool) for tool in await self._read_pages()}
        if changes == self._changes:
            self._listed = listed
        return listed

    def forget_listing(self) -> None:
        self._listed = None
        self._changes += 1

    async def _read_pages(self) -> list[types.Tool]:
        found: list[types.Tool] = []
        cursor: str | None = None
        seen: set[str | None] = set()
        while len(seen) < MOST_TOOLS:
            seen.add(cursor)
            page = await self._ask(self._client.result().list_tools(cursor=cursor, cache_mode="bypass"))
            found += page.tools
            cursor = page.next_cursor
            if len(found) > MOST_TOOLS:
                break
            if not cursor or cursor in seen:
                return found
        raise ToolError(f"{self._title} lists over {MOST_TOOLS:,} tools or pages.")

    async def call(
        self, name: str, arguments: dict[str, Any], report: Callable[[Any], object], *, for_model: bool
    ) -> Any:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report({"progress": progress, "total": total, "message": message})

        call = self._client.result().call_tool(name, to_jsonable(arguments), progress_callback=on_progress)
        result = await self._ask(call, has_effect=True)
        return read_result(result, self._settings.name, name, for_model=for_model)

    async def _ask(self, request: Awaitable[T], *, has_effect: bool = False) -> T:
        """Waits for a request's answer, and turns each kind of failure into a `ToolError`."""
        doubt = " The call's outcome is unknown." if has_effect else ""
        task, seconds = asyncio.ensure_future(request), self._settings.timeout
        self._in_flight += 1
        try:
            await asyncio.wait([task, self.owner], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if not task.done() and not self.owner.done():
                raise ToolError(f"{self._title} gave no answer in {seconds:g} s, which is its `timeout`.{doubt}")
            error = task.exception() if task.done() else None
            if task.done() and not error:
                return task.result()
            if isinstance(error, HttpError):
                raise self._refused(error, doubt)
            if error and not _is_loss(error):
                raise ToolError(f"{self._title} failed: {clip(str(error), 1000)}")
            self.stop()
            message = f"{self._title} was lost: {self._reason()}"
            raise ToolError(message + doubt) if has_effect else StaleConnection(message)
        finally:
            task.cancel()
            self._in_flight -= 1
            if self._expired and not self._in_flight:  # Each request has had its own answer first.
                self.stop()

    def _refused(self, error: HttpError, doubt: str) -> ToolError:
        message = f"{self._title} answered {error}."
        # Some servers answer 400 for a session that they do not know. Only a 404 promises that nothing ran.
        if error.in_session and error.status in (400, 404):
            self._expired = True
            if error.status == 404:
                return StaleConnection(message)
        return ToolError(message + doubt if error.status >= 500 else message)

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
                if (tools := client.server_capabilities.tools) and tools.list_changed:
                    group = await stack.enter_async_context(asyncio.TaskGroup())
                    stack.callback(group.create_task(self._subscribe(client)).cancel)
                self.instructions = (client.instructions or "").strip()
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            late = isinstance(error, TimeoutError)
            self._why = f"it gave no answer in {seconds:g} s" if late else clip(str(error) or repr(error), 500)
        finally:
            self._closing.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.forget_listing()

    async def _subscribe(self, client: mcp.Client) -> None:
        """Listens for changes to the tools. The older protocols have no subscriptions, and send those to `_hear`."""
        pause = 1
        with suppress(ListenNotSupportedError):
            while True:
                with suppress(mcp.MCPError, SubscriptionLost, HttpError):
                    async with client.listen(tools_list_changed=True) as changes:
                        self.forget_listing()  # A change from before this moment is not sent.
                        async for _ in changes:
                            self.forget_listing()
                self.forget_listing()
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if self._settings.transport == "sse":
            return sse_client(
                self._url, self._headers, httpx_client_factory=http_client, max_sse_event_size=_LARGEST_EVENT
            )
        if self._url:
            http = await stack.enter_async_context(http_client(self._headers))
            return streamable_http_client(self._url, http_client=http, max_sse_event_size=_LARGEST_EVENT)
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
    """Whether the connection is gone, as opposed to the server having answered something wrong."""
    if isinstance(error, ConnectionClosedError):
        return True
    return not isinstance(error, mcp.MCPError | ValueError | RuntimeError)
