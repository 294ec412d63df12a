"""What the log holds only so that a durable script can be replayed. It tells a reader nothing."""

from typing import TypeVar

from msgspec.structs import replace

from axon.core.entries import (
    Answer,
    Call,
    CallResult,
    Complete,
    ErrorInfo,
    Payload,
    Question,
    Sent,
    Step,
    WaitEnd,
    WaitStart,
)

P = TypeVar("P", bound=Payload)

REPLAY_TYPES = frozenset({"script:timer", "script:read", "script:rewound", "script:reused"})
_HOLD_REPLAY_DATA = (Answer, Call, CallResult, Complete, Question, Sent, Step, WaitEnd, WaitStart)


def without_replay_data(payload: P) -> P:
    """The payload without the exact forms of its values, and the digests of the variables that a step reads."""
    if not isinstance(payload, _HOLD_REPLAY_DATA):
        return payload
    changes: dict[str, object] = {}
    if isinstance(payload, CallResult | Step | Complete | Answer | WaitEnd):
        changes["exact"] = None
    if isinstance(payload, Step):
        changes["changed"] = ()
    if isinstance(payload, CallResult | Step) and payload.exception:
        changes["exception"] = _without_exact(payload.exception)
    if isinstance(payload, Call | Step | Answer | Question | Sent | WaitStart | WaitEnd) and payload.operation:
        changes["operation"] = replace(payload.operation, reads=None)
    return replace(payload, **changes)


def _without_exact(error: ErrorInfo) -> ErrorInfo:
    cause = _without_exact(error.cause) if error.cause else None
    return replace(error, exact=None, cause=cause, members=tuple(map(_without_exact, error.members)))
