"""Operations: the one way in which code has Axon do something whose outcome is recorded.

A call, a step and a question each subclass `Operation`, and `perform` does the rest: it claims the operation's place
in a replay, gives a recorded outcome again, handles cancellation and records a new outcome. A child run cannot be
awaited as it starts, so `Run` and `FinishedRun` use the same `Claim` directly.
"""

import asyncio
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from axon.core.entries import OperationKey, Stored
from axon.runs import durable
from axon.runs.durable.claim import Claim
from axon.runs.durable.records import OperationRecord
from axon.runs.scope import Scope

T = TypeVar("T")


class Operation(ABC, Generic[T]):
    """Something that the code in `scope` asks for. A replay knows it again by its `name` and `args`."""

    # Whether it only watches the script's other tasks. After a rewind it is not reused, but looks at them again.
    only_watches = False
    is_stored_first = False  # Whether its outcome must be in the log before the script has it.

    def __init__(self, scope: Scope, name: str, args: object, record: OperationRecord | None = None) -> None:
        self.scope = scope
        self.run = scope.run
        self.name = name
        self.args = args
        self.record = record  # What an earlier process got done of it.
        self.key: OperationKey | None = None  # Set if a durable script asks for it.

    @property
    def namespace(self) -> dict[str, Any] | None:
        """The globals of the durable script that asks for it, where the classes of its outcome may be."""
        return self.scope.replay.namespace if self.scope.replay else None

    @abstractmethod
    async def execute(self) -> Stored:
        """Does it, and returns the entry for its outcome. The tree cannot park meanwhile, except in `tree.idle`."""

    @abstractmethod
    def on_cancel(self, *, interrupted: bool) -> Stored | None:
        """The entry to record if it is cancelled: by its caller, or as `interrupted` with its whole tree."""

    def on_error(self, error: BaseException) -> Stored | None:
        """The entry to record if `execute` raises."""
        return None

    def reads(self) -> dict[str, str] | None:
        """Digests of what else it depends on, by name, for a replay to compare."""
        return None

    @abstractmethod
    def read(self, outcome: Any) -> T:
        """The value that an outcome stands for, new or recorded. For a failure, it raises."""

    async def perform(self) -> T:
        await self.scope.checkpoint()
        if self.scope.replay:
            claim = self.scope.replay.claim(self.name, self.args, self.reads(), reusable=not self.only_watches)
            try:
                return await self._perform_durably(claim)
            except Exception as error:
                claim.note_failure(error)
                raise
        if self.record and self.record.outcome:
            return self.read(self.record.outcome)
        return self.read(await self._execute_and_record(None))

    async def _perform_durably(self, claim: Claim) -> T:
        self.key = claim.key
        self.record = claim.record
        if claim.outcome:
            await claim.wait_for_turn()
            return self.read(claim.outcome)
        try:
            outcome = await self._execute_and_record(claim)
        except Exception as error:
            recorded = durable.as_recorded(error, self.namespace)  # A first run must get just what a replay would.
            raise recorded from recorded.__cause__
        finally:
            await claim.finish_and_wait_for_turn(until_stored=self.is_stored_first)
        return self.read(outcome)

    async def _execute_and_record(self, claim: Claim | None) -> Stored:
        tree = self.run.tree
        if claim:
            await self._begin(claim)
        try:
            with tree.busy(self):
                outcome = await self.execute()
        except asyncio.CancelledError:
            self._record(self.on_cancel(interrupted=tree.is_ending))
            raise
        except BaseException as error:
            if tree.is_stopped:  # That is only how it took being cancelled.
                self._record(self.on_cancel(interrupted=True))
                raise asyncio.CancelledError from error
            self._record(self.on_error(error))
            raise
        self._record(outcome)
        return outcome

    async def _begin(self, claim: Claim) -> None:
        """An operation that its script gives up before it has begun has an outcome too, with a place in the order."""
        try:
            await claim.begin(only_watches=self.only_watches)
        except asyncio.CancelledError:
            if not self.scope.is_unwinding:
                claim.record_reuse()
                self._record(self.on_cancel(interrupted=False))
            raise

    def _record(self, outcome: Stored | None) -> None:
        if outcome is not None:
            self.run.emit(outcome)
