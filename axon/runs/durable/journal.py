"""The journal: what a tree of runs has done so far, folded from its entries. A resume starts from it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from axon.core import entries
from axon.core.entries import Entry, OperationKey, Payload, Usage
from axon.core.errors import clip
from axon.core.ids import lineage
from axon.core.json import as_text
from axon.runs.call_state import CallEvent, CallState

_READ_ONLY_EFFECTS = ("none", "read-local", "read-external")


class OperationRecord(Struct, eq=False):
    """What the log holds of a call, a child run, a step or a question."""

    id: str
    name: str
    args: Any = None
    key: OperationKey | None = None  # Set if a durable script asked for it.
    outcome: Payload | None = None  # Set once it has one that a replay can give again.
    is_call: bool = False
    call: CallState = field(default_factory=CallState)  # A step or a script has one too, as it can need approval.

    @property
    def was_cancelled_by_script(self) -> bool:
        """Whether its own script gave it up, as a timeout or a failed `TaskGroup` does."""
        if isinstance(self.outcome, entries.Abort):
            return self.outcome.by is None
        return isinstance(self.outcome, entries.CallResult | entries.Step | entries.Answer) and self.outcome.cancelled

    def describe(self) -> str:
        return describe(self.name, self.args)


def describe(name: str, args: object) -> str:
    """An operation, as a message shows it."""
    return f"{name} {clip(as_text(args), 200)}" if args else name


class SavedRun(Struct):
    """What the log holds of one run. `usage` and `tool_calls` include the runs below it."""

    start: entries.Start | None = None
    queued: entries.Queued | None = None
    has_begun: bool = False
    thread_id: str = ""
    end: entries.End | None = None
    usage: Usage = Usage()
    tool_calls: int = 0

    started_ms: int = 0  # Of its latest start.
    last_entry_ms: int = 0
    earlier_duration_ms: int = 0  # The time that it had run before its latest start.

    records: dict[str, OperationRecord] = {}  # By id.
    had_side_effect: set[str] = set()  # The ids of the calls and steps whose bodies wrote, or started a run.

    # A durable script's
    by_key: dict[str, OperationRecord] = {}
    finished: list[OperationRecord] = []  # In the order of their outcomes.
    printed: tuple[int, int] = (0, 0)  # Whole lines, and the characters after them.

    # A turn's
    messages: list[entries.UserMessage] = []
    code: list[entries.CallInput] = []
    replies: int = 0
    last_message: str = ""
    last_reply: entries.Reply | None = None
    reply_text: str = ""  # Of the last reply, after that of the paused replies which it continues.
    next_reply_text: str = ""  # A message is stored before its reply.

    @property
    def is_open(self) -> bool:
        """Whether it has yet to come to an end of its own."""
        return self.end is None or self.end.cut

    @property
    def duration_ms(self) -> int:
        """The time that it has run, which leaves out the time parked."""
        if self.end:
            return self.end.duration_ms
        return self.earlier_duration_ms + self.last_entry_ms - self.started_ms

    def add_record(self, record: OperationRecord) -> None:
        self.records[record.id] = record
        if record.key:
            self.by_key[record.key.path] = record

    def finish_record(self, record: OperationRecord, outcome: Payload) -> None:
        record.outcome = outcome
        if record.key:
            self.finished.append(record)


def read(tree: Iterable[Entry]) -> dict[str, SavedRun]:
    """Folds a tree's entries into its runs, by id."""
    runs: dict[str, SavedRun] = defaultdict(SavedRun)
    lineages: dict[str, list[SavedRun]] = {}
    for entry in tree:
        if entry.run_id not in lineages:
            lineages[entry.run_id] = [runs[id] for id in lineage(entry.run_id)]
        run_and_above = lineages[entry.run_id]
        if entry.type not in ("capsule:decision", "stream:opened"):  # Those say nothing of how long it ran.
            for saved in run_and_above:
                saved.last_entry_ms = entry.time.ms
        if entry.type == "pathway:start" and len(run_and_above) == 1:
            reopen(runs, entry.run_id)
        _apply(entry, run_and_above)
    return dict(runs)


def reopen(runs: dict[str, SavedRun], run_id: str) -> None:
    """Takes a resumable failure that ended a run, and what was cancelled because of it, as only interrupted."""
    saved = runs[run_id]
    if saved.end is None or saved.end.cut:
        return
    is_cancelled_child = "." in run_id and isinstance(saved.end, entries.Abort)
    if not (_is_resumable(saved.end) or is_cancelled_child):
        return
    saved.end = replace(saved.end, cut=True)
    finished = saved.finished
    while finished and (finished[-1].was_cancelled_by_script or _is_resumable(finished[-1].outcome)):
        record = finished.pop()
        record.outcome = None
        if record.id in runs:
            reopen(runs, record.id)


def _is_resumable(outcome: Payload | None) -> bool:
    return isinstance(outcome, entries.CallResult | entries.Error) and outcome.resumable


def _apply(entry: Entry, run_and_above: list[SavedRun]) -> None:
    saved = run_and_above[0]
    payload = entry.payload
    if isinstance(payload, entries.Call):
        _add_call(saved, payload)
    elif isinstance(payload, CallEvent):
        _follow_call(run_and_above, payload)
    elif isinstance(payload, entries.Step | entries.Answer):
        _add_step(saved, entry.id, payload)
    elif isinstance(payload, entries.Printed):
        _add_print(saved, payload)
    elif isinstance(payload, entries.Start):
        _add_start(run_and_above, entry, payload)
    elif isinstance(payload, entries.End):
        _add_end(run_and_above, entry.run_id, payload)
    else:
        _follow_turn(run_and_above, entry)


def _add_call(saved: SavedRun, call: entries.Call) -> None:
    saved.add_record(OperationRecord(call.call_id, f"call {call.tool}", call.args, call.operation, is_call=True))
    if call.within and call.effect not in _READ_ONLY_EFFECTS:
        saved.had_side_effect.add(call.within)


def _follow_call(run_and_above: list[SavedRun], event: CallEvent) -> None:
    saved = run_and_above[0]
    if event.call_id not in saved.records:  # A step that needs approval has no `capsule:call`.
        saved.add_record(OperationRecord(event.call_id, ""))
    record = saved.records[event.call_id]
    record.call.apply(event)
    if not isinstance(event, entries.CallResult | entries.Denied) or not record.call.is_final:
        return
    saved.finish_record(record, event)
    if isinstance(event, entries.CallResult) and event.attempts:
        for each in run_and_above:
            each.tool_calls += 1


def _add_step(saved: SavedRun, id: str, outcome: entries.Step | entries.Answer) -> None:
    if outcome.operation:
        name = outcome.name if isinstance(outcome, entries.Step) else "ui.ask"
        record = OperationRecord(id, name, key=outcome.operation)
        saved.add_record(record)
        saved.finish_record(record, outcome)


def _add_print(saved: SavedRun, printed: entries.Printed) -> None:
    if printed.not_replayed:
        return
    lines, characters = saved.printed
    _, newline, tail = printed.data.rpartition("\n")
    saved.printed = lines + printed.data.count("\n"), len(tail) + (0 if newline else characters)


def _add_start(run_and_above: list[SavedRun], entry: Entry, start: entries.Start) -> None:
    saved = run_and_above[0]
    saved.has_begun = not isinstance(start, entries.Queued)
    if isinstance(start, entries.Queued):
        saved.queued = start
        start = entries.Start(**{name: getattr(start, name) for name in entries.Start.__struct_fields__})
    if saved.start and saved.start.concealed:  # Format 1 shows that only in a run's first start.
        start = replace(start, concealed=True)
    saved.earlier_duration_ms = saved.end.duration_ms if saved.end else 0
    saved.start = start
    saved.thread_id = entry.thread_id
    saved.end = None
    saved.started_ms = entry.time.ms
    if len(run_and_above) == 1:
        return
    parent = run_and_above[1]
    if entry.run_id not in parent.records:
        parent.add_record(OperationRecord(entry.run_id, f"{start.kind} {start.name}", start.args, start.operation))
    if start.within:
        parent.had_side_effect.add(start.within)


def _add_end(run_and_above: list[SavedRun], run_id: str, end: entries.End) -> None:
    run_and_above[0].end = end
    if end.cut or len(run_and_above) == 1:
        return
    parent = run_and_above[1]
    if record := parent.records.get(run_id):
        parent.finish_record(record, end)


def _follow_turn(run_and_above: list[SavedRun], entry: Entry) -> None:
    saved = run_and_above[0]
    if entry.type == "user:message":
        saved.messages.append(entry.payload)
        saved.last_reply = None
    elif entry.type == "axon:agent:message":
        saved.last_message = saved.next_reply_text = entry.payload.content
    elif entry.type == "capsule:stdin":
        saved.code.append(entry.payload)
    elif entry.type == "engine:reply" and entry.payload.model == entries.CLIENT:
        saved.messages.clear()  # They were history that the client supplied, and not this turn's message.
        saved.next_reply_text = ""
    elif entry.type == "engine:reply":
        continues = saved.last_reply is not None and saved.last_reply.stop == "pause"
        saved.reply_text = (saved.reply_text if continues else "") + saved.next_reply_text
        saved.next_reply_text = ""
        saved.replies += 1
        saved.last_reply = entry.payload
    if isinstance(entry.payload, entries.Reply | entries.FailedUsage | entries.Compacted):
        for each in run_and_above:
            each.usage += entry.payload.usage
