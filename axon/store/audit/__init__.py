"""Upkeep of the log: verifying that nothing in it was changed, and pruning old threads and events."""

from axon.store.audit.pruning import Pruned, prune
from axon.store.audit.verification import verify

__all__ = ["Pruned", "prune", "verify"]
