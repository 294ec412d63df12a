"""What a tree of runs has done so far: the view of its entries that a resume starts from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from axon.core import entries
from axon.core.entries import Entry, Mark, Payload, Usage
from axon.core.errors import clip
from axon.core.ids import lineage
from axon.core.json import as_text

UNKNOWN_OUTCOME = "Interrupted, outcome unknown: the call may or may not have taken effect."


class Record(Struct, eq=False):
    """A call, a child run or a step. It has an `outcome` once it has one that a replay can give again."""

    id: str
    what: str
    args: Any = None
    mark: Mark | None = None
    outcome: Payload | None = None
    started: bool = True
    open: bool = True
    asked: entries.Escalating | None = None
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


class Past(Struct):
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
    records: dict[str, Record] = {}
    marked: dict[str, Record] = {}
    finished: list[Record] = []
    acted: set[str] = set()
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


def read(tree: Iterable[Entry]) -> dict[str, Past]:
    """By run id."""
    runs: dict[str, Past] = defaultdict(Past)
    above: dict[str, list[Past]] = {}
    for entry in tree:
        if entry.run_id not in above:
            above[entry.run_id] = [runs[id] for id in lineage(entry.run_id)]
        pasts = above[entry.run_id]
        if entry.type != "capsule:decision":  # That comes from outside, and says nothing of how long it ran.
            for past in pasts:
                past.last_ms = entry.time.ms
        if entry.type == "pathway:start" and len(pasts) == 1:
            reopen(runs, entry.run_id)
        _add(entry, pasts)
    return dict(runs)


def reopen(runs: dict[str, Past], run_id: str) -> None:
    """Takes a mendable failure that ended a run, and what was cancelled because of it, as only cut short."""
    past = runs[run_id]
    if (
        not past.end
        or past.end.cut
        or not (_is_mendable(past.end) or ("." in run_id and isinstance(past.end, entries.Abort)))
    ):
        return
    past.end = replace(past.end, cut=True)
    tail = past.finished if past.start and past.start.kind == "script" else []
    while tail and (tail[-1].cancelled or _is_mendable(tail[-1].outcome)):
        record = tail.pop()
        record.started = isinstance(record.outcome, entries.CallResult) and record.outcome.outcome_unknown
        record.outcome = None
        if record.id in runs:
            reopen(runs, record.id)


def _is_mendable(outcome: Payload | None) -> bool:
    return isinstance(outcome, entries.CallResult | entries.Error) and outcome.resumable


def _add(entry: Entry, pasts: list[Past]) -> None:
    past, payload = pasts[0], entry.payload
    if isinstance(payload, entries.Call):
        _open(past, Record(payload.call_id, f"call {payload.tool}", payload.args, payload.mark))
        if payload.within and payload.effect not in ("none", "read-local", "read-external"):
            past.acted.add(payload.within)
    elif isinstance(payload, entries.CallResult | entries.Denied):
        if record := past.records.get(payload.call_id):
            _close_call(pasts, record, payload)
    elif isinstance(payload, entries.Escalating | entries.Decision | entries.CallStart):
        # What needs approval may also be a whole step or script, which has no `capsule:call`.
        record = past.records.setdefault(payload.call_id, Record(payload.call_id, "", open=False))
        record.started = isinstance(payload, entries.CallStart)
        record.decision = payload if isinstance(payload, entries.Decision) else None
        if not isinstance(payload, entries.Decision):
            record.asked = payload if isinstance(payload, entries.Escalating) and payload.approval_id else None
    elif isinstance(payload, entries.Step | entries.Answer) and payload.mark:
        _open(past, record := Record(entry.id, getattr(payload, "name", "ui.ask"), None, payload.mark, open=False))
        _finish(past, record, payload)
    elif isinstance(payload, entries.Printed) and not payload.aside:
        lines, (_, newline, tail) = payload.data.count("\n"), payload.data.rpartition("\n")
        past.printed = past.printed[0] + lines, len(tail) + (0 if newline else past.printed[1])
    elif isinstance(payload, entries.Start | entries.End):
        _add_pathway(entry, payload, pasts)
    else:
        _add_turn(entry, pasts)


def _open(past: Past, record: Record) -> None:
    past.records[record.id] = record
    if record.mark:
        past.marked[record.mark.key] = record


def _finish(past: Past, record: Record, outcome: Payload) -> None:
    record.outcome = outcome
    if record.mark:
        past.finished.append(record)


def _close_call(pasts: list[Past], record: Record, closing: entries.CallResult | entries.Denied) -> None:
    record.open = False
    if isinstance(closing, entries.CallResult):
        if closing.cut:
            record.started = closing.outcome_unknown
            return
        for past in pasts:
            past.tool_calls += closing.attempts > 0
    _finish(pasts[0], record, closing)


def _add_pathway(entry: Entry, payload: entries.Start | entries.End, pasts: list[Past]) -> None:
    past, parent = pasts[0], pasts[1] if len(pasts) > 1 else Past()
    if isinstance(payload, entries.End):
        past.end = payload
        if not payload.cut and (record := parent.records.get(entry.run_id)):
            _finish(parent, record, payload)
        return
    past.has_begun = not isinstance(payload, entries.Queued)
    if isinstance(payload, entries.Queued):
        past.queued, payload = payload, entries.Start(*astuple(payload)[:-1])
    past.earlier_ms = past.end.duration_ms if past.end else 0
    past.start, past.thread_id, past.end, past.began_ms = payload, entry.thread_id, None, entry.time.ms
    if entry.run_id not in parent.records:
        _open(parent, Record(entry.run_id, f"{payload.kind} {payload.name}", payload.args, payload.mark, open=False))
    if payload.within:
        parent.acted.add(payload.within)


def _add_turn(entry: Entry, pasts: list[Past]) -> None:
    past = pasts[0]
    if entry.type == "user:message":
        past.messages.append(entry.payload)
        past.last_reply = None
    elif entry.type == "engine:lost" or entry.type == "thread:compacted":
        for each in pasts:
            each.usage += entry.payload.usage
    elif entry.type == "capsule:stdin":
        past.code.append(entry.payload)
    elif entry.type == "axon:agent:message":
        past.said = entry.payload.content
    elif entry.type == "engine:reply" and entry.payload.model == entries.CLIENT:
        past.messages.clear()
    elif entry.type == "engine:reply":
        past.replies += 1
        past.last_reply = entry.payload
        for each in pasts:
            each.usage += entry.payload.usage
