"""The request object that routes and middleware are given."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from axon.server.http.helpers import read_body
from axon.server.http.request_text import RequestText


class LimitedRequest(Request):
    """A Starlette request that limits its body's size, and keeps the text that has been read of it.

    Starlette's own limit is not used, since it answers in plain text.
    """

    def __init__(self, scope: Scope, receive: Receive, max_body_bytes: int) -> None:
        text = RequestText(scope)
        received = 0

        # This is no method, because a request that referred to itself would keep its body until a collection.
        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            chunk = message.get("body", b"")
            received += len(chunk)
            _check_size(received, max_body_bytes)
            text.add(chunk)
            return message

        super().__init__(scope, receive_within_limit)
        self.text = text
        self._max_body_bytes = max_body_bytes

    def check_declared_length(self) -> None:
        """Refuses a body that is announced as too large, before any of it is read."""
        _check_size(int(self.headers.get("content-length") or 0), self._max_body_bytes)

    async def json(self) -> Any:
        """The JSON body. Unlike in Starlette, a bad one is answered with 400."""
        return await read_body(self, object)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The body is over the limit of {limit:,} bytes (max_body_bytes). Send less.")
