"""Decides what a resume releases, and which of the failures among that it tries again."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from axon.core import entries
from axon.core.entries import Rewound
from axon.core.errors import Blocked, DeadlinePassed, PolicyDenied
from axon.runs.durable.records import EventRecord, OperationRecord, Record, SavedRun
from axon.runs.durable.values.stored_errors import is_instance_of

if TYPE_CHECKING:
    from axon.runs.run import Run

_Runs = dict[str, SavedRun]


def first_rewind(run: "Run") -> Rewound | None:
    """What a resume releases before its replay begins: all from the failure on, and whatever is unfinished."""
    saved = run.saved
    runs = run.tree.saved_runs
    was_edited = saved.start is not None and saved.start.source != run.spec.source
    guard = was_edited or (run.tree.mode.force and not run.tree.mode.retry_failed)
    unhandled = [record for record in saved.failure or () if record.id not in saved.handled]
    if run.tree.mode.retry_failed:
        released = _from_first_failure(saved, runs)
        made_good = _made_good(saved, runs).difference(_ids(unhandled))
        candidates = (*(released or ()), *saved.released.values())
        retried = [record for record in candidates if _holds_failure(record, runs) and record.id not in made_good]
    else:
        released = saved.failure
        retried = [record for record in unhandled if _is_retriable(record, runs)]
    if released is None:
        return Rewound((), _ids(retried), guard) if saved.released and (guard or retried) else None
    released = _with_reads_of(retried, released, saved.finished)
    unfinished = [record for record in saved.by_key.values() if record.outcome is None]
    timers = [record for record in unhandled if isinstance(record, EventRecord) and record.stream is None]
    void_events = [*timers, *_void_reads(released, retried, saved)]
    return Rewound(_ids([*released, *unfinished]), _ids([*retried, *void_events]), guard)


def forced_rewind(released: list[Record], saved: SavedRun) -> Rewound:
    """Releases what a forced replay has not asked for."""
    return Rewound(_ids(released), _ids(_void_reads(released, [], saved)), guard=True)


def _from_first_failure(saved: SavedRun, runs: _Runs) -> list[Record] | None:
    """The outcomes from the first failure on, even if the script caught it."""
    first = next((n for n, record in enumerate(saved.finished) if _holds_failure(record, runs)), None)
    if first is not None and len(saved.finished) - first > len(saved.failure or ()):
        return saved.finished[first:]
    return saved.failure


def _is_retriable(record: Record, runs: _Runs) -> bool:
    """Whether it failed, and not by a rejection, a denial, a block or a passed deadline."""
    outcome = record.outcome if isinstance(record, OperationRecord) else None
    if not isinstance(outcome, entries.CallResult | entries.Step | entries.Error) or not outcome.exception:
        return False
    if record.id in runs and runs[record.id].is_durable_script:  # Its own replay tells what is final.
        return True
    return not is_instance_of(outcome.exception, PolicyDenied, Blocked, DeadlinePassed)


def _holds_failure(record: Record, runs: _Runs) -> bool:
    """Whether it can be retried, or is a nested script that caught such a failure."""
    child = runs.get(record.id)
    return _is_retriable(record, runs) or (
        child is not None and any(_holds_failure(each, runs) for each in child.finished)
    )


def _made_good(saved: SavedRun, runs: _Runs) -> set[str]:
    """The ids of the writes that the script has tried again by itself, with success."""
    made_good = set()
    written = set()
    for record in reversed(saved.records.values()):
        if record.key is None:
            continue
        if record.has_succeeded and _holds_write(record, saved, runs):
            written.add(record.request)
        elif record.request in written:
            made_good.add(record.id)
    return made_good


def _holds_write(record: OperationRecord, saved: SavedRun, runs: _Runs) -> bool:
    if child := runs.get(record.id):
        return any(_holds_write(each, child, runs) for each in child.records.values())
    step_id = record.outcome.step_id if isinstance(record.outcome, entries.Step) else None
    return record.is_write or step_id in saved.steps_with_effect


def _with_reads_of(retried: list[Record], released: list[Record], finished: list[Record]) -> list[Record]:
    """A stream that is tried again is read from its start, so the rewind goes back to there."""
    streams = _paths(retried)
    for index, record in enumerate(finished[: len(finished) - len(released)]):
        if isinstance(record, EventRecord) and record.stream in streams:
            return finished[index:]
    return released


def _void_reads(released: list[Record], retried: list[Record], saved: SavedRun) -> list[Record]:
    """The reads of each stream that starts anew, since it failed or was cancelled while the script still read it.

    The script had left a stream if, after its last read and before any failure, the reading task did other work.
    """
    failed = _paths(retried)
    unfinished = failed | _paths(each for each in saved.by_key.values() if each.was_cancelled_by_script)
    void: set[str] = set()
    has_failed: set[str] = set()
    read_by_branch: dict[str, set[str]] = defaultdict(set)
    for record in released:
        if isinstance(record, EventRecord):
            if record.stream in unfinished:
                void.add(record.stream)
                read_by_branch[record.branch].add(record.stream)
        elif record.has_succeeded:
            void -= read_by_branch.pop(record.branch, set()) - has_failed
        elif record.key and record.key.path in failed:
            has_failed.add(record.key.path)
    return [record for record in released if isinstance(record, EventRecord) and record.stream in void]


def _paths(records: Iterable[Record]) -> set[str]:
    return {record.key.path for record in records if isinstance(record, OperationRecord) and record.key}


def _ids(records: Iterable[Record]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(record.id for record in records))
