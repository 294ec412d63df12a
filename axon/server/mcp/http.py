"""`/mcp`: streamable HTTP with no sessions, so that any server of a project can answer any request."""

from contextlib import nullcontext
from functools import cache
from importlib import import_module
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from axon.core.to_thread import in_thread
from axon.runtime.open_project import current_project
from axon.server.http.route import Endpoint


class _Exchange(Response):
    def __init__(self, routed: bool, body: bytes) -> None:
        self._routed, self._unread = routed, [{"type": "http.request", "body": body}]
        self.status_code, self.raw_headers = 200, []  # For a middleware to read, and to add to.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        async def again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *self.raw_headers]
            await send(message)

        largest = current_project().settings.server.max_body_bytes
        manager = StreamableHTTPSessionManager(_server(self._routed), stateless=True, max_request_body_size=largest)
        async with manager.run():
            await manager.handle_request(scope, again, with_headers)


@cache
def _server(routed: bool) -> Any:
    from axon.server.mcp.handlers import Handlers

    return Handlers(lambda: nullcontext(current_project()), routed).server()


async def _answer(request: Request) -> Response:
    """Speak MCP."""
    if not _server.cache_info().currsize:  # The import takes long enough to stall other streams.
        await in_thread(import_module, "axon.server.mcp.handlers")
    return _Exchange(request.url.path.rstrip("/").endswith("/router"), await request.body())


ENDPOINTS = [Endpoint("POST", path, _answer, "operator") for path in ("/mcp", "/mcp/router")]
