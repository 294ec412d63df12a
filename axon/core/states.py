"""The states of a run."""

GOING = ("queued", "running")
UNFINISHED = (*GOING, "awaiting_approval")
STATES = (*UNFINISHED, "succeeded", "failed", "rejected", "cancelled", "interrupted")
