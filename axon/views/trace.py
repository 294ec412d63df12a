"""A run as a tree of steps, each with its time, tokens and cost: a view of its entries."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from axon.core import entries
from axon.core.entries import Entry, Usage
from axon.core.errors import clip
from axon.core.json import as_text

LONGEST_RESULT = 2000


class Span(Struct):
    """`kind` is script, turn, tool, model, call or step. A run's `usage` includes all below it."""

    kind: str
    name: str
    id: str
    started_ms: int
    status: str = "running"
    duration_ms: int | None = None
    usage: Usage | None = None
    args: Any = None
    note: str | None = None
    result: str | None = None  # Its start, as text.
    error_type: str | None = None
    ended_ms: int | None = None
    thread_id: str | None = None
    parks: list[list[int | None]] = []  # When a run stopped, and when it went on.
    children: list["Span"] = []


def trace(tree: Iterable[Entry], longest: int = LONGEST_RESULT) -> Span:
    spans: dict[str, Span] = {}
    said: dict[str, str] = {}
    free: dict[str, int] = {}  # When each run could last have begun a request.
    charged: dict[str, Span] = {}  # Each run's last attempt, if it was lost and the next entry may say why.
    for entry in tree:
        payload, ms = entry.payload, entry.time.ms
        run, since = spans.get(entry.run_id), free.get(entry.run_id, ms)
        lost = charged.pop(entry.run_id, None)
        if not entry.type.startswith("axon:agent"):
            free[entry.run_id] = ms + (payload.delay_ms if isinstance(payload, entries.Retrying) else 0)
        if isinstance(payload, entries.Start):
            if run is None:
                run = spans[entry.run_id] = Span(payload.kind, payload.name, entry.run_id, ms, args=payload.args)
                if above := spans.get(payload.within or "") or spans.get(payload.parent_run_id or ""):
                    above.children.append(run)
            elif run.ended_ms:
                run.parks[-1:] = [*(park for park in run.parks[-1:] if park[1]), [run.ended_ms, ms]]
            run.status, run.note, run.ended_ms, run.thread_id = "running", None, None, entry.thread_id
            if entry.type == "pathway:queued":
                run.status = "queued"
            elif not run.children and not run.parks:  # Its time in the queue is not its own.
                run.started_ms = ms
        elif run is None:  # Its start went with a thread that was pruned.
            continue
        elif isinstance(payload, entries.End):
            run.status, run.duration_ms, run.usage = payload.status, payload.duration_ms, payload.usage
            run.note = payload.error if isinstance(payload, entries.Error) else None
            if lost:
                lost.note = run.note
            elif isinstance(payload, entries.Error) and payload.model and run.kind == "turn":
                run.children.append(Span("model", payload.model, entry.id, since, "failed", ms - since, note=run.note))
            run.parks += [[ms, None]] * isinstance(payload, entries.Paused)
            run.error_type, run.ended_ms = getattr(payload, "error_type", None), ms
            if (output := getattr(payload, "output", None)) is not None:
                run.result = clip(as_text(output), longest)
        elif entry.type == "user:message" and not run.children:
            run.args = {"message": clip(entry.payload.content, longest)}
        elif entry.type == "axon:agent:message":
            said[run.id] = clip(entry.payload.content, longest)
        elif isinstance(payload, entries.Reply):
            began = min(max(ms - payload.duration_ms, since), ms)
            status: str = "succeeded" if payload.stop in ("end", "pause") else payload.stop
            run.children.append(Span("model", payload.model, entry.id, began, status, ms - began, payload.usage))
            run.children[-1].result = said.pop(run.id, None)
        elif isinstance(payload, entries.Compacted):
            took = payload.duration_ms
            run.children.append(Span("model", payload.model, entry.id, ms - took, "succeeded", took, payload.usage))
            run.children[-1].note = "compaction"
        elif isinstance(payload, entries.FailedUsage):
            charged[run.id] = Span("model", payload.model, entry.id, since, "failed", max(ms - since, 0), payload.usage)
            run.children.append(charged[run.id])
        elif isinstance(payload, entries.Retrying) and lost:
            lost.note = payload.error.removeprefix(f"{lost.name}: ")
        elif isinstance(payload, entries.Retrying):
            model = payload.failed_model
            why = payload.error.removeprefix(f"{model}: ")
            run.children.append(Span("model", model, entry.id, since, "failed", max(ms - since, 0), note=why))
        elif isinstance(payload, entries.Step):
            status = "failed" if payload.exception else "cancelled" if payload.cancelled else "succeeded"
            run.children.append(
                Span("step", payload.name, entry.id, ms - payload.duration_ms, status, payload.duration_ms)
            )
        elif isinstance(payload, entries.Call):
            spans[payload.call_id] = Span("call", payload.tool, payload.call_id, ms, args=payload.args)
            spans.get(payload.within or "", run).children.append(spans[payload.call_id])
        elif call := spans.get(getattr(payload, "call_id", "")):
            _follow_call(call, payload)
            if isinstance(payload, entries.CallResult | entries.Denied):
                call.ended_ms = ms
            if isinstance(payload, entries.CallResult) and payload.ok:
                call.result = clip(as_text(payload.data), longest)
    return next(iter(spans.values()))


def _follow_call(call: Span, payload: entries.Payload) -> None:
    if isinstance(payload, entries.CallResult):
        call.status = "succeeded" if payload.ok else "interrupted" if payload.cut else "failed"
        call.duration_ms, call.note = payload.duration_ms, payload.error or call.note
    elif isinstance(payload, entries.Denied):
        call.status, call.note = "denied", f"by {payload.layer}: {payload.rule}"
    elif isinstance(payload, entries.ApprovalRequested):
        call.status, call.note = "awaiting_approval", payload.approval_id
    elif isinstance(payload, entries.Decision):
        reason = f": {payload.reason}" if payload.reason else ""
        call.note = f"{'approved' if payload.approved else 'rejected'} by {payload.by}{reason}"
    elif isinstance(payload, entries.CallStart):
        call.status = "running"
