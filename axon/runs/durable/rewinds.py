"""Decides what a resume releases, and which of the failures among that it tries again."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from axon.core import entries
from axon.core.entries import Rewound
from axon.core.errors import Blocked, DeadlinePassed, PolicyDenied
from axon.runs.durable.records import EventRecord, OperationRecord, Record, SavedRun, paths_of, with_ancestors
from axon.runs.durable.values.stored_errors import is_instance_of

if TYPE_CHECKING:
    from axon.runs.run import Run

_Runs = dict[str, SavedRun]


def first_rewind(run: "Run") -> Rewound | None:
    """What a resume releases before its replay begins: all from the failure on, and whatever is unfinished."""
    saved = run.saved
    runs = run.tree.saved_runs
    mode = run.tree.mode
    guard = run.is_edited or (mode.force and not mode.retry_failed)
    released = saved.failure
    retried = [
        record
        for record in saved.failure or ()
        if record.id not in saved.handled and (_is_timer(record) or _is_retriable(record, runs))
    ]
    if mode.retry_failed:
        caught = _caught_failures(saved, runs)
        retried += caught
        released = _back_to_first_of(caught, released or [], saved) or released
    if released is None:
        return Rewound((), _ids(retried), guard) if saved.released and (guard or retried) else None
    reads = _void_reads(released, retried, saved)
    released = _back_to_first_of(reads, released, saved)  # A stream that starts anew is read from its start.
    unfinished = [record for record in saved.by_key.values() if record.outcome is None]
    return Rewound(_ids([*released, *unfinished]), _ids([*retried, *reads]), guard)


def forced_rewind(released: list[Record], saved: SavedRun) -> Rewound:
    """Releases what a forced replay has not asked for."""
    return Rewound(_ids(released), _ids(_void_reads(released, [], saved)), guard=True)


def _back_to_first_of(records: list[Record], released: list[Record], saved: SavedRun) -> list[Record]:
    """Extends the last outcomes, which are `released`, back to the first of those records."""
    ids = set(_ids(records))
    earlier = saved.finished[: len(saved.finished) - len(released)]
    first = next((number for number, record in enumerate(earlier) if record.id in ids), None)
    return released if first is None else saved.finished[first:]


def _is_timer(record: Record) -> bool:
    return isinstance(record, EventRecord) and record.stream is None


def _is_retriable(record: Record, runs: _Runs) -> bool:
    """Whether it failed, and not by a rejection, a denial, a block or a passed deadline."""
    outcome = record.outcome if isinstance(record, OperationRecord) else None
    if not isinstance(outcome, entries.CallResult | entries.Step | entries.Error) or not outcome.exception:
        return False
    if record.id in runs and runs[record.id].is_durable_script:  # Its own replay tells what is final.
        return True
    return not is_instance_of(outcome.exception, PolicyDenied, Blocked, DeadlinePassed)


def _caught_failures(saved: SavedRun, runs: _Runs) -> list[Record]:
    """All that `--retry-failed` retries: failures, nested scripts that have any, and timeouts that cut work off."""
    made_good = _made_good(saved, runs)
    failures: list[Record] = []
    last_timeouts: dict[str, EventRecord] = {}  # By task, until that task has gone on.
    for record in (*saved.finished, *saved.released.values()):
        if isinstance(record, EventRecord):
            if record.is_timeout:
                last_timeouts[record.branch] = record
        elif record.id in made_good:
            continue
        elif _is_retriable(record, runs) or (record.id in runs and _caught_failures(runs[record.id], runs)):
            failures.append(record)
        elif record.was_cancelled_by_script and record.id not in saved.released and not record.is_wait:
            failures += [last_timeouts[task] for task in with_ancestors(record.branch) if task in last_timeouts]
        elif record.has_succeeded:
            last_timeouts.pop(record.branch, None)
    return failures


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
    return record.is_write or record.step_id in saved.steps_with_effect


def _void_reads(released: list[Record], retried: list[Record], saved: SavedRun) -> list[Record]:
    """The reads of each stream that starts anew, since it failed or was cancelled while the script still read it.

    The script had left a stream if, after its last read and before any failure, the reading task did other work.
    """
    failed = paths_of(retried)
    unfinished = failed | paths_of(
        each for each in released if isinstance(each, OperationRecord) and each.was_cancelled_by_script
    )
    void: set[str] = set()
    has_failed: set[str] = set()
    read_by_branch: dict[str, set[str]] = defaultdict(set)
    for record in saved.finished:
        if isinstance(record, EventRecord):
            if record.stream in unfinished:
                void.add(record.stream)
                read_by_branch[record.branch].add(record.stream)
        elif record.has_succeeded:
            void -= read_by_branch.pop(record.branch, set()) - has_failed
        elif record.key and record.key.path in failed:
            has_failed.add(record.key.path)
    return [record for record in saved.finished if isinstance(record, EventRecord) and record.stream in void]


def _ids(records: Iterable[Record]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(record.id for record in records))
