"""Turns what a provider says went wrong into an error that knows whether to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from axon.core.errors import ContextOverflow, ProviderError, ProviderProblem, clip
from axon.core.json import as_text

# The ways in which providers say that a request is too long for the model.
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum context length|(prompt|input) is too long"
    r"|exceed.{0,40}context (length|window|size|limit)|context (length|window|size).{0,40}exceed"
    r"|maximum prompt length|input token count.{0,40}exceeds|reduce the length of the messages"
)
# OpenAI and Groq word it so when one request has more tokens than a whole minute allows.
_OVER_RATE_LIMIT = r"request too large for .{0,300}tokens per"
# Providers tell these apart only in words. They are read here, once, and all else goes by the field.
_PROBLEMS: dict[ProviderProblem, str] = {
    "quota_spent": (
        r"insufficient_quota|credit balance is too low|billing_hard_limit|insufficient (credits|balance)"
        r"|API usage limits"
    ),
    "stale_reasoning": (
        r"bound to a different conversation|invalid .?signature.? in .?thinking"  # Claude
        r"|corrupted thought signature|thought signature is not valid"  # Gemini
        r"|invalid_encrypted_content|encrypted content.{0,100}could not be (verified|decrypted)"  # OpenAI
    ),
    "needs_responses": r"v1/responses",
    "refused_content": r"content.(filter|policy|management|exists risk)|invalid_prompt|inspection_?failed|was flagged",
    # A hyphen or a slash beside the word makes it part of a model's name.
    "refused_file": r"(?<![a-z/-])(images?|pictures?|pdfs?|media_type|multimodal)(?![a-z-])",
}
# The fields that Axon adds to a request and can do without, and the words by which an error names each.
_OPTIONAL_FIELDS = {
    "response_format": r"response.format|json.schema|structured.output",
    "max_completion_tokens": r"(unknown|unrecognized|unsupported|unexpected|extra).{0,80}max_completion_tokens",
    "stream_options": r"stream_options|include_usage",
    "cache_control": r"cache_control",
    "reasoning.summary": r"reasoning\.summary|to generate reasoning summaries",
}
# The statuses that such refusals come with. Local servers say 500, and OpenRouter says 403 or 404 of content.
_CONTENT_STATUSES = (400, 403, 404, 415, 422, 500)
_FIELD_STATUSES = (400, 422, 500, 501)
# An error inside a stream has no HTTP status of its own.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


def failure(
    body: bytes | str, status: int | None = None, headers: Mapping[str, str] | None = None, url: str = ""
) -> ProviderError:
    """The error for a provider's error response, or for an error event in its stream, which has no `status`."""
    text = body.decode(errors="replace") if isinstance(body, bytes) else body
    text = text[:20_000]
    detail = _error_object(text)
    if status is None:
        status = _implied_status(detail)
    message = clip(" ".join(_explanation(detail, text).split()), 1000) or "(no message)"
    if status:
        message = f"HTTP {status}: {message}{_address_note(status, url, headers or {})}"
    if re.search(_OVER_RATE_LIMIT, text, re.IGNORECASE):
        return ContextOverflow(message, status, problem="over_rate_limit")
    if status not in (401, 403, 429) and re.search(_OVERFLOW, text, re.IGNORECASE):
        return ContextOverflow(message, status)
    if status == 413:
        return ContextOverflow(message, status, problem="too_many_bytes")
    problem = _find_problem(text, status)
    transient = _is_transient(status) and problem != "quota_spent"
    retry_after = _retry_after(text, headers or {})
    fields = _refused_fields(text, status)
    return ProviderError(message, status, transient=transient, retry_after=retry_after, problem=problem, fields=fields)


def incomplete_stream() -> ProviderError:
    """The error for a stream that ended with no finish signal."""
    return ProviderError("the stream ended before the reply did", transient=True)


def shown_url(url: str) -> str:
    """A URL for a message, without its password and its query, which may hold a key."""
    return clip(re.sub(r"//[^/]*@", "//", url.partition("?")[0]), 300)


def _address_note(status: int, url: str, headers: Mapping[str, str]) -> str:
    """Where a request went, if its status suggests a wrong address."""
    if url and 300 <= status < 400 and "location" in headers:
        return f" ({shown_url(url)} redirects to {shown_url(headers['location'])})"
    if url and status in (404, 405):
        return f" (from {shown_url(url)})"
    return ""


def _explanation(detail: dict[str, Any], text: str) -> str:
    """The error's message. A gateway's is followed by the one that it got from the model's own provider."""
    message = str(detail.get("message") or text)
    metadata = detail.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("raw"):
        return message
    raw = as_text(metadata["raw"])
    cause = _error_object(raw).get("message") or raw
    return f"{message} ({metadata.get('provider_name') or 'upstream'}: {cause})"


def _implied_status(detail: dict[str, Any]) -> int | None:
    code = str(detail.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return _STATUS_OF_TYPE.get(str(detail.get("type")))


def _is_transient(status: int | None) -> bool:
    return status is None or status in (408, 409, 429) or status >= 500


def _find_problem(text: str, status: int | None) -> ProviderProblem | None:
    if status == 403 and text.lstrip().startswith("<"):
        return "blocked"
    for problem, pattern in _PROBLEMS.items():
        if problem in ("refused_content", "refused_file") and status not in _CONTENT_STATUSES:
            continue
        if re.search(pattern, text, re.IGNORECASE):
            return problem
    return None


def _refused_fields(text: str, status: int | None) -> tuple[str, ...]:
    if status not in _FIELD_STATUSES:
        return ()
    return tuple(field for field, pattern in _OPTIONAL_FIELDS.items() if re.search(pattern, text, re.IGNORECASE))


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
