"""The strings that a caller sent, by which its own messages and threads are told from the project's."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.types import Scope

from axon.runtime.privacy import normalize, strings_in

Field = tuple[str, str]  # A name, which may be empty, and the text that was sent under it.

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_THREAD_KEY = re.compile(r"(?<![a-z])(thread|conversation|chat|session)[^a-z]?(id|uuid|name|key)?[^a-z]?$")
_ID_KEYS = ("id", "uuid", "name", "key")


class RequestText:
    """The strings in one HTTP request's body, path and query. Nothing is parsed until it is asked for."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._chunks: list[bytes] = []
        self._strings: set[str] | None = None
        self._thread_names: set[str] | None = None

    def add(self, chunk: bytes) -> None:
        """Takes the next part of the body, as the handler reads it."""
        if chunk:
            self._chunks.append(chunk)
            self._strings = None
            self._thread_names = None

    def wrote(self, text: str) -> bool:
        """Whether the text is one of the request's strings."""
        if self._strings is None:
            self._strings = {normalize(string) for string in strings_in(list(self._values()))}
        return normalize(text) in self._strings

    def named_thread(self, name: str) -> bool:
        """Whether the request gave the name as a thread's, and does not merely hold it somewhere."""
        if self._thread_names is None:
            self._thread_names = {normalize(given) for given in _thread_names_in(list(self._values()))}
        return normalize(name) in self._thread_names

    def _values(self) -> Iterator[dict[str, object]]:
        """Each parameter and field as a JSON object of one key. A field that holds JSON comes a second time, parsed."""
        request = Request(self._scope)
        for name, text in [*request.path_params.items(), *request.query_params.multi_items()]:
            yield {name: text}
        for name, text in _body_fields(b"".join(self._chunks), request.headers.get("content-type", "")):
            yield {name: text}
            yield {name: _parse_json(text)}


def _thread_names_in(data: object) -> Iterator[str]:
    """The strings that JSON data gives as threads at any depth, as in `{"chat": ...}` or `{"chat": {"id": ...}}`."""
    pending = [data]
    while pending:
        container = pending.pop()
        if isinstance(container, list):
            pending += container
        elif isinstance(container, dict):
            pending += container.values()
            for key, value in container.items():
                if isinstance(value, str | dict) and _is_thread_key(key):
                    yield from _names_of_thread(value)


def _is_thread_key(key: str) -> bool:
    """Whether the key is such as `thread`, `conversation_id` or `parentChatId`, and not such as `chat_message`."""
    return _THREAD_KEY.search(_WORD_START.sub("_", key).lower()) is not None


def _names_of_thread(thread: str | dict[str, object]) -> list[str]:
    if isinstance(thread, str):
        return [thread]
    return [value for key, value in thread.items() if key.lower() in _ID_KEYS and isinstance(value, str)]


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
