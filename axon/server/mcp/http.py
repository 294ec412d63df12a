"""`/mcp`: streamable HTTP with no sessions, so that any server of a project can answer any request."""

from contextlib import nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from axon.core.to_thread import in_thread
from axon.runtime.open_project import current_project
from axon.server.http.endpoint import Endpoint


class _McpResponse(Response):
    """A response that hands the whole exchange to the MCP SDK, with the body that has been read already."""

    def __init__(self, body: bytes, *, routed: bool) -> None:
        self._routed = routed
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        # A middleware may read the status, and add headers.
        self.status_code = 200
        self.raw_headers = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
        from sse_starlette.sse import AppStatus

        async def receive_body_first() -> Message:
            return self._unread.pop() if self._unread else await receive()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *self.raw_headers]
            await send(message)

        limit = current_project().settings.server.max_body_bytes
        # Left to itself, the library ends every stream at SIGTERM. Ours end when their runs do.
        AppStatus.enable_automatic_graceful_drain = False
        manager = StreamableHTTPSessionManager(_server(self._routed), stateless=True, max_request_body_size=limit)
        async with manager.run():
            await manager.handle_request(scope, receive_body_first, send_with_headers)


@cache
def _server(routed: bool) -> Any:
    from axon.server.mcp.handlers import Handlers

    return Handlers(lambda: nullcontext(current_project()), routed).server()


async def _speak_mcp(request: Request, *, routed: bool) -> Response:
    is_first_use = _server.cache_info().currsize == 0
    if is_first_use:  # Importing the SDK takes long enough to stall other streams.
        await in_thread(import_module, "axon.server.mcp.handlers")
    return _McpResponse(await request.body(), routed=routed)


ENDPOINTS = [
    Endpoint("POST", "/mcp", partial(_speak_mcp, routed=False), "operator"),
    Endpoint("POST", "/mcp/router", partial(_speak_mcp, routed=True), "operator"),
]
