"""What `axon.sleep`, `axon.receive` and `axon.ui.ask` share: an operation that opens a wait, and ends with it."""

from abc import abstractmethod
from contextlib import nullcontext
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from axon.contracts.duration import parse_duration
from axon.contracts.validator import Validator, validator_for
from axon.core.entries import ExactValue, Question, SetAside, WaitStart, WaitSummary
from axon.core.errors import ConfigError, clip
from axon.core.ids import now_ms
from axon.core.json import to_jsonable
from axon.runs import durable
from axon.runs.durable.operation import Operation
from axon.runs.run import Run
from axon.runs.scope import Scope
from axon.runs.waits.base import Wait
from axon.store import inbox
from axon.store.waiting import waits

T = TypeVar("T")
Opening = TypeVar("Opening", WaitStart, Question)
Duration = float | str | timedelta
LONGEST_SECONDS = 100 * 366 * 86_400


def read_seconds(value: object, subject: str) -> float:
    """The seconds in a duration that an author gave as `subject`. One below zero is over already."""
    seconds = parse_duration(value) if isinstance(value, str) else value
    if isinstance(seconds, timedelta):
        seconds = seconds.total_seconds()
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not abs(seconds) <= LONGEST_SECONDS:
        raise ConfigError(
            f'{subject} cannot be {clip(repr(value), 80)}. Give seconds, a timedelta, or text such as "90m" or "3d", '
            "of 100 years at most."
        )
    return seconds


def read_due_ms(value: object, subject: str) -> int:
    """The time that a `datetime` gives, or at which a duration from now ends. It is rounded up, so never early."""
    if not isinstance(value, datetime):
        return now_ms() + _whole_ms(read_seconds(value, subject))
    if value.utcoffset() is None:  # The machine that wakes the run may be in another zone.
        raise ConfigError(
            f"{subject} is {value.isoformat()}, which has no time zone. Give it one, as with tzinfo=UTC or "
            ".astimezone()."
        )
    return _whole_ms(value.timestamp())


def _whole_ms(seconds: float) -> int:
    return int(seconds * 1000) + 1


class InboxWait(Wait[inbox.Message]):
    """A wait whose resolution is simply its message in the inbox."""

    def __init__(self, run: Run, summary: WaitSummary, *, can_park: bool) -> None:
        self.summary = summary
        self.can_park = can_park
        self.run = run

    def resolution(self) -> inbox.Message | None:
        return inbox.get(self.run.log, self.id)

    def describe(self) -> list[str]:
        return [f"  {waits.describe(self.summary)}"]


class Expected:
    """The type that a wait's value must have, and the way of that value through the log."""

    def __init__(self, scope: Scope, kind: Any, subject: str) -> None:
        self.validator: Validator = validator_for(kind)
        self._run = scope.run
        self._codec = None
        if scope.replay:
            self._codec = durable.Codec(subject, lambda: kind, self.validator.convert, scope.replay.namespace)
            self._codec.check_annotation(scope.run)
        self._value: Any = None

    def store(self, data: Any) -> tuple[Any, ExactValue | None]:
        """Converts JSON data to the type, and gives the stored form. An author's validator may raise anything."""
        self._value = self.validator.convert(data)
        return self._codec.store(self._value) if self._codec else (to_jsonable(self._value), None)

    def load(self, data: Any, exact: ExactValue | None) -> Any:
        return self._codec.load(self._run, data, exact) if self._codec else self._value


class WaitingOperation(Operation[T], Generic[T, Opening]):
    """An operation that opens a wait, or rejoins the one that an earlier process opened."""

    is_stored_first = True
    wait_id = ""

    @abstractmethod
    def opening(self, earlier: Opening | None) -> Opening:
        """The entry that opens the wait. If an `earlier` one has been closed, as by a cancel, its deadline holds."""

    async def open(self) -> tuple[Opening, bool]:
        """The wait's opening entry, once it is stored, and whether it is new."""
        earlier: Any = self.record.opening if self.record else None
        if self.record and earlier and waits.is_open(self.run.log, self.record.id):
            self.wait_id = self.record.id
            return earlier, False
        opening = self.opening(earlier)
        self.wait_id = self.run.new_id()
        self.run.emit(opening, self.wait_id)
        await self.run.flush()
        return opening, True

    async def until_resolved(self, wait: InboxWait) -> inbox.Message | None:
        """The wait's message, at a moment when nothing can cancel the operation before the script has its outcome."""
        tree = self.run.tree
        with tree.idle(self) if wait.can_park else nullcontext():
            message = await tree.waits.wait(wait)
        if self.scope.replay:
            await self.scope.replay.until_next_in_order()
        return message

    async def set_aside(self, error: Exception, event_id: str | None = None) -> None:
        """Refuses what has come, so that the wait goes on."""
        self.run.emit(SetAside(self.wait_id, clip(str(error) or type(error).__name__, 1000), event_id))
        await self.run.flush()

    @property
    def id_to_close(self) -> str:
        """The wait that a cancel closes. A script may give one up before this process has rejoined it."""
        return self.wait_id or (self.record.id if self.record and self.record.opening else "")
