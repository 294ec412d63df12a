"""The HTTP client for a remote MCP server. It keeps an error's status, which the SDK would drop."""

import httpx2
from mcp.client.streamable_http import create_mcp_http_client  # type: ignore[attr-defined]
from mcp.shared._per_request_error import PerRequestError

from axon.core.errors import clip


class HttpError(PerRequestError):
    """An error status. The SDK raises an exception of this base class from the one request that met it."""

    def __init__(self, status: int, message: str, *, in_session: bool) -> None:
        super().__init__(message)
        self.status = status
        self.in_session = in_session


def http_client(
    headers: dict[str, str] | None = None, timeout: httpx2.Timeout | None = None, auth: httpx2.Auth | None = None
) -> httpx2.AsyncClient:
    """A client with no read timeout, since each request has the server's own `timeout`."""
    client = create_mcp_http_client(headers, timeout, auth)
    client.timeout.read = None
    client.event_hooks["response"].append(_raise_for_status)
    return client


async def _raise_for_status(response: httpx2.Response) -> None:
    request = response.request
    status = response.status_code
    # The older transport has its session in the address that it posts to.
    is_older_transport = "text/event-stream" not in request.headers.get("accept", "")
    in_session = request.method == "POST" and ("mcp-session-id" in request.headers or is_older_transport)
    if not _is_ours_to_report(response, in_session):
        return
    message = f"HTTP {status} {response.reason_phrase}"
    body = await anext(response.aiter_text(), "")
    if body.strip():
        message += f": {clip(body.strip(), 300)}"
    if status in (401, 403):
        message += ". Check the token in its `headers`. Axon does not sign in with OAuth"
    raise HttpError(status, message, in_session=in_session)


def _is_ours_to_report(response: httpx2.Response, in_session: bool) -> bool:
    """Whether to raise for a response. The SDK must see some errors, to learn a server's protocol and streams."""
    request = response.request
    if response.status_code == 401:
        return request.method != "DELETE"
    if not response.is_error or request.method != "POST" or request.headers.get("mcp-method") == "server/discover":
        return False
    return in_session or response.status_code not in (400, 404)
