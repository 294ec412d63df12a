"""What the log holds of a run, and of each thing that it asked for. `journal.py` folds entries into these."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from axon.core import entries
from axon.core.entries import OperationKey, Payload, Usage
from axon.core.errors import clip
from axon.core.json import as_text, to_json
from axon.runs.call_state import CallState

WAIT_FOR_TASKS = "asyncio.wait"  # The name of the step that records which tasks were done.
ITEM = "the item of axon.map"  # Its label's name among what an operation reads.
UNKNOWN = "?"  # An iteration that has nothing to be known by. It is not the same as any other, nor as itself.
TIMEOUT = "timeout"  # The kind of each timer that is not a sleep, as its key has it.
Work = tuple[str, str]  # An iteration, and the label of the item that it is in.
Request = tuple[str, frozenset[tuple[str, str]]]  # Its digest, and what it reads.
_MAX_DESCRIBED = 5
_CAN_BE_CANCELLED = (entries.CallResult, entries.Step, entries.Answer, entries.WaitEnd)


class OperationRecord(Struct, eq=False):
    """What the log holds of a call, a child run, a step, a wait or the sending of an event."""

    id: str
    name: str
    args: Any = None
    key: OperationKey | None = None  # Set if a durable script asked for it.
    outcome: Payload | None = None  # Set once it has one that a replay can give again.
    is_call: bool = False
    is_write: bool = False  # It is a call whose effect is more than to read.
    call: CallState = field(default_factory=CallState)  # A step or a script has one too, as it can need approval.
    within: str | None = None  # The call or step whose body asked for it.
    opening: entries.WaitStart | entries.Question | None = None  # Of a wait that can outlast its process.
    is_retried: bool = False  # It has been released, and its failure is not to be given again.
    ended_at_ms: int = 0  # How long its script had run by the time of its outcome.
    began_after: int = 0  # How many outcomes its script had by the time of its first entry.

    @property
    def branch(self) -> str:
        """The path of the task that asked for it."""
        return branch_of(self.key.path) if self.key else ""

    @property
    def request(self) -> Request:
        assert self.key
        return self.key.digest, frozenset((self.key.reads or {}).items())

    @property
    def step_id(self) -> str | None:
        """For a finished step, the id that the operations in its body are `within`."""
        return self.outcome.step_id if isinstance(self.outcome, entries.Step) else None

    @property
    def has_succeeded(self) -> bool:
        """Whether it has done its work. To wait for other tasks is no work."""
        outcome = self.outcome
        if outcome is None or self.was_cancelled_by_script or self.name == WAIT_FOR_TASKS:
            return False
        if isinstance(outcome, entries.CallResult):
            return outcome.ok
        if isinstance(outcome, entries.Step):
            return outcome.exception is None
        return not isinstance(outcome, entries.Error | entries.Abort | entries.Denied)

    @property
    def was_cancelled_by_script(self) -> bool:
        """Whether its own script gave it up, as a timeout or a failed `TaskGroup` does."""
        if isinstance(self.outcome, entries.Abort):
            return self.outcome.by is None
        return isinstance(self.outcome, _CAN_BE_CANCELLED) and self.outcome.cancelled

    @property
    def is_wait(self) -> bool:
        """Whether it is a sleep, a receive or a question, or a call that a person was asked about."""
        is_ended_wait = isinstance(self.outcome, entries.WaitEnd | entries.Answer)
        return is_ended_wait or self.opening is not None or bool(self.call.request or self.call.decision)

    @property
    def failed_resumably(self) -> bool:
        """Whether it failed for a reason that can be put right, such as a spent budget."""
        return isinstance(self.outcome, entries.CallResult | entries.Error) and self.outcome.resumable

    def describe(self) -> str:
        return describe(self.name, self.args)


class EventRecord(Struct, eq=False):
    """A timer that fired, or an entry that was read from a stream.

    It has a place among the outcomes, but a replay that does not ask for it has not diverged.
    """

    id: str
    branch: str  # The path of the task that had it.
    ended_at_ms: int
    stream: str | None = None  # The path of the operation whose stream was read.
    delta: entries.Read | None = None
    has_passed: bool = False  # Its turn has come in the present replay.

    @property
    def is_timeout(self) -> bool:
        return f"-{TIMEOUT}-" in self.id


Record = OperationRecord | EventRecord


def branch_of(path: str) -> str:
    """The path of the task that an operation's or a timer's path belongs to."""
    branch, dot, _ = path.rpartition(".")
    return branch + dot


def with_ancestors(branch: str) -> list[str]:
    """For "2.1.": "2.1.", "2." and "", which is the script's main task."""
    return [branch, *with_ancestors(parent_of(branch))] if branch else [""]


def parent_of(branch: str) -> str:
    return branch_of(branch.removesuffix("."))


def work_of(key: OperationKey) -> Work:
    """The piece of work that an operation belongs to. If its iteration is unknown, its task stands for that."""
    iteration = f"task {branch_of(key.path)}" if key.iteration == UNKNOWN else key.iteration
    return iteration, item_label(key)


def item_label(key: OperationKey) -> str:
    """The label of the item of `axon.map` that an operation is in, or nothing."""
    return (key.reads or {}).get(ITEM, "")


def paths_of(records: Iterable[Record]) -> set[str]:
    """The paths of the operations among the records."""
    return {record.key.path for record in records if isinstance(record, OperationRecord) and record.key}


def describe(name: str, args: object) -> str:
    """An operation, as a message shows it."""
    return f"{name} {clip(as_text(args), 200)}" if args else name


def describe_events(ends: list[entries.WaitEnd]) -> str:
    """The data of events that were taken, as a message shows it."""
    by_id = {end.event_id: end for end in ends}
    shown = [f"{clip(to_json(end.data).decode(), 100)} ({id})" for id, end in list(by_id.items())[:_MAX_DESCRIBED]]
    return ", ".join(shown) + (f", and {len(by_id) - len(shown):,} more" if len(by_id) > len(shown) else "")


class SavedRun(Struct):
    """What the log holds of one run. `usage` and `tool_calls` include the runs below it."""

    start: entries.Start | None = None
    queued: entries.Queued | None = None
    has_begun: bool = False
    thread_id: str = ""
    end: entries.End | None = None
    end_ids: list[str] = []  # Of all the entries that have closed it.
    usage: Usage = Usage()
    tool_calls: int = 0

    started_ms: int = 0  # Of its latest start.
    last_entry_ms: int = 0
    earlier_duration_ms: int = 0  # The time that it had run before its latest start.
    clock_lead_ms: int = 0  # How far the wall clock, which entries go by, had jumped ahead of that.

    records: dict[str, OperationRecord] = {}  # By id.
    had_side_effect: set[str] = set()  # The ids of the calls and unfinished steps whose bodies wrote, or started a run.
    steps_with_effect: set[str] = set()  # The ids of such steps that have finished.
    unrecorded: list[entries.Unrecorded] = []  # Of a root run in eval mode: those of its whole tree.

    has_waited: bool = False  # It, or a run below it, has had a sleep, a receive or a question.
    taken_events: dict[str, list[entries.WaitEnd]] = {}  # By the id of the wait, or of the call or step around it.

    # A durable script's
    by_key: dict[str, OperationRecord] = {}
    events: dict[str, EventRecord] = {}
    finished: list[Record] = []  # In the order of their outcomes.
    deadlines: dict[str, int] = {}  # When each long sleep is due.
    lacks_timers: bool = False  # It began in log format 1, which has none.
    unfinished_reads: dict[str, list[EventRecord]] = {}  # By branch: those of a message, with no operation since.
    printed: list[str] = []
    failure: list[Record] | None = None  # The outcomes from the start of its failure on, until it is rewound.
    handled: set[str] = set()  # The ids of those among them that are no part of the failure, and that it went on from.
    former_order: list[Record] = []  # The released outcomes, as they were ordered, until the script has a new one.
    released: dict[str, OperationRecord] = {}  # By id. A replay may reuse each, and need not ask for any.
    failed_work: set[Work] = set()  # That of the operations which were part of a failure, and are retried.
    was_rewound: bool = False
    rewound_at_ms: int = 0  # When it was last rewound after a failure. Its timeouts count from there.
    guards_writes: bool = False  # Its code or its path may have changed, so that any released write may be repeated.

    # A turn's
    waiting: entries.Waiting | None = None  # Its message, if that found the thread busy.
    messages: list[entries.UserMessage] = []  # Those that other runs sent are left out.
    code: list[entries.CallInput] = []
    replies: int = 0
    last_message: str = ""
    last_reply: entries.Reply | None = None
    reply_text: str = ""  # Of the last reply, after that of the paused replies which it continues.
    next_reply_text: str = ""  # A message is stored before its reply.
    settled_messages: set[str] = set()  # The ids of those that were stored whole.
    partial_messages: dict[str, int] = {}  # By id, how many times the run had ended before each.

    @property
    def is_open(self) -> bool:
        """Whether it has yet to come to an end of its own."""
        return self.end is None or self.end.cut

    @property
    def is_durable_script(self) -> bool:
        return self.start is not None and self.start.source is not None

    @property
    def duration_ms(self) -> int:
        """The time that it has run, which leaves out the time parked."""
        if self.end:
            return self.end.duration_ms
        return self.earlier_duration_ms + self.last_entry_ms - self.started_ms

    @property
    def outcome_ms(self) -> int:
        """The time of an outcome that is recorded now. Unlike `duration_ms`, it is not set back by a later start."""
        return self.duration_ms + self.clock_lead_ms

    def is_superseded(self, message_id: str) -> bool:
        """Whether it is a partial message whose reply a resume has asked for again, or is about to."""
        earlier_ends = self.partial_messages.get(message_id)
        return earlier_ends is not None and (self.is_open or earlier_ends + 1 < len(self.end_ids))

    def add_record(self, record: OperationRecord) -> None:
        self.records[record.id] = record
        if record.key:
            record.began_after = len(self.finished)
            self.by_key[record.key.path] = record
            self._keep_reads_before(record.key.path)

    def _keep_reads_before(self, path: str) -> None:
        """What a branch has read may have led to this operation, so a replay must give it again."""
        if self.unfinished_reads:
            self.unfinished_reads = {
                branch: reads for branch, reads in self.unfinished_reads.items() if not path.startswith(branch)
            }

    def finish_record(self, record: OperationRecord, outcome: Payload) -> None:
        record.outcome = outcome
        if record.key and record.id not in self.released:
            self._add_to_order(record)
            if self.former_order and not (record.was_cancelled_by_script or record.name == WAIT_FOR_TASKS):
                self.former_order = []

    def _add_to_order(self, record: OperationRecord) -> None:
        record.ended_at_ms = self.outcome_ms
        self.finished.append(record)

    def add_event(self, event: EventRecord) -> None:
        self.events[event.id] = event
        self.finished.append(event)

    def reopen(self) -> None:
        """Takes the end that it came to as only an interruption."""
        if self.end:
            self.end = replace(self.end, cut=True)

    def rewind(self, rewound: entries.Rewound) -> None:
        """Takes records out of the order that a replay must follow."""
        self._keep_order(rewound)
        self.forget(set(rewound.released))
        for id in rewound.released:
            if record := self.records.get(id):
                assert record.key
                self.by_key.pop(record.key.path, None)
                self.released[id] = record
        for id in rewound.retried:
            if record := self.records.get(id):
                record.is_retried = True
        if self.failure is not None or rewound.retried:
            self.rewound_at_ms = self.outcome_ms
        for each in self.failure or ():
            if isinstance(each, OperationRecord) and each.key and each.is_retried and each.id not in self.handled:
                self.failed_work.add(work_of(each.key))
        self.failure = None
        self.was_rewound = True
        self.guards_writes = self.guards_writes or rewound.guard

    def _keep_order(self, rewound: entries.Rewound) -> None:
        """Puts the outcomes that are released ahead of those that are left from an earlier rewind."""
        reusable = set(rewound.released).difference(rewound.retried)
        outdated = {*rewound.released, *rewound.retried}
        retried_streams = paths_of(self.records[id] for id in rewound.retried if id in self.records)
        left = [
            record
            for record in self.former_order
            if record.id not in outdated and not (isinstance(record, EventRecord) and record.stream in retried_streams)
        ]
        self.former_order = [record for record in self.finished if record.id in reusable] + left

    def forget(self, ids: set[str]) -> None:
        """Drops those outcomes from the order."""
        self.finished = [record for record in self.finished if record.id not in ids]
        for id in ids:
            self.events.pop(id, None)

    def reuse(self, reused: entries.Reused, child: "SavedRun | None") -> None:
        """Gives a released record its new place. `child` is the run that it stands for, if it is one."""
        record = self.released.pop(reused.record_id)
        record.key = reused.operation
        self.add_record(record)
        if record.is_retried or record.was_cancelled_by_script:
            record.outcome = None
            record.is_retried = False
            if child:
                child.reopen()
        elif record.outcome:
            self._add_to_order(record)
