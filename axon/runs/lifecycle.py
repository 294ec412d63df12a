"""The one state machine that says whether code may go on.

A tree of runs, each run in it and each scope of a run has a `Lifecycle`. Code is in the latest state of the three
that it belongs to: see `Scope.state`.
"""

from enum import IntEnum

from axon.core.errors import AxonError


class State(IntEnum):
    """How far something is on its way to stopping. Each state is stricter than the one before."""

    RUNNING = 0
    """Anything may start."""

    DRAINING = 1
    """A tree is about to park. Code that a resume could reach again starts nothing new."""

    HALTING = 2
    """A tree needs an approval that it cannot wait for. It stops once its working tools have finished."""

    STOPPING = 3
    """A run or a tree has been told to stop, and its task is being cancelled."""

    LOST = 4
    """The log has failed, so nothing more of the tree can be stored."""

    ENDED = 5
    """A scope's code has returned, or a run has emitted its closing entry."""


class Lifecycle:
    """A state that only moves forward, except that draining can be called off. `reason` is why it is stopping."""

    __slots__ = ("reason", "state")

    def __init__(self) -> None:
        self.state = State.RUNNING
        self.reason: AxonError | None = None

    def advance(self, state: State, reason: AxonError | None = None) -> bool:
        """Moves on to `state`. False means that it was that far already, and nothing has changed."""
        if state <= self.state:
            return False
        self.state = state
        self.reason = reason or self.reason
        return True

    def stop_draining(self) -> None:
        if self.state is State.DRAINING:
            self.state = State.RUNNING
