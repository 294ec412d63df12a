"""The strings that a caller sent, by which its own messages are told from the project's prompts."""

from collections.abc import Iterator
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.types import Scope

from axon.runtime.privacy import normalize, strings_in


class Words:
    """The strings in one HTTP request's body, path and query. Nothing is parsed until it is asked for."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._chunks: list[bytes] = []
        self._strings: set[str] | None = None

    def add(self, chunk: bytes) -> None:
        """Takes the next part of the body, as the handler reads it."""
        if chunk:
            self._chunks.append(chunk)
            self._strings = None

    def wrote(self, text: str) -> bool:
        if self._strings is None:
            self._strings = set(map(normalize, self._read()))
        return normalize(text) in self._strings

    def _read(self) -> Iterator[str]:
        request = Request(self._scope)
        yield from request.path_params.values()
        yield from (value for _, value in request.query_params.multi_items())
        for field in _fields(b"".join(self._chunks), request.headers.get("content-type", "")):
            yield field
            yield from _json_strings(field)


def _fields(body: bytes, content_type: str) -> Iterator[str]:
    """The body as text, and its fields if it is a form. curl calls any body a form, so it may be both."""
    text = body.decode("utf-8-sig", errors="replace")
    yield text
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/x-www-form-urlencoded":
        yield from (value for _, value in parse_qsl(text))
    elif media_type == "multipart/form-data":
        yield from _parts(body, content_type)


def _parts(body: bytes, content_type: str) -> Iterator[str]:
    from email import message_from_bytes

    try:
        parts = list(message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode("latin-1") + body).walk())
    except RecursionError:
        return
    for part in parts:
        if isinstance(content := part.get_payload(decode=True), bytes):
            yield content.decode("utf-8-sig", errors="replace")


def _json_strings(text: str) -> Iterator[str]:
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return
    yield from strings_in(data)
