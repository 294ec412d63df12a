"""The strings that a caller sent, by which its own messages are told from the project's prompts."""

from collections.abc import Iterator
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.types import Scope

from axon.runtime.privacy import normalize, strings_in

Field = tuple[str, str]  # A name, which may be empty, and the text that was sent under it.


class RequestText:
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
        """Whether the text is one of the request's strings."""
        if self._strings is None:
            self._strings = {normalize(string) for string in strings_in(list(self._values()))}
        return normalize(text) in self._strings

    def _values(self) -> Iterator[dict[str, object]]:
        """Each parameter and field as a JSON object of one key. A field that holds JSON comes a second time, parsed."""
        request = Request(self._scope)
        for name, text in [*request.path_params.items(), *request.query_params.multi_items()]:
            yield {name: text}
        for name, text in _body_fields(b"".join(self._chunks), request.headers.get("content-type", "")):
            yield {name: text}
            yield {name: _parse_json(text)}


def _body_fields(body: bytes, content_type: str) -> Iterator[Field]:
    """The body as text, and its fields if it is a form. curl calls any body a form, so it may be both."""
    text = body.decode("utf-8-sig", errors="replace")
    yield "", text
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/x-www-form-urlencoded":
        yield from parse_qsl(text)
    elif media_type == "multipart/form-data":
        yield from _multipart_fields(body, content_type)


def _multipart_fields(body: bytes, content_type: str) -> Iterator[Field]:
    from email import message_from_bytes

    header = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
    try:
        parts = list(message_from_bytes(header + body).walk())
    except RecursionError:
        return
    for part in parts:
        content = part.get_payload(decode=True)
        if isinstance(content, bytes):
            name = part.get_param("name", "", header="content-disposition")
            yield str(name), content.decode("utf-8-sig", errors="replace")


def _parse_json(text: str) -> object:
    """The data, or None if the text is not JSON."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
