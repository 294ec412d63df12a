"""What a past run was given, arranged so that a replay of it can be given the same."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

from msgspec import Struct

from axon.contracts.tool import READ_ONLY_EFFECTS
from axon.core import entries
from axon.core.entries import Answer, Call, CallResult, Denied, Entry, OperationKey, Step, Usage, WaitEnd
from axon.core.json import canonical
from axon.runs.durable.identity import changed_reads
from axon.store.log import Thread

T = TypeVar("T")
MAX_COMPARED = 100  # Records, in the search for the one that is most like a request.


class Recorded(Struct, Generic[T], eq=False):
    """One request of the past run, and its outcome. `id` is the `within` of whatever its body did."""

    name: str
    args: Any
    outcome: T
    id: str | None = None
    is_taken: bool = False


class Records(Generic[T]):
    """The past requests of one kind. Each is taken once, the earliest first."""

    def __init__(self) -> None:
        self._by_args: dict[tuple[str, str], deque[Recorded[T]]] = defaultdict(deque)
        self._latest: dict[tuple[str, str], Recorded[T]] = {}
        self._untaken: dict[str, dict[Recorded[T], None]] = defaultdict(dict)  # By name, as an ordered set.

    def add(self, record: Recorded[T]) -> None:
        key = record.name, canonical(record.args)
        self._by_args[key].append(record)
        self._latest[key] = record
        self._untaken[record.name][record] = None

    def take_same(self, name: str, args: Any) -> Recorded[T] | None:
        """The next with those arguments. One that has stood in for another request is still this one's."""
        same = self._by_args.get((name, canonical(args)))
        return self.take(same.popleft()) if same else None

    def latest_same(self, name: str, args: Any) -> Recorded[T] | None:
        """The last with those arguments, whether or not it has been taken."""
        return self._latest.get((name, canonical(args)))

    def take_nearest(self, name: str, args: Any) -> Recorded[T] | None:
        """The untaken one that has the most arguments in common with those."""
        candidates = islice(self._untaken[name], MAX_COMPARED)
        nearest = max(candidates, key=lambda record: _count_equal(record.args, args), default=None)
        return self.take(nearest) if nearest else None

    def untaken(self, name: str) -> Iterator[Recorded[T]]:
        return iter(self._untaken[name])

    def take(self, record: Recorded[T]) -> Recorded[T]:
        record.is_taken = True
        self._untaken[record.name].pop(record, None)
        return record


def _count_equal(recorded: Any, asked: Any) -> int:
    if not (isinstance(recorded, dict) and isinstance(asked, dict)):
        return 0
    return sum(name in recorded and recorded[name] == value for name, value in asked.items())


class Recording:
    """The calls, steps and waits of a past run and of all below it."""

    def __init__(self, past: Sequence[Entry]) -> None:
        self.started_ms = past[0].time.ms
        self.calls: Records[CallResult | Denied] = Records()  # By the tool's id.
        self.steps: Records[Step] = Records()
        self.waits: Records[WaitEnd] = Records()  # By the event's name. A sleep has none.
        self.answers: Records[Answer] = Records()  # They have no name.
        self.threads: dict[str, Thread] = {}  # By a real thread's id and name, a copy of it as it then was.
        self._open: dict[str, entries.Payload] = {}
        self._write_ids: list[str] = []
        self._within: dict[str, str | None] = {}  # By the id of a call or a run, what it is inside.
        self._usage_by_run: dict[str, Usage] = defaultdict(Usage)
        self._bodies: list[Recorded[Any]] = []  # The calls and the steps.
        self._running_sleeps: set[tuple[str, str]] = set()
        for entry in past:
            self._add(entry)

    @property
    def has_unfinished_sleep(self) -> bool:
        """Whether a long `asyncio.sleep` never came to its end, as one that loses a race does not."""
        return bool(self._running_sleeps)

    def take_step(self, name: str, key: OperationKey | None) -> Recorded[Step] | None:
        """The next step of that name with the same inputs. A plain script's has no key to tell those by."""
        for record in self.steps.untaken(name):
            earlier = record.outcome.operation
            if not (key and earlier) or (earlier.digest == key.digest and not changed_reads(earlier, key)):
                return self.steps.take(record)
        return None

    def omitted_writes(self) -> tuple[str, ...]:
        """The ids of the writes that the past run made, and that the replay has no counterpart of."""
        skipped = self._skipped()
        return tuple(id for id in self._write_ids if not self._is_inside(id, skipped))

    def comparable_usage(self) -> Usage:
        """What the past run spent, apart from inside the calls and steps that have been answered from the log."""
        skipped = self._skipped()
        return sum((usage for id, usage in self._usage_by_run.items() if not self._is_inside(id, skipped)), Usage())

    def _skipped(self) -> set[str | None]:
        return {each.id for each in self._bodies if each.is_taken}

    def _is_inside(self, id: str | None, ids: set[str | None]) -> bool:
        while id and id not in ids:
            id = self._within.get(id)
        return id is not None

    def _add(self, entry: Entry) -> None:
        payload = entry.payload
        if isinstance(payload, Call):
            self._open[payload.call_id] = payload
            self._within[payload.call_id] = payload.within or entry.run_id
        elif isinstance(payload, CallResult | Denied):
            self._add_call(payload)
        elif isinstance(payload, Step) and not payload.cancelled:
            record = Recorded(payload.name, None, payload, payload.step_id)
            self.steps.add(record)
            self._bodies.append(record)
        elif isinstance(payload, entries.WaitStart | entries.Question):
            self._open[entry.id] = payload
        elif isinstance(payload, WaitEnd | Answer):
            self._add_wait(payload)
        elif isinstance(payload, entries.Start):
            self._within[entry.run_id] = payload.within or payload.parent_run_id
        elif isinstance(payload, entries.Reply | entries.FailedUsage | entries.Compacted):
            self._usage_by_run[entry.run_id] += payload.usage
        elif isinstance(payload, entries.Timer) and payload.due_ms is not None:
            self._running_sleeps.add((entry.run_id, payload.key))
        elif isinstance(payload, entries.Timer):
            self._running_sleeps.discard((entry.run_id, payload.key))

    def _add_call(self, outcome: CallResult | Denied) -> None:
        call = self._open.get(outcome.call_id)
        if not isinstance(call, Call) or not _is_answer(outcome):
            return
        record = Recorded(call.tool, call.args, outcome, call.call_id)
        self.calls.add(record)
        self._bodies.append(record)
        if call.effect not in READ_ONLY_EFFECTS and isinstance(outcome, CallResult) and outcome.ok:
            self._write_ids.append(call.call_id)

    def _add_wait(self, outcome: WaitEnd | Answer) -> None:
        opening = self._open.get(outcome.ask_id if isinstance(outcome, Answer) else outcome.wait_id)
        if isinstance(opening, entries.WaitStart) and isinstance(outcome, WaitEnd):
            self.waits.add(Recorded(opening.name, None, outcome))
        elif isinstance(opening, entries.Question) and isinstance(outcome, Answer):
            self.answers.add(Recorded("", question_args(opening), outcome))


def question_args(question: entries.Question) -> dict[str, Any]:
    """What a question is known by."""
    return {"message": question.message, "options": list(question.options)}


def _is_answer(outcome: CallResult | Denied) -> bool:
    """Whether it came from the tool or from a person. What the rules or a stop did to a call is not given again."""
    if isinstance(outcome, Denied):
        return outcome.rejected
    return outcome.ok or (outcome.attempts > 0 and not outcome.cut and not outcome.cancelled)
