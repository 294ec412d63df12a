"""The states of a run."""

ACTIVE = ("queued", "running")  # It goes on with no help from outside.
PARKED = ("awaiting_approval", "waiting")  # It holds no process, and goes on when one of its waits is resolved.
NON_TERMINAL = (*ACTIVE, *PARKED)  # It has not ended.
STATES = (*NON_TERMINAL, "succeeded", "failed", "rejected", "cancelled", "interrupted")
