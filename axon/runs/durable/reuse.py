"""Rewinding a script, and reusing what it had done after the point that it is rewound to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from axon.core import entries
from axon.core.entries import OperationKey, Reused, Rewound
from axon.core.errors import Blocked, DeadlinePassed, PolicyDenied
from axon.runs.durable.identity import changed_reads
from axon.runs.durable.records import EventRecord, OperationRecord, Record, SavedRun
from axon.runs.durable.recovery import close_cancelled
from axon.runs.durable.values.stored_errors import is_instance_of

if TYPE_CHECKING:
    from axon.runs.run import Run


def first_rewind(run: "Run") -> Rewound | None:
    """What a resume releases before its replay begins: all from the failure on, and whatever is unfinished."""
    saved = run.saved
    runs = run.tree.saved_runs
    retry_failed = run.tree.mode.retry_failed
    was_edited = saved.start is not None and saved.start.source != run.spec.source
    guard = was_edited or run.tree.mode.force
    released = saved.failure
    if retry_failed:
        first = next((n for n, record in enumerate(saved.finished) if _holds_failure(record, runs)), None)
        if first is not None and len(saved.finished) - first > len(released or ()):
            released = saved.finished[first:]
    if retry_failed:
        candidates = (*(released or ()), *saved.released.values())
        retried = [record for record in candidates if _holds_failure(record, runs)]
    else:
        retried = [record for record in released or () if _is_retriable(record, runs)]
    if released is None:
        return Rewound((), _ids(retried), guard) if saved.released and guard else None
    released = _with_reads_of(retried, released, saved.finished)
    unfinished = [record for record in saved.by_key.values() if record.outcome is None]
    return Rewound(_ids([*released, *unfinished]), _ids(retried), guard)


def _with_reads_of(retried: list[Record], released: list[Record], finished: list[Record]) -> list[Record]:
    """A stream that is tried again is read from its start, so the rewind goes back to there."""
    streams = {record.key.path for record in retried if isinstance(record, OperationRecord) and record.key}
    for index, record in enumerate(finished[: len(finished) - len(released)]):
        if isinstance(record, EventRecord) and record.stream in streams:
            return finished[index:]
    return released


def _ids(records: Iterable[Record]) -> tuple[str, ...]:
    return tuple(record.id for record in records)


def _is_retriable(record: Record, runs: dict[str, SavedRun]) -> bool:
    """Whether it failed, and not by a rejection, a denial, a block or a passed deadline."""
    outcome = record.outcome if isinstance(record, OperationRecord) else None
    if not isinstance(outcome, entries.CallResult | entries.Step | entries.Error) or not outcome.exception:
        return False
    if record.id in runs and runs[record.id].is_durable_script:  # Its own replay tells what is final.
        return True
    return not is_instance_of(outcome.exception, PolicyDenied, Blocked, DeadlinePassed)


def _holds_failure(record: Record, runs: dict[str, SavedRun]) -> bool:
    """Whether it can be retried, or is a nested script that caught such a failure."""
    child = runs.get(record.id)
    return _is_retriable(record, runs) or (
        child is not None and any(_holds_failure(each, runs) for each in child.finished)
    )


class ReleasedRecords:
    """The records that a script may ask for again in any place, each once."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._saved = run.saved
        self._runs = run.tree.saved_runs
        self._by_digest: dict[str, dict[str, OperationRecord]] = defaultdict(dict)
        self._by_path: dict[str, OperationRecord] = {}
        self._restarted: list[OperationRecord] = []  # The turns that could not go on, and so were started anew.
        self._calls_by_name: dict[str, list[tuple[OperationRecord, OperationRecord]]] | None = None
        self._index(self._saved.released.values())

    def __bool__(self) -> bool:
        return bool(self._saved.released)

    def rewind(self, rewound: Rewound) -> None:
        self._run.emit(rewound)
        self._saved.rewind(rewound)
        self._index(self._saved.released[id] for id in rewound.released if id in self._saved.released)
        self._calls_by_name = None

    def _index(self, records: Iterable[OperationRecord]) -> None:
        for record in records:
            assert record.key
            self._by_digest[record.key.digest][record.id] = record
            self._by_path[record.key.path] = record
            self._run.tree.released_runs.add(record.id)

    def take(self, key: OperationKey) -> OperationRecord | None:
        """The record of the same request: the one that was in this place, or else the earliest."""
        same = self._by_digest.get(key.digest)
        if not same:
            return None
        record = self._by_path.get(key.path)
        if record is None or record.id not in same or changed_reads(record.key, key):
            record = next((each for each in same.values() if not changed_reads(each.key, key)), None)
        if record is None:
            return None
        del same[record.id]
        if not self._can_go_on(record):
            self._restarted.append(record)
            self._calls_by_name = None
            return self.take(key)
        self._saved.reuse(Reused(record.id, key), self._runs.get(record.id))
        self._run.tree.released_runs.discard(record.id)
        return record

    def _can_go_on(self, record: OperationRecord) -> bool:
        """False for a turn that would only fail again from where it stopped, or whose thread has moved on."""
        turn = self._runs.get(record.id)
        is_finished = record.outcome and not (record.is_retried or record.was_cancelled_by_script)
        if turn is None or not turn.messages or is_finished:
            return True
        if isinstance(record.outcome, entries.Error) and not record.outcome.resumable:
            return False
        last_message = self._run.log.last_of(turn.thread_id, "user:message")
        return last_message is not None and last_message.run_id == record.id

    # The guard against a second write

    def unmatched_call(self, name: str) -> OperationRecord | None:
        """A released call of that name which may have taken effect, and which nothing has asked for again."""
        if not self._saved.released:
            return None
        if self._calls_by_name is None:
            self._calls_by_name = self._guarded_calls()
        calls = self._calls_by_name.get(name)
        while calls:
            owner, call = calls[-1]
            if owner.id in self._saved.released:
                return call
            calls.pop()
        return None

    def _guarded_calls(self) -> dict[str, list[tuple[OperationRecord, OperationRecord]]]:
        """Each guarded call, after the released record that it is or is part of. The earliest is last."""
        owners = list(self._saved.released.values()) if self._saved.guards_writes else self._restarted
        found = defaultdict(list)
        for owner in reversed(owners):
            for record in self._with_all_inside(owner):
                if record.is_call and record.call.may_have_run and record.call.status != "denied":
                    found[record.name].append((owner, record))
        return found

    def _with_all_inside(self, record: OperationRecord) -> Iterator[OperationRecord]:
        yield record
        step_id = record.outcome.step_id if isinstance(record.outcome, entries.Step) else None
        for inner in self._by_within.get(step_id or record.id, ()):
            yield from self._with_all_inside(inner)
        if child := self._runs.get(record.id):
            for inner in child.records.values():
                if not inner.within:
                    yield from self._with_all_inside(inner)

    @cached_property
    def _by_within(self) -> dict[str, list[OperationRecord]]:
        found = defaultdict(list)
        for saved in self._runs.values():
            for record in saved.records.values():
                if record.within:
                    found[record.within].append(record)
        return found

    # The end

    def abandon(self) -> None:
        """Closes what still waits among the records that nothing has asked for, so that nobody is left to decide it."""
        for record in self._saved.released.values():
            child = self._runs.get(record.id)
            if child and isinstance(child.end, entries.Paused):
                close_cancelled(self._run.log, record.id, "its script")
            if isinstance(record.opening, entries.WaitStart) and not record.outcome:
                self._run.emit(entries.WaitEnd(record.id, cancelled=True))
            if isinstance(record.opening, entries.Question) and not record.outcome:
                self._run.emit(entries.Answer(ask_id=record.id, cancelled=True))
            if record.call.status == "awaiting_approval":
                closing = entries.CallResult(
                    record.id,
                    ok=False,
                    error="The script no longer asks for it.",
                    cancelled=True,
                    outcome_unknown=record.call.is_repeat,
                )
                self._run.emit(closing)
