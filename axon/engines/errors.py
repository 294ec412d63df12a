"""Turns what a provider says went wrong into an error that knows whether to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from axon.core.errors import ContextOverflow, ProviderError, ProviderProblem, clip

# The ways in which providers say that a request is too long for the model.
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum context length|(prompt|input) is too long"
    r"|exceed.{0,40}context (length|window|size|limit)|context (length|window|size).{0,40}exceed"
    r"|maximum prompt length|input token count.{0,40}exceeds|reduce the length of the messages"
)
# Providers tell these apart only in words. They are read here, once, and all else goes by the field.
_PROBLEMS: dict[ProviderProblem, str] = {
    "quota_spent": (
        r"insufficient_quota|credit balance is too low|billing_hard_limit|insufficient (credits|balance)"
        r"|API usage limits"
    ),
    "stale_reasoning": r"bound to a different conversation",  # Claude's, once anything before it has changed.
    "needs_responses": r"v1/responses",
}
# An error inside a stream has no HTTP status of its own.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


def failure(body: bytes | str, status: int | None = None, headers: Mapping[str, str] | None = None) -> ProviderError:
    """The error for a provider's error response, or for an error event in its stream, which has no `status`."""
    text = body.decode(errors="replace") if isinstance(body, bytes) else body
    text = text[:20_000]
    detail = _error_object(text)
    if status is None:
        status = _implied_status(detail)
    message = clip(" ".join(str(detail.get("message") or text).split()), 1000) or "(no message)"
    if status:
        message = f"HTTP {status}: {message}"
    if _is_overflow(text, status):
        return ContextOverflow(f"{message}\nThe thread is too long for it. Send less, or start a new thread.", status)
    problem = _find_problem(text)
    transient = _is_transient(status) and problem != "quota_spent"
    retry_after = _retry_after(text, headers or {})
    return ProviderError(message, status, transient=transient, retry_after=retry_after, problem=problem)


def incomplete_stream() -> ProviderError:
    """The error for a stream that ended with no finish signal."""
    return ProviderError("the stream ended before the reply did", transient=True)


def _implied_status(detail: dict[str, Any]) -> int | None:
    code = str(detail.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return _STATUS_OF_TYPE.get(str(detail.get("type")))


def _is_overflow(text: str, status: int | None) -> bool:
    if status in (401, 403, 429):
        return False
    return status == 413 or re.search(_OVERFLOW, text, re.IGNORECASE) is not None


def _is_transient(status: int | None) -> bool:
    return status is None or status in (408, 409, 429) or status >= 500


def _find_problem(text: str) -> ProviderProblem | None:
    for problem, pattern in _PROBLEMS.items():
        if re.search(pattern, text, re.IGNORECASE):
            return problem
    return None


def _error_object(text: str) -> dict[str, Any]:
    """The JSON object that describes the error, out of whatever wraps it."""
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return {}
    if isinstance(data, list) and data:  # Gemini wraps its errors in a list.
        data = data[0]
    if isinstance(data, dict):
        data = data.get("error") or data
    return data if isinstance(data, dict) else {"message": data}


def _retry_after(text: str, headers: Mapping[str, str]) -> float | None:
    """The seconds that the provider asks to be left alone, if it says."""
    if delay := re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', text):  # Google puts it in the body.
        return float(delay[1])
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
