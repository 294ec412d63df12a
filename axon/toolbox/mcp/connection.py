"""One connection to an MCP server. One task opens it, holds it and closes it, as the SDK requires."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import cached_property
from typing import Any, TypeVar

import mcp
from mcp import types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError

from axon.core.errors import ToolError, clip
from axon.core.json import to_jsonable
from axon.core.secrets.masking import Secrets
from axon.core.settings import McpServer
from axon.toolbox.mcp.arguments import SchemaValidator
from axon.toolbox.mcp.http import HttpError
from axon.toolbox.mcp.result import read_result
from axon.toolbox.mcp.server import StaleConnection
from axon.toolbox.mcp.transport import Transport

T = TypeVar("T")
START_SECONDS = 60
MAX_TOOLS = 10_000
_LONGEST_PAUSE = 60  # Seconds between attempts to subscribe.

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Its failures reach the caller, without a traceback.


class ListedTool:
    """A tool as its server lists it."""

    def __init__(self, tool: types.Tool) -> None:
        self.name = tool.name
        self.description = tool.description or ""
        self.schema = tool.input_schema
        self.reads_only = bool(tool.annotations and tool.annotations.read_only_hint)

    @cached_property
    def validator(self) -> SchemaValidator:
        return SchemaValidator(self.schema)


class Connection:
    """A connection to a server. Constructing it starts to connect.

    Attributes:
        instructions: What the server tells a model about its tools.
        owner: The task that holds the connection, and ends when it has closed.
    """

    def __init__(self, settings: McpServer, place: str, cwd: str, secrets: Secrets) -> None:
        self._settings = settings
        self._title = f"The MCP server {settings.name!r} ({place})"
        self._transport = Transport(settings, self._title, cwd, secrets)
        self._client: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._close_reason = "it closed the connection"
        self._listed: dict[str, ListedTool] | None = None
        self._changes = 0  # How often the server's tools may have changed.
        self._in_flight = 0
        self._expired = False  # The server no longer knows the session.
        self.instructions = ""
        self.owner = asyncio.create_task(self._hold(), context=Context())

    @property
    def is_closed(self) -> bool:
        """Whether the next request needs a new connection."""
        return self._closing.is_set() or self._expired

    def stop(self) -> asyncio.Task[None]:
        """Starts to close the connection, and returns the task to wait for."""
        if not self._client.done() and not self.is_closed:
            self.owner.cancel()
        self._closing.set()
        return self.owner

    async def wait_until_open(self) -> None:
        if not self._client.done():
            either: list[asyncio.Future[Any]] = [self._client, self.owner]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            raise ToolError(f"{self._title} could not be reached: {self._explain_loss()}")

    async def listing(self) -> dict[str, ListedTool]:
        """The server's tools by name. They are kept until it says that they have changed."""
        if self._listed is not None:
            return self._listed
        changes = self._changes
        listed = {tool.name: ListedTool(tool) for tool in await self._read_pages()}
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
        while len(seen) < MAX_TOOLS:
            seen.add(cursor)
            page = await self._await_answer(self._client.result().list_tools(cursor=cursor, cache_mode="bypass"))
            found += page.tools
            cursor = page.next_cursor
            if len(found) > MAX_TOOLS:
                break
            if not cursor or cursor in seen:
                return found
        raise ToolError(f"{self._title} lists over {MAX_TOOLS:,} tools or pages.")

    async def call(
        self, name: str, arguments: dict[str, Any], report: Callable[[Any], object], *, for_model: bool
    ) -> Any:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report({"progress": progress, "total": total, "message": message})

        call = self._client.result().call_tool(name, to_jsonable(arguments), progress_callback=on_progress)
        result = await self._await_answer(call, has_effect=True)
        return read_result(result, self._settings.name, name, for_model=for_model)

    async def _await_answer(self, request: Awaitable[T], *, has_effect: bool = False) -> T:
        """Waits for a request's answer, and turns each kind of failure into a `ToolError`."""
        caveat = " The call's outcome is unknown." if has_effect else ""
        seconds = self._settings.timeout
        task = asyncio.ensure_future(request)
        self._in_flight += 1
        try:
            await asyncio.wait([task, self.owner], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                error = task.exception()
                if error is None:
                    return task.result()
                if isinstance(error, HttpError):
                    raise self._on_http_error(error, caveat)
                if not _is_loss(error):
                    raise ToolError(f"{self._title} failed: {clip(str(error), 1000)}")
            elif not self.owner.done():
                raise ToolError(f"{self._title} gave no answer in {seconds:g} s, which is its `timeout`.{caveat}")
            self.stop()
            message = f"{self._title} was lost: {self._explain_loss()}"
            raise ToolError(message + caveat) if has_effect else StaleConnection(message)
        finally:
            task.cancel()
            self._in_flight -= 1
            if self._expired and not self._in_flight:  # Each request has had its own answer first.
                self.stop()

    def _on_http_error(self, error: HttpError, caveat: str) -> ToolError:
        """Notes a session that has expired, and returns the error to raise."""
        message = f"{self._title} answered {error}."
        # Some servers answer 400 for a session that they do not know. Only a 404 promises that nothing ran.
        if error.in_session and error.status in (400, 404):
            self._expired = True
            if error.status == 404:
                return StaleConnection(message)
        return ToolError(message + caveat if error.status >= 500 else message)

    def _explain_loss(self) -> str:
        reason = f"{self._close_reason.rstrip('.')}."
        output = self._transport.stderr_tail.decode(errors="replace").strip()
        return f"{reason} Its last output:\n{output}\n" if output else reason

    async def _hold(self) -> None:
        """The owner's task: connects, and stays connected until `stop`."""
        seconds = min(START_SECONDS, self._settings.timeout)
        try:
            async with asyncio.timeout(seconds) as deadline, AsyncExitStack() as stack:
                client = mcp.Client(await self._transport.open(stack), message_handler=self._on_message)
                await stack.enter_async_context(client)
                deadline.reschedule(None)
                tools = client.server_capabilities.tools
                if tools and tools.list_changed:
                    group = await stack.enter_async_context(asyncio.TaskGroup())
                    subscription = group.create_task(self._subscribe(client))
                    stack.callback(subscription.cancel)
                self.instructions = (client.instructions or "").strip()
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, TimeoutError):
                self._close_reason = f"it gave no answer in {seconds:g} s"
            else:
                self._close_reason = clip(str(error) or repr(error), 500)
        finally:
            self._closing.set()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.forget_listing()

    async def _subscribe(self, client: mcp.Client) -> None:
        """Listens for changes to the tools. Older protocols have no subscriptions, and use `_on_message`."""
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


def _is_loss(error: BaseException) -> bool:
    """Whether the connection is gone, as opposed to the server having answered something wrong."""
    if isinstance(error, ConnectionClosedError):
        return True
    return not isinstance(error, mcp.MCPError | ValueError | RuntimeError)
