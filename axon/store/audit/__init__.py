"""Upkeep of the log: verifying that nothing in it was changed, pruning what is old, and removing what is deleted."""

from axon.store.audit.pruning import Pruned, prune
from axon.store.audit.verification import verify

__all__ = ["Pruned", "prune", "verify"]
