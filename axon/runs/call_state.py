"""The state of a call, folded from its entries. The journal, a model's history and the trace all read it here."""

from typing import Literal

from msgspec import Struct

from axon.core.entries import ApprovalRequested, CallResult, CallStart, Decision, Denied

UNKNOWN_OUTCOME = "Interrupted, outcome unknown: the call may or may not have taken effect."

CallStatus = Literal["running", "awaiting_approval", "interrupted", "succeeded", "failed", "denied"]
# What can follow a `capsule:call` and change its state.
CallEvent = ApprovalRequested | Decision | CallStart | CallResult | Denied


class CallState(Struct, eq=False):
    """How far a call has come. A new one stands for a `capsule:call`, which may start with no further entry."""

    status: CallStatus = "running"
    may_have_run: bool = True  # Since it was last asked about.
    request: ApprovalRequested | None = None  # The stored approval that it has not yet acted on.
    is_repeat: bool = False  # It was last asked about because an earlier attempt may have taken effect.
    decision: Decision | None = None  # The latest.
    closing: CallResult | Denied | None = None  # The latest. An interrupted call can get another.

    def apply(self, event: CallEvent) -> None:
        if isinstance(event, CallResult):
            self._close(event)
        elif isinstance(event, Denied):
            self.status = "denied"
            self.closing = event
        elif isinstance(event, ApprovalRequested):
            self.status = "awaiting_approval"
            self.may_have_run = False
            self.request = event if event.approval_id else None
            self.is_repeat = event.repeat
            self.decision = None
        elif isinstance(event, Decision):
            self.decision = event
        else:
            self.status = "running"
            self.may_have_run = True
            self.request = None

    def _close(self, result: CallResult) -> None:
        self.closing = result
        if result.cut:
            self.status = "interrupted"
        else:
            self.status = "succeeded" if result.ok else "failed"
        if not result.ok:
            self.may_have_run = result.outcome_unknown

    @property
    def is_final(self) -> bool:
        return self.status in ("succeeded", "failed", "denied")
