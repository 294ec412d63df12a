"""The states of a run."""

ACTIVE = ("queued", "running")
NON_TERMINAL = (*ACTIVE, "awaiting_approval")
STATES = (*NON_TERMINAL, "succeeded", "failed", "rejected", "cancelled", "interrupted")
