"""The default chat route."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from axon.runtime.api import handle
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body, send_stream


class Chat(Struct, forbid_unknown_fields=True):
    message: str
    thread: str | None = None


async def chat(request: Request) -> Response:
    """Send a message to the default agent, and stream the turn."""
    body = await read_body(request, Chat)
    return send_stream(request, handle.stream(body.message, thread=body.thread, from_user=True))


ENDPOINT = Endpoint("POST", "/api/chat", chat, "principal", body=Chat, streams=True)
