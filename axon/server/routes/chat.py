"""The default chat route."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from axon.runtime.api import handle
from axon.runtime.start_turn import OnBusy
from axon.runtime.steering.acceptance import until_accepted
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body, send_stream


class Chat(Struct, forbid_unknown_fields=True):
    message: str
    thread: str | None = None
    on_busy: OnBusy = "queue"


async def chat(request: Request) -> Response:
    """Send a message to the default agent, and stream the turn."""
    body = await read_body(request, Chat)
    stream = handle.stream(body.message, thread=body.thread, on_busy=body.on_busy, from_user=True)
    response = send_stream(request, stream)
    await until_accepted(stream.run)
    return response


ENDPOINT = Endpoint("POST", "/api/chat", chat, "principal", body=Chat, streams=True)
