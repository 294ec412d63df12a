"""Threads and events as JSON Lines, to move them between stores with their hash chains intact."""

from axon.store.export.dumping import export
from axon.store.export.loading import load

__all__ = ["export", "load"]
