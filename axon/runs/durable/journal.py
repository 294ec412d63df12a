"""What a tree of runs has done so far: the view of its entries that a resume starts from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from axon.core import entries
from axon.core.entries import Entry, OperationKey, Payload, Usage
from axon.core.errors import clip
from axon.core.ids import lineage
from axon.core.json import as_text

UNKNOWN_OUTCOME = "Interrupted, outcome unknown: the call may or may not have taken effect."


class OperationRecord(Struct, eq=False):
    """A call, a child run or a step. It has an `outcome` once it has one that a replay can give again."""

    id: str
    what: str
    args: Any = None
    mark: OperationKey | None = None
    outcome: Payload | None = None
    started: bool = True
    open: bool = True
    asked: entries.ApprovalRequested | None = None
    decision: entries.Decision | None = None

    @property
    def cancelled(self) -> bool:
        """Whether the script itself cancelled it, as a timeout or a failed `TaskGroup` does."""
        if isinstance(self.outcome, entries.Abort):
            return self.outcome.by is None
        return getattr(self.outcome, "cancelled", False)

    def describe(self) -> str:
        return describe(self.what, self.args)


def describe(what: str, args: object) -> str:
    return f"{what} {clip(as_text(args), 200)}" if args else what


class SavedRun(Struct):
    """One run's part. `usage` and `tool_calls` include the runs below it."""

    start: entries.Start | None = None
    queued: entries.Queued | None = None
    has_begun: bool = False
    thread_id: str = ""
    end: entries.End | None = None
    began_ms: int = 0
    last_ms: int = 0
    earlier_ms: int = 0
    usage: Usage = Usage()
    tool_calls: int = 0
    records: dict[str, OperationRecord] = {}
    marked: dict[str, OperationRecord] = {}
    finished: list[OperationRecord] = []
    had_side_effect: set[str] = set()
    printed: tuple[int, int] = (0, 0)
    messages: list[entries.UserMessage] = []
    code: list[entries.CallInput] = []
    replies: int = 0
    said: str = ""
    last_reply: entries.Reply | None = None

    @property
    def is_open(self) -> bool:
        return self.end is None or self.end.cut

    @property
    def duration_ms(self) -> int:
        """The time that it has run, which leaves out the time parked."""
        return self.end.duration_ms if self.end else self.earlier_ms + self.last_ms - self.began_ms


def read(tree: Iterable[Entry]) -> dict[str, SavedRun]:
    """By run id."""
    runs: dict[str, SavedRun] = defaultdict(SavedRun)
    above: dict[str, list[SavedRun]] = {}
    for entry in tree:
        if entry.run_id not in above:
            above[entry.run_id] = [runs[id] for id in lineage(entry.run_id)]
        saved_runs = above[entry.run_id]
        if entry.type != "capsule:decision":  # That comes from outside, and says nothing of how long it ran.
            for saved in saved_runs:
                saved.last_ms = entry.time.ms
        if entry.type == "pathway:start" and len(saved_runs) == 1:
            reopen(runs, entry.run_id)
        _add(entry, saved_runs)
    return dict(runs)


def reopen(runs: dict[str, SavedRun], run_id: str) -> None:
    """Takes a mendable failure that ended a run, and what was cancelled because of it, as only cut short."""
    saved = runs[run_id]
    if (
        not saved.end
        or saved.end.cut
        or not (_is_mendable(saved.end) or ("." in run_id and isinstance(saved.end, entries.Abort)))
    ):
        return
    saved.end = replace(saved.end, cut=True)
    tail = saved.finished if saved.start and saved.start.kind == "script" else []
    while tail and (tail[-1].cancelled or _is_mendable(tail[-1].outcome)):
        record = tail.pop()
        record.started = isinstance(record.outcome, entries.CallResult) and record.outcome.outcome_unknown
        record.outcome = None
        if record.id in runs:
            reopen(runs, record.id)


def _is_mendable(outcome: Payload | None) -> bool:
    return isinstance(outcome, entries.CallResult | entries.Error) and outcome.resumable


def _add(entry: Entry, saved_runs: list[SavedRun]) -> None:
    saved, payload = saved_runs[0], entry.payload
    if isinstance(payload, entries.Call):
        _open(saved, OperationRecord(payload.call_id, f"call {payload.tool}", payload.args, payload.mark))
        if payload.within and payload.effect not in ("none", "read-local", "read-external"):
            saved.had_side_effect.add(payload.within)
    elif isinstance(payload, entries.CallResult | entries.Denied):
        if record := saved.records.get(payload.call_id):
            _close_call(saved_runs, record, payload)
    elif isinstance(payload, entries.ApprovalRequested | entries.Decision | entries.CallStart):
        # What needs approval may also be a whole step or script, which has no `capsule:call`.
        record = saved.records.setdefault(payload.call_id, OperationRecord(payload.call_id, "", open=False))
        record.started = isinstance(payload, entries.CallStart)
        record.decision = payload if isinstance(payload, entries.Decision) else None
        if not isinstance(payload, entries.Decision):
            record.asked = payload if isinstance(payload, entries.ApprovalRequested) and payload.approval_id else None
    elif isinstance(payload, entries.Step | entries.Answer) and payload.mark:
        _open(
            saved,
            record := OperationRecord(entry.id, getattr(payload, "name", "ui.ask"), None, payload.mark, open=False),
        )
        _finish(saved, record, payload)
    elif isinstance(payload, entries.Printed) and not payload.aside:
        lines, (_, newline, tail) = payload.data.count("\n"), payload.data.rpartition("\n")
        saved.printed = saved.printed[0] + lines, len(tail) + (0 if newline else saved.printed[1])
    elif isinstance(payload, entries.Start | entries.End):
        _add_pathway(entry, payload, saved_runs)
    else:
        _add_turn(entry, saved_runs)


def _open(saved: SavedRun, record: OperationRecord) -> None:
    saved.records[record.id] = record
    if record.mark:
        saved.marked[record.mark.key] = record


def _finish(saved: SavedRun, record: OperationRecord, outcome: Payload) -> None:
    record.outcome = outcome
    if record.mark:
        saved.finished.append(record)


def _close_call(
    saved_runs: list[SavedRun], record: OperationRecord, closing: entries.CallResult | entries.Denied
) -> None:
    record.open = False
    if isinstance(closing, entries.CallResult):
        if closing.cut:
            record.started = closing.outcome_unknown
            return
        for saved in saved_runs:
            saved.tool_calls += closing.attempts > 0
    _finish(saved_runs[0], record, closing)


def _add_pathway(entry: Entry, payload: entries.Start | entries.End, saved_runs: list[SavedRun]) -> None:
    saved, parent = saved_runs[0], saved_runs[1] if len(saved_runs) > 1 else SavedRun()
    if isinstance(payload, entries.End):
        saved.end = payload
        if not payload.cut and (record := parent.records.get(entry.run_id)):
            _finish(parent, record, payload)
        return
    saved.has_begun = not isinstance(payload, entries.Queued)
    if isinstance(payload, entries.Queued):
        saved.queued, payload = payload, entries.Start(*astuple(payload)[:-1])
    saved.earlier_ms = saved.end.duration_ms if saved.end else 0
    saved.start, saved.thread_id, saved.end, saved.began_ms = payload, entry.thread_id, None, entry.time.ms
    if entry.run_id not in parent.records:
        _open(
            parent,
            OperationRecord(entry.run_id, f"{payload.kind} {payload.name}", payload.args, payload.mark, open=False),
        )
    if payload.within:
        parent.had_side_effect.add(payload.within)


def _add_turn(entry: Entry, saved_runs: list[SavedRun]) -> None:
    saved = saved_runs[0]
    if entry.type == "user:message":
        saved.messages.append(entry.payload)
        saved.last_reply = None
    elif entry.type == "engine:lost" or entry.type == "thread:compacted":
        for each in saved_runs:
            each.usage += entry.payload.usage
    elif entry.type == "capsule:stdin":
        saved.code.append(entry.payload)
    elif entry.type == "axon:agent:message":
        saved.said = entry.payload.content
    elif entry.type == "engine:reply" and entry.payload.model == entries.CLIENT:
        saved.messages.clear()
    elif entry.type == "engine:reply":
        saved.replies += 1
        saved.last_reply = entry.payload
        for each in saved_runs:
            each.usage += entry.payload.usage
