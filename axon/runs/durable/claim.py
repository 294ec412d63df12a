"""A durable script's tasks, and each operation's place among them."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from axon.core.entries import OperationKey, Reused
from axon.runs.durable.records import OperationRecord

if TYPE_CHECKING:
    from axon.runs.durable.replay import Replay

HandOver = Callable[[], object]
_NO_ITEM = object()


class WorldFuture(asyncio.Future[Any]):
    """A future through which Axon has a script wait on something outside the replay, such as a resource that opens."""


class Branch:
    """One task of the script. Its `path` is such as "2.1.", for the first task that the second task started."""

    def __init__(self, path: str, coroutine: Any) -> None:
        self.path = path
        self.coroutine = coroutine
        self.iteration = ""  # The one in which it was started.
        self.item: object = _NO_ITEM  # That of the `axon.map` which it works for.
        self.tasks_started = 0
        self.claims_made = 0
        self.timers_set: Counter[str] | None = None  # By kind, since its last claim.
        self.is_executing = False  # It is in Axon's code for an operation, and not in the script's own.
        self.awaited: object = None

    @property
    def waits_on_the_world(self) -> bool:
        """Whether it waits on a socket or a thread, say, and not on a timer, on another task or on Axon."""
        if isinstance(self.awaited, WorldFuture):
            return True
        if isinstance(self.awaited, asyncio.Task | asyncio.tasks._GatheringFuture):  # type: ignore[attr-defined]
            return False
        inner = self.coroutine
        while getattr(getattr(inner, "cr_await", None), "cr_frame", None):
            inner = inner.cr_await
        frame = getattr(inner, "cr_frame", None)
        module = str(frame.f_globals.get("__name__")) if frame else ""
        return not module.startswith(("axon.", "asyncio.locks", "asyncio.queues", "asyncio.task"))


class Claim:
    """An operation's place in a replay, with the log's record of it, if there is one.

    With a recorded `outcome`, it only waits for its turn. Without one it is executed once the replay is live, and
    then waits for its turn behind the outcomes that were recorded before its own. A record that `is_reused` has
    lost its place in the log's order, so its outcome is queued as a new one is, when the former order allows.
    """

    def __init__(
        self, replay: "Replay", branch: Branch, key: OperationKey, record: OperationRecord | None, is_reused: bool
    ) -> None:
        self.replay = replay
        self.key = key
        self.record = record
        self.outcome = record.outcome if record else None
        self.is_reused = is_reused
        self.is_cancelled = False  # The script has given it up, in this process.
        self.hand_over: HandOver | None = None
        self.order: int | None = None  # How many outcomes the script was given before this one.
        self.claimed_at = replay.run.loop.time()
        self._branch = branch
        self._is_reuse_unrecorded = is_reused
        if is_reused and not self.outcome:
            replay.when_live(self.record_reuse)

    def note_failure(self, error: BaseException) -> None:
        """Says that `error` is this operation's. If it ends the script, a resume tries the operation again."""
        if self.order is not None:
            self.replay.failures.note_outcome(error, self.order)

    def record_reuse(self) -> None:
        """Records a reused record's new place, once. That must come before any new outcome of it."""
        if self._is_reuse_unrecorded and self.record:
            self._is_reuse_unrecorded = False
            self.replay.run.emit(Reused(self.record.id, self.key))

    # With a recorded outcome

    def on_turn(self, hand_over: HandOver) -> None:
        self.hand_over = hand_over
        if self.is_reused and self.record:
            self.replay.when_live(partial(self.replay.former_order.in_turn, self.record.id, self._queue_reused_outcome))

    def _queue_reused_outcome(self) -> None:
        self.record_reuse()
        self.replay.queue_outcome(self.take_turn)

    def take_turn(self) -> None:
        self.order = self.replay.outcomes_given - 1
        if self.hand_over:
            self.hand_over()

    async def wait_for_turn(self) -> None:
        assert self.record
        if not self.is_reused and self.replay.take_turn_at_once(self.record):
            self.take_turn()
            return
        turn = asyncio.Event()
        self.on_turn(turn.set)
        try:
            await turn.wait()
        except asyncio.CancelledError:
            self.cancel()
            if self.record.was_cancelled_by_script and not self.replay.run.scope.is_unwinding:
                await turn.wait()  # Its cancellation has a place in the order too.
            raise

    def cancel(self) -> None:
        self.is_cancelled = True
        self.replay.pump()

    # Without one

    async def until_live(self, *, only_replays: bool = False) -> None:
        """With `only_replays`, it is for a nested script that has a past, which a rehearsal lets go on too."""
        await (self.replay.caught_up if only_replays else self.replay.live).wait()
        await self.replay.former_order.until_over()
        if self.record is None and self.replay.released:
            await self.replay.until_next_in_order()  # Other tasks may be just about to ask for their released writes.

    async def begin(self, *, only_watches: bool) -> None:
        """Returns when the operation may be executed, in the task that claimed it."""
        await (self.replay.live.wait() if only_watches else self.until_live())
        self._branch.is_executing = True
        await self.replay.run.scope.checkpoint()

    def finish(self, hand_over: HandOver) -> None:
        """Its outcome has just been emitted. `hand_over` is called when its turn comes."""
        self.hand_over = hand_over
        self.replay.queue_new_outcome(self.take_turn)

    async def finish_and_wait_for_turn(self, *, until_stored: bool) -> None:
        self._branch.is_executing = False
        replay = self.replay
        if not (replay.is_alone or replay.run.scope.is_unwinding):
            turn = asyncio.Event()
            self.finish(turn.set)
            await turn.wait()
            return
        replay.give_new_outcome_at_once()
        self.take_turn()
        if until_stored and not replay.run.scope.is_unwinding:
            await replay.run.log.until_stored()
