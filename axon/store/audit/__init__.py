"""Upkeep of the log: verifying that nothing in it was changed, and pruning old threads."""

from axon.store.audit.pruning import prune
from axon.store.audit.verification import verify

__all__ = ["prune", "verify"]
