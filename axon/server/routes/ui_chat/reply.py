"""Turns a run's entries into the chunks of one assistant message."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from axon.core.entries import (
    Abort,
    AgentMessage,
    ApprovalRequested,
    Call,
    CallResult,
    Decision,
    Denied,
    End,
    Entry,
    Error,
    Joined,
    Paused,
    Reply,
    Retrying,
    Start,
    Text,
    UserMessage,
)
from axon.core.ids import is_within
from axon.server.http.caller import Caller
from axon.server.routes.ui_chat.stored import reply_id

Chunk = dict[str, Any]
Chunks = Iterator[Chunk]
ProseKind = Literal["text", "reasoning"]
Step = tuple[int, int]  # The number of a model's reply, and of a group of its calls.


@dataclass
class _Prose:
    """Text or reasoning that has been begun. `length` is how much of it has been sent."""

    kind: ProseKind
    length: int = 0
    is_open: bool = False


@dataclass
class _OpenCall:
    """A call that has been sent, and has no outcome yet."""

    name: str
    args: Any
    is_asked: bool = False


class AssistantMessage:
    """The reply to one user's message: what its turn does from that message to the next.

    All of its content has passed `Caller.view`. Of a hidden entry, it uses only where that stands among the others.

    Args:
        run_id: The turn that has read the message or, unless `is_read`, the run that is sending it.
    """

    def __init__(self, caller: Caller, message_id: str, run_id: str, *, is_read: bool) -> None:
        self.id = reply_id(message_id)
        self.is_over = False  # No later entry can belong to it.
        self._caller = caller
        self._run_id = run_id
        self._is_read = is_read
        self._end: End | None = None
        self._replies = 0  # How many the model has completed.
        self._step: Step | None = None
        self._prose: dict[str, _Prose] = {}  # Of the model's reply that is under way, by the id of its entry.
        self._partial = ""  # The text of a stopped reply. It is held back, because a resume would replace it.
        self._calls: dict[str, _OpenCall] = {}

    @property
    def status(self) -> str:
        """The status of its run, as far as the entries have told."""
        if self._end:
            return self._end.status
        return "succeeded" if self.is_over else "running"

    def start(self) -> Chunk:
        return {"type": "start", "messageId": self.id, "messageMetadata": {"status": "running"}}

    def add(self, entry: Entry) -> Chunks:
        if self.is_over or not is_within(entry.run_id, self._run_id):
            return
        if entry.run_id == self._run_id:
            yield from self._follow_run(entry)
        shown = self._caller.view(entry)
        if shown is None or self.is_over or not self._is_read:
            return
        if not isinstance(shown.payload, Text):
            yield from self._add_call_event(shown)
        elif shown.run_id == self._run_id:  # A sub-agent's words are for the agent.
            yield from self._add_prose(shown, shown.payload)

    def finish(self) -> Chunks:
        """The last chunks, once there are no more entries."""
        end = self._end
        yield from self._write("partial", "text", self._partial)
        yield from self._close_prose()
        if not isinstance(end, Paused) and self.status not in ("running", "interrupted"):
            for call_id in list(self._calls):
                yield self._outcome(call_id, "tool-output-error", errorText="The turn ended before the call did.")
        if self._step:
            yield {"type": "finish-step"}
        yield {"type": "message-metadata", "messageMetadata": {"status": self.status}}
        if isinstance(end, Error):
            yield {"type": "error", "errorText": end.error}
        elif isinstance(end, Abort) and end.interrupted:
            yield {"type": "error", "errorText": "The reply was interrupted."}
        elif isinstance(end, Abort):
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": _finish_reason(end)}

    # The run

    def _follow_run(self, entry: Entry) -> Chunks:
        payload = entry.payload
        if isinstance(payload, Joined):
            self._run_id = payload.turn_id
            self._is_read = True
        elif isinstance(payload, UserMessage) and not payload.repair:
            self.is_over = self._is_read
            self._is_read = self._is_read or not payload.sent_by or payload.sent_by == self._run_id
        elif isinstance(payload, Reply):
            yield from self._close_prose()
            self._prose.clear()
            self._partial = ""
            self._replies += 1
        elif isinstance(payload, Retrying | Start):
            self._end = None
            yield from self._drop_attempt()
        elif isinstance(payload, End):
            shown = self._caller.view(entry)
            self._end = shown.payload if shown and isinstance(shown.payload, End) else None
            self.is_over = payload.status == "succeeded"

    def _enter(self, step: Step) -> Chunks:
        if self._step and step <= self._step:
            return
        if self._step:
            yield {"type": "finish-step"}
        self._step = step
        yield {"type": "start-step"}

    def _drop_attempt(self) -> Chunks:
        """Takes back what was sent of a reply that starts again.

        Version 6 of the SDK has no way to take text back. This chunk puts it in its error state, which is better than
        the wrong text, and from which it can rejoin. So the chunk is sent only if there is text to take back.
        """
        if self._prose:
            self._prose.clear()
            yield {"type": "reset-step"}

    # Text and reasoning

    def _add_prose(self, entry: Entry, text: Text) -> Chunks:
        kind: ProseKind = "reasoning" if entry.type.startswith("axon:agent:thinking") else "text"
        begun = self._prose.get(entry.id)
        self._partial = ""
        if entry.type.endswith(":delta"):
            yield from self._write(entry.id, kind, text.content)
        elif isinstance(text, AgentMessage) and text.partial and not begun:
            self._partial = text.content
        else:
            yield from self._write(entry.id, kind, text.content[begun.length if begun else 0 :])

    def _write(self, id: str, kind: ProseKind, piece: str) -> Chunks:
        if not piece:
            return
        prose = self._prose.setdefault(id, _Prose(kind))
        if not prose.is_open:
            yield from self._close_prose()
            yield from self._enter((self._replies + 1, 0))
            prose.is_open = True
            yield {"type": f"{kind}-start", "id": id}
        prose.length += len(piece)
        yield {"type": f"{kind}-delta", "id": id, "delta": piece}

    def _close_prose(self) -> Chunks:
        for id, prose in self._prose.items():
            if prose.is_open:
                prose.is_open = False
                yield {"type": f"{prose.kind}-end", "id": id}

    # Calls

    def _add_call_event(self, entry: Entry) -> Chunks:
        payload = entry.payload
        if isinstance(payload, Call):
            if entry.run_id == self._run_id and payload.within is None:  # The model made it, and not a tool or code.
                yield from self._enter((self._replies, 0))
                yield self._input(payload.call_id, _OpenCall(payload.name, payload.args))
        elif isinstance(payload, ApprovalRequested):
            yield from self._ask(payload)
        elif isinstance(payload, Decision | Denied | CallResult) and payload.call_id in self._calls:
            yield from self._settle(payload)

    def _ask(self, request: ApprovalRequested) -> Chunks:
        if request.approval_id is None or not (self._caller.is_operator or request.decider == "principal"):
            return
        if request.call_id not in self._calls:
            yield from self._enter(self._step_for_approval())
        yield self._input(request.call_id, _OpenCall(request.name or request.tool, request.args, is_asked=True))
        yield {"type": "tool-approval-request", "approvalId": request.approval_id, "toolCallId": request.call_id}

    def _step_for_approval(self) -> Step:
        """A client sends its answers only once no other call of the last step is open, as that of a sub-agent is."""
        is_beside_open_call = any(not call.is_asked for call in self._calls.values())
        return self._replies, int(is_beside_open_call)

    def _settle(self, event: Decision | Denied | CallResult) -> Chunks:
        call_id = event.call_id
        call = self._calls[call_id]
        if isinstance(event, Decision):
            if call.is_asked:  # A client whose call stayed answered would send the answer again.
                yield self._input(call_id, call) if event.approved else self._outcome(call_id, "tool-output-denied")
        elif isinstance(event, Denied):
            yield self._outcome(call_id, "tool-output-error", errorText="The call was not allowed.")
        elif event.ok:
            yield self._outcome(call_id, "tool-output-available", output=event.data)
        elif not event.cut:  # A resume may yet make a call that was cut off.
            yield self._outcome(call_id, "tool-output-error", errorText=event.error or "The call failed.")

    def _input(self, call_id: str, call: _OpenCall) -> Chunk:
        """With `providerExecuted`, a client does not take the call for one of its own to make."""
        self._calls[call_id] = call
        fields = {"toolName": call.name, "input": call.args, "providerExecuted": True}
        return {"type": "tool-input-available", "toolCallId": call_id, **fields}

    def _outcome(self, call_id: str, type: str, **fields: object) -> Chunk:
        del self._calls[call_id]
        return {"type": type, "toolCallId": call_id, **fields}


def _finish_reason(end: End | None) -> str:
    if not isinstance(end, Paused):
        return "stop"
    return "tool-calls" if end.needs_approval else "other"
