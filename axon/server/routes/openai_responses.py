"""A turn as a response of the Chat Completions API, whole or streamed.

An `envelope` holds the fields that every object of one completion repeats: its id, time and model.
"""

from typing import Any

from starlette.responses import Response

from axon.core import tracebacks
from axon.core.entries import End, Entry, Error, Usage
from axon.core.errors import ApprovalRequired, Blocked, Cancelled, ContextOverflow, IncompleteReply
from axon.core.json import to_json
from axon.runs.run import Run
from axon.runs.subscription import Subscription
from axon.runtime.open_project import current_project
from axon.server.http.caller import Caller
from axon.server.http.responses import BLOCKED_STATUS, ERROR_CODES, json_response, openai_error
from axon.server.http.sse import EntryStream

_FINISH_REASONS = {"end": "stop", "pause": "stop", "length": "length", "refused": "content_filter"}


def completion_response(run: Run, envelope: dict[str, Any]) -> Response:
    """The response for a turn that has ended."""
    stop = "end"
    if isinstance(run.error, IncompleteReply):
        stop = run.error.stop
    elif run.error:
        return _failure_response(run.id, run.error)
    message = {"role": "assistant", "content": current_project().secrets.redact(run.text)}
    choice = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[stop]}
    completion = envelope | {"object": "chat.completion", "choices": [choice], "usage": _usage(run.usage)}
    return json_response(completion, 200, {"X-Axon-Run": run.id})


def _failure_response(run_id: str, error: BaseException) -> Response:
    status = _status_for(error)
    if isinstance(error, Blocked):
        code: str = error.code
    else:
        code = "context_length_exceeded" if isinstance(error, ContextOverflow) else ERROR_CODES[status]
    message = current_project().secrets.redact(tracebacks.summary(error))
    # The turn's tools may have acted, so the client's own retry must not run it again.
    headers = {"X-Axon-Run": run_id, "X-Should-Retry": "false"}
    return json_response(openai_error(message, code), status, headers)


def _status_for(error: BaseException) -> int:
    if isinstance(error, ContextOverflow) or getattr(error, "status", None) == 400:
        return 400
    if isinstance(error, Blocked):
        return BLOCKED_STATUS
    if isinstance(error, ApprovalRequired | Cancelled):
        return 409
    return 500


def _usage(usage: Usage) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    if usage.reasoning_tokens:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return counts


class ChunkStream(EntryStream):
    """A turn's entries as `chat.completion.chunk` events.

    This protocol cannot take text back. After a retry, a message goes on only if it starts the same way.
    """

    def __init__(
        self, caller: Caller, subscription: Subscription, envelope: dict[str, Any], *, include_usage: bool
    ) -> None:
        super().__init__(caller, subscription)
        self._envelope = envelope | {"object": "chat.completion.chunk"}
        self._include_usage = include_usage
        self._sent: list[str] = []  # What the client has of the current message.
        self._separator = ""  # It goes before the next text, to set a new message apart.
        self._finish_reason = "stop"
        self._awaits_whole_message = False  # After a retry, deltas would repeat what was sent.
        self._has_failed = False

    def frame(self, entry: Entry) -> bytes:
        if self._has_failed or entry.run_id != self._source.run_id:
            return b""
        if entry.type == "axon:agent:message:delta":
            return b"" if self._awaits_whole_message else self._text_chunk(entry.payload.content)
        if entry.type == "pathway:start":
            return self._chunk({"role": "assistant", "content": ""})
        if entry.type == "axon:agent:message":
            return self._rest_of_message(entry.payload.content)
        if entry.type == "engine:retry":
            self._awaits_whole_message = bool(self._sent)
        elif entry.type == "engine:reply":
            self._end_reply(entry.payload.stop)
        elif isinstance(entry.payload, End):
            return self._last_chunks(entry.payload)
        return b""

    def _rest_of_message(self, message: str) -> bytes:
        sent = current_project().secrets.redact("".join(self._sent))
        if not message.startswith(sent):
            return self._fail("The model's stream broke in mid-reply, and its second try said something else.")
        rest = message.removeprefix(sent)
        return self._text_chunk(rest) if rest else b""

    def _end_reply(self, stop: str) -> None:
        if self._sent:
            self._separator = "\n\n"
        self._sent = []
        self._awaits_whole_message = False
        self._finish_reason = _FINISH_REASONS[stop]

    def _last_chunks(self, end: End) -> bytes:
        if isinstance(end, Error) and end.error_code == "blocked":
            return self._fail(end.error, end.error_code)
        is_incomplete = isinstance(end, Error) and end.error_code == "incomplete_reply"
        if end.status != "succeeded" and not is_incomplete:
            return self._fail(getattr(end, "error", None) or getattr(end, "reason", end.status))
        chunks = self._chunk({}, self._finish_reason)
        if self._include_usage:
            chunks += _event(self._envelope | {"choices": [], "usage": _usage(end.usage)})
        return chunks + b"data: [DONE]\n\n"

    def _text_chunk(self, text: str) -> bytes:
        self._sent.append(text)
        content = self._separator + text
        self._separator = ""
        return self._chunk({"content": content})

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return _event(self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    def _fail(self, message: str, code: str = "internal_error") -> bytes:
        self._has_failed = True
        return _event(openai_error(message, code))


def _event(value: object) -> bytes:
    return b"data: %b\n\n" % to_json(value)
