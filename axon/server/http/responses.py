"""JSON answers, and what each kind of failure tells the caller."""

from collections.abc import Mapping

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from axon.core import tracebacks
from axon.core.errors import Busy, Cancelled, Conflict, InputError, NotFound, Parked, PolicyDenied, StoreError
from axon.runtime.error_log import log_error
from axon.runtime.open_project import current_project
from axon.server.http.caller import caller_of

CODES = {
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
LOG_FAILURE = "The log cannot be used just now. The server's standard error has the details."
_STATUSES = {InputError: 400, PolicyDenied: 403, NotFound: 404, Conflict: 409, Cancelled: 409, Busy: 429}


class Failure(Struct):
    error: str
    error_code: str


def json(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(current_project().secrets.to_json(data), status, headers, "application/json")


def respond(value: object) -> Response:
    return value if isinstance(value, Response) else json(value)


def failure(request: Request, error: BaseException, operator: bool) -> Response:
    """Only what the caller can mend is explained. The rest goes to the server's standard error."""
    status, message = 500, "Internal error. The server's log has the details."
    headers: Mapping[str, str] = {}
    known = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), None)
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers or {}
    elif isinstance(error, ClientDisconnect):
        status, message = 400, "The request's body never came."
    elif isinstance(error, Parked):
        status, message = 409, str(error) if operator else f"The run waits for approval: {', '.join(error.approvals)}."
    elif known and not (tracebacks.place(error) or "").startswith("src/"):  # From inside a script, it is the author's.
        status, message = known, str(error)
        headers = {"Retry-After": "1"} if known == 429 else {}
        if known == 404 and request.scope["path"].startswith("/api"):  # It may be the route's own typo.
            log_error(f"{request.method} {request.url.path}", error)
        if not operator and isinstance(error, NotFound | PolicyDenied):  # They name the project's files and rules.
            message = "Not found." if known == 404 else "The project's policy does not allow this."
    else:
        log_error(f"{request.method} {request.url.path}", error)
        if isinstance(error, StoreError):
            status, message = 503, LOG_FAILURE
            headers = {"X-Axon-Run": runs[-1].id} if (runs := caller_of(request).runs) else {}
    if status in (204, 304):
        return Response(status_code=status, headers=headers)
    code = CODES.get(status, CODES[500 if status >= 500 else 400])
    message = str(message)
    if request.scope["path"].startswith("/v1/"):
        return json(openai_error(message, code), status, headers)
    return json(Failure(message, code), status, headers)


def openai_error(message: str, code: str) -> dict[str, object]:
    return {"error": {"message": message, "type": code, "code": code, "param": None}, "error_code": code}
