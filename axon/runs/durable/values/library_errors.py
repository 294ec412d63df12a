"""What the exceptions of httpx and pydantic hold, as storable parts."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from axon.runs.durable.values.codec import Codec

_CREDENTIALS = ("authorization", "proxy-authorization", "cookie", "set-cookie", "x-api-key", "api-key")


def _headers(message: Any) -> list[tuple[str, str]]:
    """The headers without their credentials, which may be tokens that the log does not know to mask."""
    return [(name, "[secure]" if name in _CREDENTIALS else value) for name, value in message.headers.multi_items()]


def _body(message: Any) -> bytes | None:
    with suppress(RuntimeError):  # It is a stream that was not read.
        return bytes(message.content)
    return None


def _with_headers(message: Any, headers: list[tuple[str, str]]) -> Any:
    """The headers are set last, so that a body which is already decompressed is left as it is."""
    message.headers = type(message.headers)(headers, encoding="utf-8")
    return message


def _split_request(request: Any) -> list[Any]:
    return [request.method, str(request.url), _headers(request), _body(request)]


def _join_request(kind: Any, method: str, url: str, headers: Any, body: bytes | None) -> Any:
    return _with_headers(kind(method, url, content=iter(()) if body is None else body), headers)


def _split_response(response: Any) -> list[Any]:
    extensions = {name: value for name, value in response.extensions.items() if isinstance(value, bytes)}
    request = None
    with suppress(RuntimeError):  # It was made by hand, without one.
        request = response.request
    return [response.status_code, _headers(response), _body(response), request, extensions, response.history]


def _join_response(kind: Any, status: int, headers: Any, body: Any, request: Any, extensions: Any, history: Any) -> Any:
    content = iter(()) if body is None else body
    return _with_headers(
        kind(status, content=content, request=request, extensions=extensions, history=history), headers
    )


# These are only for the attributes of exceptions, since what comes back is not equal to the original.
HTTP_CODECS = {
    codec.tag: codec
    for module in ("httpx", "httpx2")
    for codec in (
        Codec(module, "Request", _split_request, _join_request),
        Codec(module, "Response", _split_response, _join_response),
    )
}


def new_validation_error(kind: Any, title: str, lines: list[dict[str, Any]]) -> Any:
    """A pydantic `ValidationError` whose `errors()` are these lines."""
    return kind.from_exception_data(title, [_line_details(line) for line in lines])


def _line_details(line: dict[str, Any]) -> dict[str, Any]:
    core = import_module("pydantic_core")
    with suppress(KeyError, TypeError):  # It is not one of pydantic's own types of error.
        if core.ValidationError.from_exception_data("", [line]).errors()[0]["msg"] == line["msg"]:
            return line
    return line | {"type": core.PydanticCustomError(line["type"], line["msg"], line.get("ctx"))}
