"""JSON responses, and what each kind of error tells the caller."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from axon.core import tracebacks
from axon.core.errors import (
    AxonError,
    Blocked,
    Busy,
    Cancelled,
    Conflict,
    Forbidden,
    InputError,
    NotFound,
    Parked,
    PolicyDenied,
    StoreError,
    TooLarge,
)
from axon.runtime.error_log import log_error
from axon.runtime.open_project import current_project
from axon.server.http.caller import caller_of

ERROR_CODES = {
    400: "validation_error",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    429: "rate_limited",
    500: "internal_error",
    503: "unavailable",
}
BLOCKED_STATUS = 422
LOG_FAILURE = "The log cannot be used just now. The server's standard error has the details."
_CLIENT_ERRORS: dict[type[AxonError], int] = {
    TooLarge: 413,
    InputError: 400,
    Forbidden: 403,
    PolicyDenied: 403,
    NotFound: 404,
    Conflict: 409,
    Cancelled: 409,
    Busy: 429,
}


# The body of an error response. Here and in the other bodies, a docstring would go into the OpenAPI document.
class Failure(Struct):
    error: str
    error_code: str


class _Explanation(NamedTuple):
    """What the caller is told of an error."""

    status: int
    message: str
    headers: Mapping[str, str] | None = None


def json_response(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """The data as JSON, with the project's secrets redacted."""
    return Response(current_project().secrets.to_json(data), status, headers, "application/json")


def waiting_response(request: Request, parked: Parked) -> Response:
    """The answer of a route whose run has parked to wait. It is no error, or a webhook's sender would try again."""
    caller = caller_of(request)
    body: dict[str, object] = {"status": "waiting"}
    headers = {}
    if caller.sees_run(parked.run_id):
        body["run_id"] = parked.run_id
        headers["X-Axon-Run"] = parked.run_id
    if caller.is_operator:
        body["waits"] = parked.waits
    return json_response(body, 202, headers)


def error_response(request: Request, error: BaseException) -> Response:
    """Explains only what the caller can mend. The rest goes to the server's standard error."""
    status, message, headers = _explain(request, error)
    if status in (204, 304):
        return Response(status_code=status, headers=headers)
    general_status = 500 if status >= 500 else 400
    code = error.code if isinstance(error, Blocked) else ERROR_CODES.get(status, ERROR_CODES[general_status])
    if request.scope["path"].startswith("/v1/"):
        return json_response(openai_error(message, code), status, headers)
    return json_response(Failure(message, code), status, headers)


def openai_error(message: str, code: str) -> dict[str, object]:
    """The body of an error, in the shape that OpenAI's clients read."""
    return {"error": {"message": message, "type": code, "code": code, "param": None}, "error_code": code}


def _explain(request: Request, error: BaseException) -> _Explanation:
    if isinstance(error, HTTPException):
        return _Explanation(error.status_code, str(error.detail), error.headers)
    if isinstance(error, ClientDisconnect):
        return _Explanation(400, "The request's body never came.")
    if isinstance(error, Blocked):
        return _Explanation(BLOCKED_STATUS, str(error))
    if isinstance(error, Parked):
        if caller_of(request).is_operator:
            return _Explanation(409, str(error))
        if not error.approvals:
            return _Explanation(409, "The run is waiting.")
        return _Explanation(409, f"The run waits for approval: {', '.join(error.approvals)}.")
    for kind, status in _CLIENT_ERRORS.items():
        if isinstance(error, kind) and not _is_authors_mistake(error):
            return _explain_client_error(request, error, status)
    return _explain_server_error(request, error)


def _is_authors_mistake(error: BaseException) -> bool:
    """Whether it was raised inside a script or a tool, where the caller can do nothing about it."""
    return (tracebacks.place(error) or "").startswith("src/")


def _explain_client_error(request: Request, error: AxonError, status: int) -> _Explanation:
    if status == 404 and request.scope["path"].startswith("/api"):  # It may be the route's own typo.
        log_error(f"{request.method} {request.url.path}", error)
    message = str(error) if caller_of(request).is_operator else _message_for_principal(error)
    headers = {"Retry-After": "1"} if status == 429 else None
    return _Explanation(status, message, headers)


def _message_for_principal(error: AxonError) -> str:
    """An error's message, without the names of the project's files, rules and events."""
    if isinstance(error, NotFound):
        return "Not found."
    if isinstance(error, PolicyDenied):
        return "The project's policy does not allow this."
    return error.public or str(error)


def _explain_server_error(request: Request, error: BaseException) -> _Explanation:
    log_error(f"{request.method} {request.url.path}", error)
    if not isinstance(error, StoreError):
        return _Explanation(500, "Internal error. The server's log has the details.")
    runs = caller_of(request).runs
    headers = {"X-Axon-Run": runs[-1].id} if runs else None
    return _Explanation(503, LOG_FAILURE, headers)
