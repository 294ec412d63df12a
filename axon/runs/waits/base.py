"""What each kind of wait provides."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from axon.core.entries import WaitSummary
from axon.runs.host import Host

R = TypeVar("R")


class Wait(ABC, Generic[R]):
    """One thing that a run waits for. `R` is what resolves it."""

    summary: WaitSummary
    can_park: bool

    @property
    def id(self) -> str:
        return self.summary.id

    @property
    def needs_person(self) -> bool:
        """Whether it ends unresolved if the host has nobody to ask and the tree cannot park."""
        return self.summary.kind in ("approval", "question")

    @abstractmethod
    def resolution(self) -> R | None:
        """What has resolved it, according to the store."""

    async def ask_host(self, host: Host) -> None:
        """Asks the person who is there, and stores any answer."""
        return

    def announce(self) -> None:
        """Called when nobody is there to resolve it."""
        return

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines that say what a parked run waits for, and how to resolve it."""

    @property
    def order(self) -> tuple[int, str]:
        """Where it goes in a list of waits."""
        return len(self.id), self.id
