"""Turns what a provider says went wrong into an error that knows whether to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from axon.core.errors import ContextOverflow, ProviderError, ProviderProblem, clip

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
    text = (body.decode(errors="replace") if isinstance(body, bytes) else body)[:20_000]
    detail = _detail(text)
    if status is None:
        code = str(detail.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_TYPE.get(str(detail.get("type")))
    said = clip(" ".join(str(detail.get("message") or text).split()), 1000) or "(no message)"
    message = f"HTTP {status}: {said}" if status else said
    if status == 413 or (status not in (401, 403, 429) and re.search(_OVERFLOW, text, re.IGNORECASE)):
        return ContextOverflow(f"{message}\nThe thread is too long for it. Send less, or start a new thread.", status)
    transient = status is None or status in (408, 409, 429) or status >= 500
    delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', text)  # Google's way to say it.
    wait = float(delay[1]) if delay else _retry_after(headers or {})
    problem = next((name for name, words in _PROBLEMS.items() if re.search(words, text, re.IGNORECASE)), None)
    transient = transient and problem != "quota_spent"
    return ProviderError(message, status, transient=transient, retry_after=wait, problem=problem)


def cut_short() -> ProviderError:
    return ProviderError("the stream ended before the reply did", transient=True)


def _detail(text: str) -> dict[str, Any]:
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return {}
    if isinstance(data, list) and data:  # Gemini wraps its errors in a list.
        data = data[0]
    if isinstance(data, dict):
        data = data.get("error") or data
    return data if isinstance(data, dict) else {"message": data}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
