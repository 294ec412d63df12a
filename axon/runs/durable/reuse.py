"""Reusing what a script had done after the point that it is rewound to."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

from axon.core import entries
from axon.core.entries import OperationKey, Reused, Rewound
from axon.runs.durable.identity import changed_reads
from axon.runs.durable.own_writes import ANY_TOOL, OwnWrites
from axon.runs.durable.records import UNKNOWN, OperationRecord, Request, work_of
from axon.runs.durable.recovery import close_cancelled
from axon.runs.durable.write_guard import Guarded, WriteGuard
from axon.runs.scope import item_of

if TYPE_CHECKING:
    from axon.runs.run import Run


class ReleasedRecords:
    """The records that a script may ask for again, each once.

    One whose request says what it is about may be reused anywhere. Any other stays with its iteration.
    """

    def __init__(self, run: "Run", running_tasks: Container[str]) -> None:
        self._run = run
        self._running_tasks = running_tasks
        self._saved = run.saved
        self._runs = run.tree.saved_runs
        self.former_paths: dict[str, str] = {}  # By id, where each reused record had been.
        self._by_digest: dict[str, dict[str, OperationRecord]] = defaultdict(dict)
        self._by_iteration: dict[tuple[str, str], dict[str, OperationRecord]] = defaultdict(dict)
        self._by_path: dict[str, OperationRecord] = {}
        self._guard = WriteGuard(run.saved)
        self._own_writes: OwnWrites | None = None  # It is set while both guards are up to date.
        # The script's operation that the running code is part of. A nested script has a variable of its own.
        self._operation: ContextVar[OperationKey | None] = ContextVar("axon.operation", default=None)
        self._from_earlier_rewinds = set(self._saved.released)
        self._index(self._saved.released.values())

    def __bool__(self) -> bool:
        return bool(self._saved.released)

    def rewind(self, rewound: Rewound) -> None:
        self._run.emit(rewound)
        self._saved.rewind(rewound)
        self._index(self._saved.released[id] for id in rewound.released if id in self._saved.released)
        self._own_writes = None

    def _index(self, records: Iterable[OperationRecord]) -> None:
        for record in records:
            assert record.key
            self._by_digest[record.key.digest][record.id] = record
            self._by_iteration[record.key.digest, record.key.iteration][record.id] = record
            self._by_path[record.key.path] = record
            self._run.tree.released_runs.add(record.id)

    def take(self, key: OperationKey, *, is_constant: bool, is_as_before: bool) -> OperationRecord | None:
        """The record of the same request, if there is one that is sure to belong here.

        Args:
            is_constant: The script's call names no variable.
            is_as_before: The script has the same code as before the rewind, and has had the same outcomes so far.
        """
        if not self._by_digest.get(key.digest):
            return None
        record = self._of_this_iteration(key, is_as_before) or self._of_any_iteration(key, is_constant)
        if record is None:
            return None
        assert record.key
        del self._by_digest[key.digest][record.id]
        del self._by_iteration[key.digest, record.key.iteration][record.id]
        self.former_paths[record.id] = record.key.path
        if not self._can_go_on(record):
            return self.take(key, is_constant=is_constant, is_as_before=is_as_before)
        self._saved.reuse(Reused(record.id, key), self._runs.get(record.id))
        self._run.tree.released_runs.discard(record.id)
        return record

    def in_place(self, key: OperationKey) -> OperationRecord | None:
        """The released record of the same request in the same place. It is not taken."""
        record = self._by_path.get(key.path)
        return record if record and record.id in self._by_digest.get(key.digest, ()) else None

    def _of_this_iteration(self, key: OperationKey, is_as_before: bool) -> OperationRecord | None:
        here = self.in_place(key)
        if here and is_as_before and here.id not in self._from_earlier_rewinds and not changed_reads(here.key, key):
            return here
        if key.iteration == UNKNOWN:
            return None
        return self._first_among(self._by_iteration.get((key.digest, key.iteration), {}), key)

    def _of_any_iteration(self, key: OperationKey, is_constant: bool) -> OperationRecord | None:
        record = self._first_among(self._by_digest[key.digest], key)
        if record is None or isinstance(record.outcome, entries.Sent):  # An event is never sent again.
            return record
        if not (is_constant or record.request in self._repeated_requests or self._holds_wait(record)):
            return record
        if not self._saved.guards_writes:  # It may belong here after all, and then what follows is done over again.
            self.rewind(Rewound((), (), guard=True))
        return None

    def _first_among(self, same: dict[str, OperationRecord], key: OperationKey) -> OperationRecord | None:
        """The one that was in this place, or else the earliest."""
        record = self._by_path.get(key.path)
        if record and record.id in same and not changed_reads(record.key, key):
            return record
        return next((each for each in same.values() if not changed_reads(each.key, key)), None)

    @cached_property
    def _repeated_requests(self) -> set[Request]:
        """Those that the script has made in more than one iteration."""
        iterations = defaultdict(set)
        for record in self._saved.records.values():
            if record.key:
                iterations[record.request].add(record.key.iteration)
        return {request for request, found in iterations.items() if len(found) > 1}

    def _holds_wait(self, record: OperationRecord) -> bool:
        """Whether a person, an event or the clock had a part in it."""
        child = self._runs.get(record.id)
        has_waited = child is not None and child.has_waited
        return has_waited or any(each.is_wait for each in self._with_all_inside(record)) or any(self._events_in(record))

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

    def note_request(self, key: OperationKey) -> None:
        if self._saved.released:
            self._operation.set(key)

    def note_task_end(self, path: str) -> None:
        if self._own_writes:
            self._own_writes.note_task_end(path)

    def expect_items(self, labels: list[str]) -> None:
        """A batch of those items has begun. Each will ask for its own records."""
        self._guard.expect_items(labels)

    def unmatched_call(self, name: str) -> OperationRecord | None:
        """A released call that a new one of that name might repeat: it may have taken effect, and is unmatched."""
        if not self._saved.released:
            return None
        own_writes = self._update_guards()
        key = self._operation.get()
        item = item_of(self._run)
        if key and not self._saved.guards_writes:
            found = own_writes.of_same_work(name, key)
            work = work_of(key)
            if found or (any(work) and work in self._saved.failed_work):  # An iteration that never got to its write.
                return found
            if not item:
                return own_writes.of_same_task(name, key)
        found = self._guard.unmatched_call(name, item.label if item else "")
        if key and not found and self._run.is_edited and not self._run.tree.mode.force:
            return own_writes.of_same_work(ANY_TOOL, key)  # The new code may do with this tool what another has done.
        return found

    def fallback_for(self, record: OperationRecord) -> OperationRecord | None:
        """For a caught failure that is being retried: a call of its tool that the same piece of work made next."""
        if not (self._run.tree.mode.retry_failed and record.key and record.id in self.former_paths):
            return None
        return self._update_guards().of_same_work(record.name, record.key)

    def _update_guards(self) -> OwnWrites:
        if self._own_writes is None:
            calls = list(self._guarded_calls())
            self._guard.watch(calls)
            self._own_writes = OwnWrites(self._saved, self._running_tasks, calls)
        return self._own_writes

    def _guarded_calls(self) -> Iterator[Guarded]:
        """Each guarded call, after the released record that it is or is part of."""
        for owner in self._saved.released.values():
            for record in self._with_all_inside(owner):
                if record.is_call and record.call.may_have_run and record.call.status != "denied":
                    yield owner, record

    def _with_all_inside(self, record: OperationRecord) -> Iterator[OperationRecord]:
        yield record
        for inner in self._by_within.get(record.step_id or record.id, ()):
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

    # Events that were taken

    def events_left(self, name: str | None = None) -> list[entries.WaitEnd]:
        """Those that released records had taken. With a `name`, only those of the script's own receives of it."""
        records = self._saved.released.values()
        asked = [record for record in records if name is None or (record.opening and record.args == name)]
        return [end for record in asked for end in self._events_in(record)]

    def _events_in(self, record: OperationRecord) -> Iterator[entries.WaitEnd]:
        for each in self._with_all_inside(record):
            yield from self._saved.taken_events.get(each.step_id or each.id, ())
            if child := self._runs.get(each.id):
                for ends in child.taken_events.values():
                    yield from ends

    @property
    def has_only_earlier_records(self) -> bool:
        """Whether all that is left had been released before this process began."""
        return self._from_earlier_rewinds.issuperset(self._saved.released)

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
