"""The summary of a run that `--json` prints: a view of its entries."""

import re
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from axon.core.entries import Artifact, End, Entry, Error, Start, Usage
from axon.core.json import as_text

DETAIL_BYTES = 1024
_DECLINES = r"\bI(?: cannot| can't|(?:'m| am) (?:unable|not able) to| must decline| (?:don't|do not) have the ability)"


class CallDetail(Struct):
    name: str
    input: Any
    output: str = ""
    is_error: bool = False


class Summary(Struct):
    status: str = "running"
    output: Any = None
    content: Any = None
    stdout: str = ""
    error: str | None = None
    run_id: str | None = None
    thread_id: str | None = None
    approvals: list[str] = []
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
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
    def __init__(self) -> None:
        self._summary = Summary()
        self._usage = Usage()
        self._printed: list[str] = []
        self._calls: dict[str, CallDetail] = {}
        self._said = ""
        self._is_turn = False

    def add(self, entry: Entry) -> None:
        summary = self._summary
        if isinstance(start := entry.payload, Start) and summary.run_id in (None, entry.run_id):
            summary.run_id, summary.thread_id = entry.run_id, entry.thread_id
            summary.status = "queued" if entry.type == "pathway:queued" else "running"
            self._is_turn, summary.error, summary.approvals = start.kind == "turn", None, []
            if budget := start.budget:
                summary.budget_max_tokens, summary.budget_exceeded = budget.max_tokens, False
        elif entry.type == "script:stdout":
            self._printed.append(entry.payload.data)
        elif entry.type == "axon:agent:message":
            self._said = entry.payload.content
        elif entry.type == "engine:reply":
            reply = entry.payload
            summary.model, summary.refused = reply.model, reply.stop == "refused"
            self._usage += reply.usage
            if self._is_turn and entry.run_id == summary.run_id and not reply.calls:
                summary.output = self._said  # What stands if the turn fails now.
        elif entry.type == "thread:artifacts":
            summary.artifacts = [*dict.fromkeys([*(summary.artifacts or ()), *entry.payload.files])]
        elif entry.type == "engine:retry":
            summary.retry_attempts += 1
        elif entry.type == "capsule:call":
            self._calls[entry.payload.call_id] = CallDetail(entry.payload.name, entry.payload.args)
        elif entry.type == "capsule:result":
            result = entry.payload
            self._close_call(result.call_id, as_text(result.data if result.ok else result.error), not result.ok)
        elif entry.type == "capsule:denied":
            self._close_call(entry.payload.call_id, f"Denied by {entry.payload.layer}: {entry.payload.rule}", True)
        elif isinstance(end := entry.payload, End) and entry.run_id == summary.run_id:
            summary.status, summary.duration_ms, self._usage = end.status, end.duration_ms, end.usage
            summary.error = getattr(end, "error", None) or getattr(end, "reason", None)
            summary.approvals = list(getattr(end, "approvals", ()))
            if isinstance(end, Error) and end.error_code == "budget_exceeded":
                summary.budget_exceeded = True
            summary.output = getattr(end, "output", summary.output)

    def _close_call(self, call_id: str, text: str, failed: bool) -> None:
        if detail := self._calls.get(call_id):
            detail.output = text[:DETAIL_BYTES].encode(errors="replace")[:DETAIL_BYTES].decode(errors="ignore")
            detail.is_error = failed

    def summary(self) -> Summary:
        summary, usage = self._summary, self._usage
        summary.content, summary.stdout = summary.output, "".join(self._printed)
        summary.input_tokens, summary.output_tokens = usage.input_tokens, usage.output_tokens
        summary.cost_usd = usage.cost_usd
        if summary.budget_max_tokens is not UNSET:
            summary.budget_used_tokens = usage.tokens
        summary.tool_calls, summary.tool_call_details = len(self._calls), list(self._calls.values())
        summary.refused |= bool(re.search(_DECLINES, self._said[:300].replace("\u2019", "'")))
        return summary
