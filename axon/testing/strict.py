"""Scripted answers, of which a test must use exactly all."""

from collections import deque
from typing import Any, NoReturn

from axon.core.errors import AxonError, clip


class Unscripted(AxonError):
    """Something was asked that the test gave no answer for. The test fails, even if the code catches this."""


class Strict:
    """A queue of scripted answers. `faults` holds each misuse, so that it fails the test even if it was caught."""

    def __init__(self, noun: str, remedy: str) -> None:
        self.queue: deque[Any] = deque()
        self.faults: list[str] = []
        self._noun = noun
        self._remedy = remedy

    def next(self, asked: str) -> Any:
        """Takes the next answer. `asked` says what it is for, in case none is left."""
        if not self.queue:
            self.refuse(f"No {self._noun} is left for {asked}. Add one with {self._remedy}.")
        return self.queue.popleft()

    def refuse(self, fault: str) -> NoReturn:
        """Notes a misuse, and raises it."""
        self.faults.append(fault)
        raise Unscripted(fault)

    def verify(self) -> None:
        """Raises `AssertionError` for an answer that was missing, wrong or never used."""
        __tracebackhide__ = True
        unused = [f"This {self._noun} was never used: {clip(repr(each))}" for each in self.queue]
        if self.faults or unused:
            raise AssertionError("\n".join([*self.faults, *unused]))
