"""The journal: what a tree of runs has done so far, folded from its entries. A resume starts from it."""

from collections import defaultdict

from msgspec.structs import replace

from axon.contracts.tool import READ_ONLY_EFFECTS
from axon.core import entries
from axon.core.entries import Entry
from axon.core.ids import lineage
from axon.runs.call_state import CallEvent
from axon.runs.durable.crashes import CrashCounter
from axon.runs.durable.records import EventRecord, OperationRecord, Record, SavedRun, branch_of
from axon.store.log import Log

_WRITTEN_BY_OTHERS = ("capsule:decision", "ui:reply", "stream:opened")  # They say nothing of how long a run ran.


class Journal:
    """Follows one tree in the log, so that no entry is read twice. With `reveal`, secrets have their true values."""

    def __init__(self, log: Log, root_id: str, *, reveal: bool = False) -> None:
        self.log = log
        self.root_id = root_id
        self.crashes = CrashCounter(root_id)
        self._reveal = reveal
        self._position = 0
        self._runs: dict[str, SavedRun] = defaultdict(SavedRun)
        self._lineages: dict[str, list[SavedRun]] = {}

    def read(self) -> dict[str, SavedRun]:
        """The tree's runs by id, with all that has been stored so far."""
        for entry, position in self.log.read_tree_after(self.root_id, self._position, reveal=self._reveal):
            self._add(entry)
            self._position = position
        _drop_unfinished_reads(self._runs)
        return dict(self._runs)

    def _add(self, entry: Entry) -> None:
        runs = self._runs
        if entry.run_id not in self._lineages:
            self._lineages[entry.run_id] = [runs[id] for id in lineage(entry.run_id)]
        run_and_above = self._lineages[entry.run_id]
        if entry.type == "pathway:start" and len(run_and_above) == 1:
            _drop_unfinished_reads(runs)
            if entry.payload.exact is None:
                _reopen_as_format_1_did(runs, entry.run_id)
        if entry.type not in _WRITTEN_BY_OTHERS:
            for saved in run_and_above:
                saved.last_entry_ms = entry.time.ms
        _apply(entry, run_and_above, runs)
        self.crashes.add(entry)


def _drop_unfinished_reads(runs: dict[str, SavedRun]) -> None:
    """A message that was cut off is asked for again. What a script read of it is void, unless it acted on that."""
    readers = [saved for saved in runs.values() if saved.unfinished_reads]
    if not readers:
        return
    settled = {id for saved in runs.values() for id in saved.settled_messages}
    for saved in readers:
        void = set()
        for reads in saved.unfinished_reads.values():
            for event in reads:
                assert event.delta
                turn = runs.get(event.delta.id.rpartition(".")[0])
                if event.delta.id not in settled and turn and turn.is_open:
                    void.add(event.id)
        saved.forget(void)
        saved.unfinished_reads = {}


def _reopen_as_format_1_did(runs: dict[str, SavedRun], run_id: str) -> None:
    """Format 1 has no `script:rewound`. Its resume tried again the resumable failures that a run ended with."""
    saved = runs[run_id]
    if saved.end is None or saved.end.cut:
        return
    is_cancelled_child = "." in run_id and isinstance(saved.end, entries.Abort)
    if not (is_cancelled_child or (isinstance(saved.end, entries.Error) and saved.end.resumable)):
        return
    saved.reopen()
    saved.failure = None
    while saved.finished and _is_given_up(record := saved.finished[-1]):
        assert isinstance(record, OperationRecord)
        saved.finished.pop()
        record.outcome = None
        if record.id in runs:
            _reopen_as_format_1_did(runs, record.id)


def _is_given_up(record: Record) -> bool:
    return isinstance(record, OperationRecord) and (record.was_cancelled_by_script or record.failed_resumably)


def _apply(entry: Entry, run_and_above: list[SavedRun], runs: dict[str, SavedRun]) -> None:
    saved = run_and_above[0]
    payload = entry.payload
    if isinstance(payload, entries.Call):
        _add_call(saved, payload)
    elif isinstance(payload, CallEvent):
        _follow_call(run_and_above, payload)
    elif isinstance(payload, entries.Step):
        _add_step(saved, entry.id, payload)
    elif isinstance(payload, entries.WaitStart | entries.Question):
        _open_wait(saved, entry.id, payload)
        for each in run_and_above:
            each.has_waited = True
    elif isinstance(payload, entries.WaitEnd | entries.Answer):
        _close_wait(saved, entry.id, payload)
    elif isinstance(payload, entries.Sent):
        _add_sent(saved, entry.id, payload)
    elif isinstance(payload, entries.Unrecorded):
        run_and_above[-1].unrecorded.append(payload)
    elif isinstance(payload, entries.Start):
        _add_start(run_and_above, entry, payload)
    elif isinstance(payload, entries.End):
        saved.end_ids.append(entry.id)
        _add_end(run_and_above, entry.run_id, payload)
    elif entry.type.startswith("script:"):
        _follow_script(saved, payload, runs)
    else:
        _follow_turn(run_and_above, entry)


def _add_call(saved: SavedRun, call: entries.Call) -> None:
    name = f"call {call.tool}"
    is_write = call.effect not in READ_ONLY_EFFECTS
    saved.add_record(
        OperationRecord(
            call.call_id, name, call.args, call.operation, is_call=True, is_write=is_write, within=call.within
        )
    )
    if call.within and is_write:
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


def _add_finished(saved: SavedRun, record: OperationRecord, outcome: entries.Payload) -> None:
    if record.key:
        saved.add_record(record)
        saved.finish_record(record, outcome)


def _add_step(saved: SavedRun, id: str, step: entries.Step) -> None:
    _add_finished(saved, OperationRecord(id, step.name, key=step.operation), step)
    if step.step_id and step.step_id in saved.had_side_effect and not (step.exception or step.cancelled):
        saved.had_side_effect.remove(step.step_id)
        saved.steps_with_effect.add(step.step_id)


def _add_sent(saved: SavedRun, id: str, sent: entries.Sent) -> None:
    args = {"name": sent.name, "data": sent.data, "key": sent.key}
    _add_finished(saved, OperationRecord(id, "axon.send", args, sent.operation), sent)
    if sent.within:
        saved.had_side_effect.add(sent.within)


def _open_wait(saved: SavedRun, id: str, opening: entries.WaitStart | entries.Question) -> None:
    if opening.operation is None:
        return
    args: object
    if isinstance(opening, entries.Question):
        name, args = "ui.ask", {"message": opening.message}
    else:
        name, args = "axon.sleep" if opening.kind == "timer" else "axon.receive", opening.name
    saved.add_record(OperationRecord(id, name, args, opening.operation, opening=opening))


def _close_wait(saved: SavedRun, id: str, outcome: entries.WaitEnd | entries.Answer) -> None:
    is_answer = isinstance(outcome, entries.Answer)
    wait_id = outcome.ask_id if isinstance(outcome, entries.Answer) else outcome.wait_id
    if record := saved.records.get(wait_id):
        saved.finish_record(record, outcome)
    else:  # It could not outlast its process, or was given up before it began.
        _add_finished(saved, OperationRecord(id, "ui.ask" if is_answer else "a wait", key=outcome.operation), outcome)
    if isinstance(outcome, entries.WaitEnd) and outcome.event_id:
        saved.taken_events.setdefault(outcome.within or wait_id, []).append(outcome)
        if outcome.within:
            saved.had_side_effect.add(outcome.within)


def _follow_script(saved: SavedRun, payload: entries.Payload, runs: dict[str, SavedRun]) -> None:
    if isinstance(payload, entries.Printed) and not payload.not_replayed:
        saved.printed.append(payload.data)
    elif isinstance(payload, entries.Timer) and payload.due_ms is not None:
        saved.deadlines[payload.key] = payload.due_ms
    elif isinstance(payload, entries.Timer):
        saved.add_event(EventRecord(payload.key, branch_of(payload.key), saved.outcome_ms))
    elif isinstance(payload, entries.StreamRead):
        _add_reads(saved, payload)
    elif isinstance(payload, entries.Rewound):
        saved.rewind(payload)
    elif isinstance(payload, entries.Reused):
        saved.reuse(payload, runs.get(payload.record_id))


def read_key(stream: str, number: int) -> str:
    """The id of the event in which a script reads that entry of a stream."""
    return f"{stream}-read-{number}"


def _add_reads(saved: SavedRun, reads: entries.StreamRead) -> None:
    for number, delta in enumerate(reads.items, reads.first):
        event = EventRecord(read_key(reads.stream, number), reads.branch, saved.outcome_ms, reads.stream, delta)
        saved.add_event(event)
        if delta:
            saved.unfinished_reads.setdefault(reads.branch, []).append(event)
        else:  # An entry came after those deltas, so that their message was finished or voided.
            earlier = saved.unfinished_reads.get(reads.branch, ())
            saved.unfinished_reads[reads.branch] = [each for each in earlier if each.stream != reads.stream]


def _add_start(run_and_above: list[SavedRun], entry: Entry, start: entries.Start) -> None:
    saved = run_and_above[0]
    saved.has_begun = not isinstance(start, entries.Queued)
    if isinstance(start, entries.Queued):
        saved.queued = start
        start = entries.Start(**{name: getattr(start, name) for name in entries.Start.__struct_fields__})
    elif start.exact is None:
        saved.lacks_timers = True
    if saved.start and saved.start.concealed:  # Format 1 shows that only in a run's first start.
        start = replace(start, concealed=True)
    saved.earlier_duration_ms = saved.end.duration_ms if saved.end else 0
    if saved.finished:
        saved.clock_lead_ms = max(saved.clock_lead_ms, saved.finished[-1].ended_at_ms - saved.earlier_duration_ms)
    saved.start = start
    saved.thread_id = entry.thread_id
    saved.end = None
    saved.started_ms = entry.time.ms
    if len(run_and_above) == 1:
        return
    parent = run_and_above[1]
    if entry.run_id not in parent.records:
        name = f"{start.kind} {start.name}"
        parent.add_record(OperationRecord(entry.run_id, name, start.args, start.operation, within=start.within))
    if start.within:
        parent.had_side_effect.add(start.within)


def _add_end(run_and_above: list[SavedRun], run_id: str, end: entries.End) -> None:
    saved = run_and_above[0]
    saved.end = end
    if end.cut:
        return
    if not isinstance(end, entries.Complete):
        start = _failure_start(saved, end)
        saved.failure = saved.finished[start:]
        failed_with = end.failed_with if isinstance(end, entries.Error) else None
        saved.handled = set() if failed_with is None else _handled(saved.failure, start, set(failed_with))
    if len(run_and_above) > 1 and (record := run_and_above[1].records.get(run_id)):
        run_and_above[1].finish_record(record, end)


def _failure_start(saved: SavedRun, end: entries.End) -> int:
    """The place in a script's outcomes from which they belong to the failure that ended it."""
    start = len(saved.finished)
    if isinstance(end, entries.Error) and end.failed_after is not None:
        start = min(start, end.failed_after)
        if not end.resumable:
            return start
    # A spent budget or an outage may already have failed the operations just before, which the script caught.
    while start and _is_given_up(saved.finished[start - 1]):
        start -= 1
    return start


def _handled(failure: list[Record], start: int, failed_with: set[int]) -> set[str]:
    """The ids of the outcomes that are no part of the failure, and after which the script did more work.

    An outage or a spent budget fails the other tasks too, so for those only the work of the same task counts.
    """
    handled = set()
    branches_with_work = set()
    last_work_began_after = 0
    for number, record in reversed(list(enumerate(failure, start))):
        if isinstance(record, OperationRecord) and record.failed_resumably:
            has_gone_on = record.branch in branches_with_work
        else:
            has_gone_on = last_work_began_after > number
        if has_gone_on and number not in failed_with:
            handled.add(record.id)
        if isinstance(record, OperationRecord) and record.has_succeeded:
            branches_with_work.add(record.branch)
            last_work_began_after = max(last_work_began_after, record.began_after)
    return handled


def _follow_turn(run_and_above: list[SavedRun], entry: Entry) -> None:
    saved = run_and_above[0]
    if entry.type == "user:message":
        if not entry.payload.sent_by or entry.payload.sent_by == entry.run_id:
            saved.messages.append(entry.payload)
        saved.last_reply = None
    elif entry.type == "axon:agent:message" and entry.payload.partial:
        saved.partial_messages[entry.id] = len(saved.end_ids)
    elif entry.type == "user:waiting":
        saved.waiting = entry.payload
    elif entry.type == "axon:agent:message":
        saved.last_message = saved.next_reply_text = entry.payload.content
        saved.settled_messages.add(entry.id)
    elif entry.type == "axon:agent:thinking":
        saved.settled_messages.add(entry.id)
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
    if isinstance(entry.payload, entries.Reply | entries.FailedUsage | entries.Compacted | entries.Charged):
        for each in run_and_above:
            each.usage += entry.payload.usage
