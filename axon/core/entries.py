"""Entries: the typed events of a thread, the same in Python and in JSON."""

from hashlib import sha256
from typing import Any, Generic, Literal, TypeVar, Union, get_args

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import force_setattr

from axon.core.errors import ErrorCode
from axon.core.settings import Budget

RunKind = Literal["script", "turn", "tool", "fork"]
Caller = Literal["model", "script", "tool", "prompt", "user", "mcp"]
Stop = Literal["end", "length", "refused", "pause"]
WaitKind = Literal["approval", "question", "timer", "event", "thread"]
Decider = Literal["operator", "principal"]
Role = Literal["operator", "principal", "expiry"]
Handling = Literal["refused", "ran", "substituted"]
CLIENT = "client"  # The "model" of a reply that a client supplied as history.


class Usage(Struct, frozen=True, gc=False):
    """The tokens and dollars of one or more model requests.

    `input_tokens` includes both kinds of cached token, and `output_tokens` includes `reasoning_tokens`.
    `cost_usd` is None if a price is unknown.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = 0.0
    reasoning_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.reasoning_tokens + other.reasoning_tokens,
        )


class Attachment(Struct, frozen=True):
    """An image or a PDF, for a model to see."""

    name: str
    media_type: str
    data: bytes


class AttachmentRef(Struct, frozen=True):
    """A file of a user's message. The log keeps its bytes apart, under their SHA-256 `digest`.

    It has them `inline` on its way to the log, and in an entry of format 1. Its size and digest then follow from them.
    """

    name: str
    media_type: str
    size: int = 0
    digest: str = ""
    inline: bytes | UnsetType = field(default=UNSET, name="data")

    def __post_init__(self) -> None:
        if self.inline is not UNSET and not self.digest:
            force_setattr(self, "size", len(self.inline))
            force_setattr(self, "digest", sha256(self.inline).hexdigest())


class ModelCall(Struct, frozen=True):
    """A call as the model asked for it. With a `fault`, its arguments were unusable and it never runs."""

    call_id: str
    name: str
    args: dict[str, Any]
    fault: str | None = None
    wire_id: str = ""
    extra: dict[str, Any] | None = None


class OperationKey(Struct, frozen=True, omit_defaults=True):
    """Where a durable script asked for something, and a digest of what it asked for.

    `reads` has, by name, a digest of each further value that it depends on, such as a variable that a step reads.
    `iteration` is a digest of where in its loops the script was. Only a rewind compares that.
    """

    path: str = field(name="key")
    digest: str
    reads: dict[str, str] | None = None
    iteration: str = ""


class ExactValue(Struct, frozen=True, omit_defaults=True):
    """What a durable script needs, beside a value's JSON, to get that value back with its types.

    With no `form`, the JSON is exact. With a `problem`, the value could not be stored.
    """

    form: Any = None
    problem: str | None = None


class ChangedArgument(Struct, frozen=True):
    """An argument as a step's function left it, with a digest of that."""

    index: int
    digest: str
    data: Any
    exact: ExactValue


class Read(Struct, frozen=True, array_like=True):
    """A delta that a durable script has read."""

    type: str
    id: str
    text: str


class ErrorInfo(Struct, frozen=True):
    """An exception, with its classes from the most particular on."""

    types: tuple[str, ...]
    message: str
    args: list[Any]
    attributes: dict[str, Any]
    cause: "ErrorInfo | None"
    members: tuple["ErrorInfo", ...]
    exact: Any = None  # Its arguments and attributes with their types. Format 1 has none.


class WaitSummary(Struct, frozen=True):
    """What a run waits for, and until when. `name` is the tool's or the event's, or the start of the question."""

    id: str
    kind: WaitKind
    name: str
    due_ms: int | None


class ItemFailure(Struct, frozen=True):
    """An item of a batch that has failed. `thread_id` is that of its requests."""

    index: int
    item: str
    error: str
    thread_id: str


class Tick(Struct, frozen=True):
    """One firing of a schedule, which is known by what it runs and when. Those outlast a change of its name."""

    job_digest: str = field(name="work")
    times: str
    ms: int


class Evaluation(Struct, frozen=True, omit_defaults=True):
    """Puts a tree in eval mode, in which it changes nothing real. `fakes` has a result for a tool, by its name."""

    fakes: dict[str, Any] = {}
    has_replays: bool = False  # Its root run is the batch that replays past runs.
    part_of: str | None = None  # The eval that started it, if it is a root run of its own, as a replay is.
    runs_plain_scripts: bool = True
    has_file: bool = False  # Its root run is that of a file in evals/.


class LaunchOptions(Struct, frozen=True, omit_defaults=True):
    """How a root run was started, beyond the project's settings. A resume keeps it."""

    workdir: str | None = None
    model: str | None = None
    any_lifecycle: bool = False
    exclusive: bool = False
    lock: str | None = None
    limits: Budget = Budget()
    stdin: str | None = None
    cwd: str = ""  # The caller's folder.
    agents: tuple[str, ...] = ()  # The folders that agents are looked for in, in order.
    caller: Caller = "user"  # Of a call that is a run of its own.
    attended: bool = False  # Its caller was its host, over the control API.
    queued: bool = False
    schedule: str | None = None
    tick: Tick | None = None
    # Digests of the Idempotency-Key that it came with, and of the request.
    idempotency: tuple[str, str] | None = field(default=None, name="once")
    root: str = ""  # The project's folder, which may be elsewhere for whoever carries the run on.
    own_words: tuple[str, ...] = ()  # Digests of the strings in its arguments that its principal wrote.
    visit: str | None = None  # The anonymous HTTP request that its thread names are limited to.
    own_threads: tuple[str, ...] = ()  # Digests of the strings in its arguments that its principal gave as threads.
    served: bool = False  # A server or a worker runs this durable script, and resumes it after a restart.
    about: str | None = None  # The run that it announces or is made from. It is deleted along with that one.
    stays: bool = False  # Its process sits out its waits, and does not park it.
    context: dict[str, Any] = {}  # What the application knows of its principal: `axon.context`.
    evaluation: Evaluation | None = None


# The keys that some fields have had in the log since format 1.
_STORED_NAMES = {
    "launch": "setup",
    "operation": "mark",
    "exception": "fault",
    "durable": "lasts",
    "not_replayed": "aside",
}


class Payload(Struct, frozen=True, rename=_STORED_NAMES):
    """What an entry of some type holds."""


PayloadT = TypeVar("PayloadT", bound=Payload)


class Start(Payload, frozen=True):
    """Opens a run, or opens it again on a resume.

    `within` is the call or step whose body started it. A `concealed` run is hidden from its principal.
    """

    kind: RunKind
    name: str
    parent_run_id: str | None
    args: Any = None
    within: str | None = None
    operation: OperationKey | None = None
    resumable: bool = False
    source: str | None = None
    budget: Budget | None = None
    launch: LaunchOptions | None = None
    principal: str | None = None
    locks: tuple[str, ...] = ()  # No other run with one of these names goes on until this one has ended.
    concealed: bool = False
    exact: ExactValue | None = None  # Of a durable script's `args`.


class UserMessage(Payload, frozen=True):
    """A prompt. Its text and its attachments are the project's, unless they are marked as the principal's own."""

    content: str
    attachments: tuple[AttachmentRef, ...] = ()
    schema: dict[str, Any] | None = None
    from_user: bool = False
    files_from_user: bool = False
    repair: bool = False  # Axon wrote it, to have the model correct a reply that does not fit `output=`.
    sent_by: str | UnsetType = UNSET  # The run whose `user:waiting` it was, if it had to wait for its thread.
    client_id: str | UnsetType = UNSET  # The id that a chat's front end gave it.


class Waiting(Payload, frozen=True):
    """A message that a busy thread has accepted. A steer has the `terms` that a turn must have for it to join."""

    message: UserMessage
    terms: dict[str, str] | None = None
    durable: bool = False  # Its run can be carried on after a stop.


class Joined(Payload, frozen=True):
    """Another turn has read the run's waiting message, as the entry `message_id`. The run ends as that turn does."""

    turn_id: str
    message_id: str
    durable: bool = False


class Queued(Start, frozen=True):
    """Stands for a run in the queue. It has all that a worker needs to start it."""

    message: UserMessage | None = None
    screened: bool = False  # `on_input` has seen the message.


class Text(Payload, frozen=True):
    """Text from a model. As it stands, it is the payload of a delta."""

    content: str


class AgentMessage(Text, frozen=True, omit_defaults=True):
    """What the model said. It is `partial` if the reply was stopped or broken off, and then no `Reply` follows."""

    partial: bool = False


class Thinking(Text, frozen=True):
    """The model's reasoning, as far as its provider shows that."""


class Instructions(Payload, frozen=True):
    """The system prompt as rendered for this thread, with a digest of the files that it came from."""

    content: str
    source: str
    notes: tuple[str, ...] = ()  # What was left out of it, and why.
    replaces: "Instructions | None" = None  # If this is one request's own: the thread's, to come back after it.


class Compacted(Payload, frozen=True):
    """A summary now stands for the messages up to `through_seq`. The rest is what a model still needs from them."""

    summary: str
    through_seq: int
    model: str
    usage: Usage
    duration_ms: int
    instructions: Instructions
    request: UserMessage | None = None
    tools: tuple[str, ...] = ()
    longest_result: int = 0  # In bytes. If it is set, the results that stay are cut to it.


class Withheld(Payload, frozen=True):
    """A model took a request only without this content, so for that model a note stands for it from now on.

    Content is named by the `seq` of the message or reply that it belongs to.
    """

    model: str
    error: str
    reasoning: bool = False  # Of all the replies so far.
    files: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    messages: tuple[int, ...] = ()


class Forked(Payload, frozen=True):
    """The thread begins with a copy of `source`, up to the message `before`.

    With a `chat_id`, it is that `version` of the chat whose first thread has that id.
    """

    source: str
    before: str | None
    chat_id: str | None = None
    version: int = 1


class Artifact(Struct, frozen=True):
    """A file in a turn's artifacts folder."""

    path: str
    size: int


class Artifacts(Payload, frozen=True):
    """What the artifacts folder held at the end of a turn."""

    files: tuple[Artifact, ...]


class AgentsMd(Payload, frozen=True):
    """An AGENTS.md, by its path from the workdir. With no content, it is gone."""

    path: str
    content: str


class FileVersion(Payload, frozen=True):
    """A file as a model's call read it or left it. `digest` is None if there was no file.

    It is `known_at_once` if the model's next call can rest on it, with no request in between.
    """

    path: str
    digest: str | None
    tool: str
    wrote: bool
    known_at_once: bool


class Reply(Payload, frozen=True):
    """Closes one model request. `extra` is what only the provider that sent it can read."""

    model: str
    stop: Stop
    calls: tuple[ModelCall, ...]
    usage: Usage
    duration_ms: int
    extra: dict[str, Any] | None = None
    refusal: str | None = None  # The provider's reason, if it refused and gave one apart from the text.


class FailedUsage(Payload, frozen=True):
    """What is charged for an attempt that may have been billed, but gave no reply to keep."""

    model: str
    usage: Usage


class Retrying(Payload, frozen=True):
    """Says that a model request failed and will be made again. The deltas so far are void."""

    attempt: int
    status: int | None
    delay_ms: int
    model: str  # The next to try.
    error: str
    failed_model: str = ""


class Call(Payload, frozen=True):
    """Opens a tool call. `within` is the call or step whose body makes it."""

    call_id: str
    tool: str
    name: str
    args: Any
    effect: str
    caller: Caller
    within: str | None = None
    operation: OperationKey | None = None


class CallStart(Payload, frozen=True):
    """Says that a call goes ahead, after an approval or a resume."""

    call_id: str


class CallRetry(Payload, frozen=True):
    """Says that an idempotent tool failed, and will be tried again."""

    call_id: str
    attempt: int
    delay_ms: int
    error: str


class CallResult(Payload, frozen=True):
    """Closes a call. It is `cut` if the whole run was stopped, and `cancelled` if its caller gave it up."""

    call_id: str
    ok: bool
    data: Any = None
    error: str | None = None
    duration_ms: int = 0
    attempts: int = 0
    cut: bool = False
    cancelled: bool = False
    exception: ErrorInfo | None = None
    outcome_unknown: bool = False  # It was stopped after it had begun, so it may have taken effect.
    resumable: bool = False  # It never began, for a reason that can be put right.
    interpreter_reset: bool = False  # In code mode, the variables of earlier code are gone.
    exact: ExactValue | None = None  # Of `data`, for a durable script.
    traceback: str | UnsetType = UNSET  # Of what the author's code raised. It is for the operator alone.
    stand_in: Literal["log", "fake"] | UnsetType = UNSET  # In an eval: where it came from, as the tool did not run.


class CallInput(Payload, frozen=True):
    """A piece of a model's code, in code mode. `clock_ms` is the time that the code sees."""

    call_id: str
    code: str
    clock_ms: int


class CallOutput(Payload, frozen=True):
    """Output of a call that is still going on."""

    call_id: str
    data: Any


class CallStdout(CallOutput, frozen=True):
    """A tool's prints or progress, or a command's standard output."""


class CallStderr(CallOutput, frozen=True):
    """A command's standard error."""


class Denied(Payload, frozen=True):
    """Closes a call that was refused, in place of a result."""

    call_id: str
    tool: str
    layer: str
    rule: str
    rejected: bool = False  # By a person or by an expiry, and not by a rule.


class ApprovalRequested(Payload, frozen=True):
    """Asks whether a call may go ahead. With no `approval_id`, nobody could be asked."""

    approval_id: str | None
    call_id: str
    tool: str
    args: Any
    layer: str
    rule: str
    expires_ms: int | None = None
    diff: str | None = None  # What an edit would change.
    durable: bool = True  # Whether it can still be decided once its run has stopped.
    repeat: bool = False  # It asks because the call was cut off, and may have taken effect.
    signature: str | None = None  # A digest of the tool's parameters.
    decider: Decider = "operator"  # With "principal", the run's own principal may decide, as may the operator.
    name: str = ""  # The tool's name, as its caller knows it.


class Decision(Payload, frozen=True):
    """A person's answer to an approval, or its expiry. `done` says that a cut-off call took effect, with `result`."""

    approval_id: str
    call_id: str
    approved: bool
    by: str
    reason: str | None
    done: bool = False
    result: Any = None
    role: Role = "operator"  # By what right it was decided. `by` is only a label.


class Step(Payload, frozen=True):
    """The outcome of an `axon.step`, or of other work that a durable script does once."""

    name: str
    value: Any
    duration_ms: int = 0
    cancelled: bool = False
    exception: ErrorInfo | None = None
    operation: OperationKey | None = None
    exact: ExactValue | None = None  # Of `value`, for a durable script.
    step_id: str | None = None  # The `within` of the calls that its function made.
    changed: tuple[ChangedArgument, ...] = ()


class Timer(Payload, frozen=True):
    """A timer of a durable script has fired or, with `due_ms`, a long sleep has begun."""

    key: str
    due_ms: int | None = None


class StreamRead(Payload, frozen=True):
    """A durable script has read entries of a stream, from number `first` on. None stands for a stored entry.

    `stream` is the path of the operation that started the stream, and `branch` that of the task which read it.
    """

    stream: str
    branch: str
    first: int
    items: tuple[Read | None, ...]


class Rewound(Payload, frozen=True):
    """A durable script no longer has to ask for the `released` records in their places. It may reuse each once.

    The failures, timers and reads among them that are `retried` are not given again. With `guard`, a write that may
    repeat one asks.
    """

    released: tuple[str, ...]
    retried: tuple[str, ...]
    guard: bool


class Reused(Payload, frozen=True):
    """A released record has a new place."""

    record_id: str
    operation: OperationKey


class Question(Payload, frozen=True):
    """A script's `axon.ui.ask`. It has `options`, or else the `schema` of its answer."""

    message: str
    options: tuple[str, ...]
    timeout: float | None
    waits: bool = False  # It waits for an answer, since its run has a host or it is `durable`.
    schema: dict[str, Any] | None = None
    durable: bool = False  # It can still be answered once its run has stopped.
    due_ms: int | None = None
    operation: OperationKey | None = None


class AnswerGiven(Payload, frozen=True):
    """A person's answer to a question: the index of an `option`, or else a `value`."""

    ask_id: str
    by: str
    option: int | None = None
    value: Any = None


class Answer(Payload, frozen=True):
    """The outcome of a question. `"timeout" in answer` tells which outcome it is."""

    selected: Any = None
    timeout: bool = False
    unavailable: bool = False
    ask_id: str = ""
    cancelled: bool = False
    operation: OperationKey | None = None
    exact: ExactValue | None = None  # Of `selected`, for a durable script.

    def __repr__(self) -> str:
        flags = [f"{name}=True" for name in ("timeout", "unavailable", "cancelled") if getattr(self, name)]
        return f"Answer({', '.join(flags) or f'selected={self.selected!r}'})"

    def __contains__(self, outcome: str) -> bool:
        if outcome == "selected":
            return self.selected is not None
        return outcome in ("timeout", "unavailable") and getattr(self, outcome)


class WaitStart(Payload, frozen=True):
    """Opens an `axon.sleep`, or an `axon.receive` of the event `name`. The entry's id is the wait's."""

    kind: Literal["timer", "event"]
    name: str
    due_ms: int | None
    durable: bool  # It outlasts a stop of its run.
    operation: OperationKey | None = None
    accepts: str = ""  # A digest of the type that the event must have.


class WaitEnd(Payload, frozen=True):
    """Closes a sleep or a receive. With `event_id`, it takes that event. Otherwise it was cancelled, or came due."""

    wait_id: str
    cancelled: bool = False
    event_id: str | None = None
    sender: str | None = None
    data: Any = None
    exact: ExactValue | None = None  # Of `data`, for a durable script.
    within: str | None = None
    operation: OperationKey | None = None


class SetAside(Payload, frozen=True):
    """An event or an answer does not fit the type that a wait asks for. The wait goes on."""

    wait_id: str
    reason: str
    event_id: str | None = None


class Sent(Payload, frozen=True):
    """An event, as it was sent."""

    event_id: str
    name: str
    data: Any
    key: str | None
    sender: str
    within: str | None = None
    operation: OperationKey | None = None


class Progress(Payload, frozen=True):
    """How far an `axon.map` has got. `done` counts the items that have succeeded, and `cost_usd` is its run's.

    `failures` are those since the last entry of the batch, or all so far if it `starts_over`, as after a resume.
    """

    batch: str
    name: str
    total: int
    done: int
    failed: int
    cost_usd: float | None
    seconds_left: float | None
    failures: tuple[ItemFailure, ...] = ()
    starts_over: bool = False
    has_stopped: bool = False  # No item is being worked on any more, whether or not all have been.


class Unrecorded(Payload, frozen=True):
    """A case of an eval has asked for something that has no recorded answer. With a `refusal`, that fails the case.

    `recorded_args` are those of the call whose result was `substituted`.
    """

    case: str
    name: str
    args: Any
    handling: Handling
    refusal: str | None = None
    recorded_args: Any = None


class Charged(Payload, frozen=True):
    """What a root run that an eval has started has used. It counts against the eval's budget."""

    run_id: str
    usage: Usage


class Replayed(Payload, frozen=True):
    """A past run has been replayed. It quotes neither run, since they may be erased and the eval not.

    `usage_before` is what the original spent on the work that was done again. `omitted` has the ids of its writes that
    the replay did not ask for. The verdicts are a judge's, where it has given one.
    """

    original_id: str
    replay_id: str
    usage_before: Usage
    omitted: tuple[str, ...] = ()
    passed_before: bool | None = None
    passed_after: bool | None = None
    failed_judge_id: str | None = None  # A run of the judge's that gave none.


class Printed(Payload, frozen=True):
    """What a script printed. A step's prints are `not_replayed`."""

    data: str
    not_replayed: bool = False


class Streamed(Payload, frozen=True):
    """A route has sent the run to its principal. With `output`, that includes what the run returns."""

    output: bool


class Closed(Payload, frozen=True):
    """Ends an HTTP stream that cannot wait for its run's end. It is not stored."""

    reason: str


class _Ending(Payload, frozen=True, kw_only=True):
    """Holds the one field of `End` that is given by keyword, so that the fields of its subclasses need no default."""

    cut: bool = False


class End(_Ending, frozen=True):
    """Closes a run. It is `cut` if the run was stopped from outside, and did not come to an end of its own."""

    usage: Usage
    duration_ms: int

    @property
    def status(self) -> str:
        """The state that it leaves its run in."""
        return "succeeded"


class Complete(End, frozen=True):
    """Closes a run that succeeded. Only format 1 sets `streamed`, in place of a `stream:opened` entry."""

    output: Any
    text: str | None = None
    streamed: bool = False
    exact: ExactValue | None = None  # Of `output`, for a durable parent.


class Paused(End, frozen=True):
    """Closes a run that has parked. A root run's has its `approvals`, and the first of all its `waits`."""

    reason: str
    approvals: tuple[str, ...]
    waits: tuple[WaitSummary, ...] = ()
    needs_approval: bool = True

    @property
    def status(self) -> str:
        return "awaiting_approval" if self.needs_approval else "waiting"


class Abort(End, frozen=True):
    """Closes a run that was cancelled or interrupted."""

    reason: str
    interrupted: bool = False
    by: str | None = None  # Who cancelled it from outside.
    crashes: int = 0  # How many times in a row its process has died, with no progress in between.

    @property
    def status(self) -> str:
        return "interrupted" if self.interrupted else "cancelled"


class Error(End, frozen=True):
    """Closes a run that failed."""

    error: str
    error_type: str  # For people. Behaviour goes by `error_code` and `resumable`.
    exception: ErrorInfo | None = None
    error_code: ErrorCode = "error"
    resumable: bool = False
    model: str | None = None  # The model that was given up on, if that ended the run.
    is_outage: bool = False  # That model's provider was down or busy, which says nothing of the request.
    failed_after: int | None = None  # How many outcomes a durable script had been given before the failure began.
    failed_with: tuple[int, ...] | None = None  # The numbers of its outcomes that are part of the failure.

    @property
    def status(self) -> str:
        return "rejected" if self.error_code == "rejected" else "failed"


class Time(Struct, frozen=True, gc=False):
    """When an entry was made, and its place in its thread."""

    ms: int
    seq: int


T_co = TypeVar("T_co", bound=str, covariant=True)
P_co = TypeVar("P_co", bound=Payload, covariant=True)


class Event(Struct, Generic[T_co, P_co], frozen=True, gc=False):
    """An entry of one type. `Entry` is the union of them all."""

    id: str
    type: T_co
    thread_id: str
    run_id: str
    time: Time
    payload: P_co


# A type checker narrows this union on `entry.type == "..."`.
Entry = Union[  # noqa: UP007 - A chain of `|` builds every union on the way.
    Event[Literal["pathway:queued"], Queued],
    Event[Literal["pathway:start"], Start],
    Event[Literal["thread:instructions"], Instructions],
    Event[Literal["thread:guidance"], AgentsMd],
    Event[Literal["thread:file"], FileVersion],
    Event[Literal["thread:compacted"], Compacted],
    Event[Literal["thread:withheld"], Withheld],
    Event[Literal["thread:artifacts"], Artifacts],
    Event[Literal["thread:forked"], Forked],
    Event[Literal["user:message"], UserMessage],
    Event[Literal["user:waiting"], Waiting],
    Event[Literal["user:joined"], Joined],
    Event[Literal["axon:agent:message"], AgentMessage],
    Event[Literal["axon:agent:message:delta"], Text],
    Event[Literal["axon:agent:thinking"], Thinking],
    Event[Literal["axon:agent:thinking:delta"], Text],
    Event[Literal["engine:reply"], Reply],
    Event[Literal["engine:lost"], FailedUsage],
    Event[Literal["engine:retry"], Retrying],
    Event[Literal["capsule:call"], Call],
    Event[Literal["capsule:start"], CallStart],
    Event[Literal["capsule:retry"], CallRetry],
    Event[Literal["capsule:result"], CallResult],
    Event[Literal["capsule:stdin"], CallInput],
    Event[Literal["capsule:stdout"], CallStdout],
    Event[Literal["capsule:stderr"], CallStderr],
    Event[Literal["capsule:denied"], Denied],
    Event[Literal["capsule:escalating"], ApprovalRequested],
    Event[Literal["capsule:decision"], Decision],
    Event[Literal["ui:ask"], Question],
    Event[Literal["ui:reply"], AnswerGiven],
    Event[Literal["ui:answer"], Answer],
    Event[Literal["wait:start"], WaitStart],
    Event[Literal["wait:set_aside"], SetAside],
    Event[Literal["wait:end"], WaitEnd],
    Event[Literal["event:sent"], Sent],
    Event[Literal["batch:progress"], Progress],
    Event[Literal["eval:unrecorded"], Unrecorded],
    Event[Literal["eval:charged"], Charged],
    Event[Literal["eval:replayed"], Replayed],
    Event[Literal["script:stdout"], Printed],
    Event[Literal["script:step"], Step],
    Event[Literal["script:timer"], Timer],
    Event[Literal["script:read"], StreamRead],
    Event[Literal["script:rewound"], Rewound],
    Event[Literal["script:reused"], Reused],
    Event[Literal["pathway:complete"], Complete],
    Event[Literal["pathway:paused"], Paused],
    Event[Literal["pathway:abort"], Abort],
    Event[Literal["pathway:error"], Error],
    Event[Literal["stream:opened"], Streamed],
    Event[Literal["stream:closed"], Closed],
]

PAYLOADS: dict[str, type[Payload]] = {get_args(name)[0]: payload for name, payload in map(get_args, get_args(Entry))}

DeltaType = Literal["axon:agent:message:delta", "axon:agent:thinking:delta"]

# What can be emitted. A payload's class gives its entry's type, so the two cannot disagree.
Stored = Union[  # noqa: UP007
    Start, Complete, Paused, Abort, Error,
    Instructions, AgentsMd, FileVersion, Compacted, Withheld, Artifacts, Forked,
    UserMessage, Waiting, Joined, AgentMessage, Thinking, Reply, FailedUsage, Retrying,
    Call, CallStart, CallRetry, CallResult, CallInput, CallStdout, CallStderr, Denied, ApprovalRequested, Decision,
    Question, AnswerGiven, Answer, WaitStart, SetAside, WaitEnd, Sent, Progress, Unrecorded, Charged, Replayed,
    Printed, Step, Timer, StreamRead, Rewound, Reused, Streamed,
]  # fmt: skip
TYPE_NAMES = {payload: name for name, payload in PAYLOADS.items() if issubclass(payload, get_args(Stored))}
