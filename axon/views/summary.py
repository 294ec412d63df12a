"""The summary of a run that `--json` prints. It is a view of the run's entries."""

import re
from collections import defaultdict
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from axon.core import entries
from axon.core.entries import Artifact, Entry, Progress, Usage, WaitSummary
from axon.core.json import as_text
from axon.runs.call_state import CallEvent, CallState

MAX_OUTPUT_BYTES = 1024  # Of one call.
_REFUSAL = r"\bI(?: cannot| can't|(?:'m| am) (?:unable|not able) to| must decline| (?:don't|do not) have the ability)"


class CallDetail(Struct):
    """One tool call, with the start of its output."""

    name: str
    input: Any
    output: str = ""
    is_error: bool = False


class Summary(Struct):
    """How a run went. `content` repeats `output`, and an unset field is left out of the JSON."""

    status: str = "running"
    output: Any = None
    content: Any = None
    stdout: str = ""
    error: str | None = None
    run_id: str | None = None
    thread_id: str | None = None
    approvals: list[str] = []
    waits: list[WaitSummary] | UnsetType = UNSET  # The first of all that a parked run waits for.
    progress: Progress | UnsetType = UNSET  # Of its latest batch.
    stopping: bool | UnsetType = UNSET  # Over HTTP: it has been cancelled, and still runs.
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = 0.0
    duration_ms: int = 0
    tool_calls: int = 0
    tool_call_details: list[CallDetail] = []
    refused: bool = False
    retry_attempts: int = 0
    artifacts: list[Artifact] | UnsetType = UNSET
    budget_max_tokens: int | UnsetType = UNSET
    budget_used_tokens: int | UnsetType = UNSET
    budget_exceeded: bool | UnsetType = UNSET


class Report:
    """Folds a tree's entries into the `Summary` of the first run that starts in them."""

    def __init__(self) -> None:
        self._summary = Summary()
        self._usage = Usage()
        self._printed: list[str] = []
        self._calls: dict[str, CallDetail] = {}
        self._open_calls: dict[str, CallState] = defaultdict(CallState)
        self._last_message = ""
        self._is_turn = False

    def add(self, entry: Entry) -> None:
        payload = entry.payload
        if isinstance(payload, entries.Start) and self._summary.run_id in (None, entry.run_id):
            self._start(entry, payload)
        elif isinstance(payload, entries.End) and entry.run_id == self._summary.run_id:
            self._end(payload)
        elif isinstance(payload, entries.Printed):
            self._printed.append(payload.data)
        elif isinstance(payload, Progress):
            self._summary.progress = replace(payload, failures=())
        elif isinstance(payload, entries.Call):
            self._calls[payload.call_id] = CallDetail(payload.name, payload.args)
        elif isinstance(payload, CallEvent):
            self._follow_call(payload)
        else:
            self._follow_turn(entry)

    def summary(self) -> Summary:
        """The summary of the entries so far."""
        summary = self._summary
        summary.content = summary.output
        summary.stdout = "".join(self._printed)
        summary.input_tokens = self._usage.input_tokens
        summary.output_tokens = self._usage.output_tokens
        summary.reasoning_tokens = self._usage.reasoning_tokens
        summary.cost_usd = self._usage.cost_usd
        if summary.budget_max_tokens is not UNSET:
            summary.budget_used_tokens = self._usage.tokens
        summary.tool_calls = len(self._calls)
        summary.tool_call_details = list(self._calls.values())
        if _reads_as_refusal(self._last_message):
            summary.refused = True
        return summary

    def _start(self, entry: Entry, start: entries.Start) -> None:
        summary = self._summary
        summary.run_id = entry.run_id
        summary.thread_id = entry.thread_id
        summary.status = "queued" if isinstance(start, entries.Queued) else "running"
        summary.error = None
        summary.approvals = []
        summary.waits = UNSET
        if start.kind == "script":  # One that has succeeded can be resumed too.
            summary.output = None
        if start.budget:
            summary.budget_max_tokens = start.budget.max_tokens
            summary.budget_exceeded = False
        self._is_turn = start.kind == "turn"

    def _end(self, end: entries.End) -> None:
        summary = self._summary
        summary.status = end.status
        summary.duration_ms = end.duration_ms
        summary.error = None
        summary.approvals = list(end.approvals) if isinstance(end, entries.Paused) else []
        summary.waits = list(end.waits) if isinstance(end, entries.Paused) else UNSET
        self._usage = end.usage
        if isinstance(end, entries.Complete):
            summary.output = end.output
        elif isinstance(end, entries.Paused | entries.Abort):
            summary.error = end.reason
        elif isinstance(end, entries.Error):
            summary.error = end.error or None
            if end.error_code == "budget_exceeded":
                summary.budget_exceeded = True

    def _follow_turn(self, entry: Entry) -> None:
        summary = self._summary
        if entry.type == "axon:agent:message":
            self._last_message = entry.payload.content
        elif entry.type == "engine:reply":
            reply = entry.payload
            summary.model = reply.model
            summary.refused = reply.stop == "refused"
            self._usage += reply.usage
            if self._is_turn and entry.run_id == summary.run_id and not reply.calls:
                summary.output = self._last_message  # This stands if the turn fails now.
        elif entry.type == "engine:retry":
            summary.retry_attempts += 1
        elif entry.type == "thread:artifacts":
            earlier = summary.artifacts or []
            summary.artifacts = list(dict.fromkeys([*earlier, *entry.payload.files]))

    def _follow_call(self, event: CallEvent) -> None:
        detail = self._calls.get(event.call_id)
        if detail is None:  # A step that needs approval is no call.
            return
        state = self._open_calls[event.call_id]
        state.apply(event)
        if state.closing:
            detail.output = _first_bytes(_output_of(state.closing))
            detail.is_error = state.status != "succeeded"
        if state.is_final:
            del self._open_calls[event.call_id]


def _output_of(closing: entries.CallResult | entries.Denied) -> str:
    if isinstance(closing, entries.Denied):
        return f"Denied by {closing.layer}: {closing.rule}"
    return as_text(closing.data if closing.ok else closing.error)


def _first_bytes(text: str) -> str:
    """The start of a text, in whole characters."""
    encoded = text[:MAX_OUTPUT_BYTES].encode(errors="replace")
    return encoded[:MAX_OUTPUT_BYTES].decode(errors="ignore")


def _reads_as_refusal(message: str) -> bool:
    opening = message[:300].replace("\u2019", "'")
    return re.search(_REFUSAL, opening) is not None
