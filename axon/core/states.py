"""The states of a run."""

ACTIVE = ("queued", "running")  # It goes on with no help from outside.
NON_TERMINAL = (*ACTIVE, "awaiting_approval")  # It has not ended.
STATES = (*NON_TERMINAL, "succeeded", "failed", "rejected", "cancelled", "interrupted")
