"""A turn as a response of the Chat Completions API, whole or streamed."""

import asyncio
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from axon.core import tracebacks
from axon.core.entries import CLIENT, Abort, AgentMessage, Complete, End, Entry, Error, Paused, Reply, Usage
from axon.core.errors import ApprovalRequired, Blocked, Cancelled, ContextOverflow, IncompleteReply
from axon.core.json import to_json
from axon.runs.run import Run
from axon.runs.subscription import Subscription
from axon.runtime.open_project import current_project
from axon.server.http.caller import Caller
from axon.server.http.responses import BLOCKED_STATUS, ERROR_CODES, json_response, openai_error
from axon.server.http.sse import EntryStream, wait_for_disconnect

_FINISH_REASONS = {"end": "stop", "pause": "stop", "length": "length", "refused": "content_filter"}


class Completion:
    """One turn, folded from the entries that its caller may see.

    `envelope` holds the fields that every object of the completion repeats: its id, time and model.
    """

    def __init__(self, caller: Caller, run: Run, envelope: dict[str, Any]) -> None:
        self.caller = caller
        self.run = run
        self.envelope = envelope
        self.is_json = run.spec.message is not None and run.spec.message.schema is not None
        self.end: End | None = None
        self._unclosed: Entry | None = None  # A message. Only the reply that closes it says whose it is.
        self._paused_text = ""
        self._last_message = ""

    def add(self, entry: Entry) -> Entry | None:
        """Takes the turn's next entry, and returns the entry that the caller is now to be shown, if any."""
        if entry.run_id != self.run.id:
            return None
        if isinstance(entry.payload, Reply):
            return self._close_message(entry.payload)
        shown = self.caller.view(entry)
        if shown and isinstance(shown.payload, AgentMessage) and not shown.payload.partial:
            self._unclosed = shown
            return None
        if shown and isinstance(shown.payload, End):
            self.end = shown.payload
        return shown

    def _close_message(self, reply: Reply) -> Entry | None:
        message = self._unclosed
        self._unclosed = None
        if message is None or reply.model == CLIENT:  # The client is not sent its own history back.
            return None
        assert isinstance(message.payload, AgentMessage)
        self._last_message = self._paused_text + message.payload.content
        self._paused_text = self._last_message if reply.stop == "pause" else ""
        return message

    def cancel(self) -> None:
        """Stops the turn, if it is still going on. Its client cannot come back for the rest."""
        self.run.stop(Cancelled.requested(self.caller.principal))

    @property
    def has_answer(self) -> bool:
        """Whether the turn has ended with an answer, if only one that the token cap or a filter cut short."""
        return isinstance(self.end, Complete) or isinstance(self.run.error, IncompleteReply)

    @property
    def answer(self) -> str:
        if not isinstance(self.end, Complete):
            return self._last_message
        return to_json(self.end.output).decode() if self.is_json else str(self.end.output)

    @property
    def finish_reason(self) -> str:
        error = self.run.error
        return _FINISH_REASONS[error.stop] if isinstance(error, IncompleteReply) else "stop"

    @property
    def failure(self) -> tuple[int, dict[str, object]]:
        """The status and the body for a turn that has ended with no answer."""
        error = self.run.error
        assert error
        status = _status_for(error, is_operator=self.caller.is_operator)
        if isinstance(error, Blocked):
            code: str = error.code
        else:
            code = "context_length_exceeded" if isinstance(error, ContextOverflow) else ERROR_CODES[status]
        return status, openai_error(self._explain(error), code)

    def _explain(self, error: BaseException) -> str:
        if self.caller.is_operator:
            return current_project().secrets.redact(tracebacks.summary(error))
        if isinstance(self.end, Paused | Abort):
            return self.end.reason
        return self.end.error if isinstance(self.end, Error) else "The run failed."


def _status_for(error: BaseException, *, is_operator: bool) -> int:
    if isinstance(error, ContextOverflow) or (is_operator and getattr(error, "status", None) == 400):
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


async def whole_response(completion: Completion, receive: Receive) -> Response:
    """Waits for the turn's end, and answers with one `chat.completion`. If the client hangs up, it is cancelled."""
    run = completion.run

    def follow(entry: Entry, position: int, size: int) -> None:
        if position:  # A delta has none.
            completion.add(entry)

    async def cancel_on_disconnect() -> None:
        await wait_for_disconnect(receive)
        completion.cancel()

    run.listeners.append(follow)
    watcher = asyncio.create_task(cancel_on_disconnect())
    try:
        await run.wait()
    finally:
        watcher.cancel()
        completion.cancel()  # Some servers cancel the request's task when its client leaves.

    if not completion.has_answer:
        status, body = completion.failure
        # The turn's tools may have acted, so the client's own retry must not run it again.
        return json_response(body, status, {"X-Axon-Run": run.id, "X-Should-Retry": "false"})
    message = {"role": "assistant", "content": completion.answer}
    choice = {"index": 0, "message": message, "finish_reason": completion.finish_reason}
    whole = completion.envelope | {"object": "chat.completion", "choices": [choice], "usage": _usage(run.usage)}
    return json_response(whole, 200, {"X-Axon-Run": run.id})


class ChunkStream(EntryStream):
    """A turn's entries as `chat.completion.chunk` events. If the client hangs up, the turn is cancelled.

    This protocol cannot take text back. After a retry, a message goes on only if it starts the same way, and JSON is
    sent only once it has been checked.
    """

    def __init__(self, completion: Completion, *, include_usage: bool) -> None:
        super().__init__(completion.caller, Subscription(completion.run, deltas=not completion.is_json))
        self._completion = completion
        self._envelope = completion.envelope | {"object": "chat.completion.chunk"}
        self._include_usage = include_usage
        self._sent: list[str] = []  # What the client has of the current message.
        self._has_sent_text = False
        self._awaits_whole_message = False  # After a retry, deltas would repeat what was sent.
        self._has_failed = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._completion.cancel()

    def frame(self, entry: Entry) -> bytes:
        if self._has_failed:
            return b""
        shown = self._completion.add(entry)
        chunks = self._chunks_for(shown) if shown else b""
        if entry.type == "engine:reply" and entry.run_id == self._source.run_id:
            self._sent = []
            self._awaits_whole_message = False
        return chunks

    def _chunks_for(self, shown: Entry) -> bytes:
        if shown.type == "axon:agent:message:delta":
            return b"" if self._awaits_whole_message else self._text_chunk(shown.payload.content)
        if shown.type == "pathway:start":
            return self._chunk({"role": "assistant", "content": ""})
        if shown.type == "axon:agent:message" and not self._completion.is_json:
            return self._rest_of_message(shown.payload)
        if shown.type == "engine:retry":
            self._awaits_whole_message = bool(self._sent)
        elif shown.type == "stream:closed":
            return self._fail(openai_error(shown.payload.reason, ERROR_CODES[503]))
        elif isinstance(shown.payload, End):
            return self._last_chunks(shown.payload)
        return b""

    def _rest_of_message(self, message: AgentMessage) -> bytes:
        sent = current_project().secrets.redact("".join(self._sent))
        if message.content.startswith(sent):
            return self._text_chunk(message.content.removeprefix(sent))
        if message.partial:  # The turn's own error follows.
            return b""
        reason = "The model's stream broke in mid-reply, and its second try said something else."
        return self._fail(openai_error(reason, ERROR_CODES[500]))

    def _last_chunks(self, end: End) -> bytes:
        completion = self._completion
        if not completion.has_answer:
            _, body = completion.failure
            return self._fail(body)
        chunks = b"" if self._has_sent_text else self._text_chunk(completion.answer)
        chunks += self._chunk({}, completion.finish_reason)
        if self._include_usage:
            chunks += _event(self._envelope | {"choices": [], "usage": _usage(end.usage)})
        return chunks + b"data: [DONE]\n\n"

    def _text_chunk(self, text: str) -> bytes:
        if not text:
            return b""
        separator = "\n\n" if self._has_sent_text and not self._sent else ""  # It sets a new message apart.
        self._has_sent_text = True
        self._sent.append(text)
        return self._chunk({"content": separator + text})

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return _event(self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    def _fail(self, body: dict[str, object]) -> bytes:
        self._has_failed = True
        self._completion.cancel()
        return _event(body)


def _event(value: object) -> bytes:
    return b"data: %b\n\n" % to_json(value)
