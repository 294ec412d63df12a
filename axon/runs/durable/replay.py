"""Makes a durable script take the same path each time that it runs from the top.

Each operation is keyed by its task's place in the tree of tasks, and by its order within that task. Outcomes are
handed over one at a time, each after the script has come to rest from the last. A first run does that too, so the
order in the log fixes which worker takes which job, and a replay only has to follow it.
"""

import asyncio
import sys
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from axon.core.entries import OperationKey
from axon.core.errors import Diverged
from axon.core.json import canonical, to_jsonable
from axon.core.tracebacks import innermost
from axon.runs.durable.journal import OperationRecord, describe

if TYPE_CHECKING:
    from axon.runs.run import Run

T = TypeVar("T")
QUIET_PASSES = 6  # Of the event loop. More than a result needs to climb through nested `gather`s.
BUSY_PASSES = 200  # A task that spins on `sleep(0)` never comes to rest.
STALL_CHECK_SECONDS = 0.05


class Branch:
    """One task of the script. Its `path` is such as "2.1.", for the first task that the second task started."""

    def __init__(self, path: str, coroutine: Any) -> None:
        self.path = path
        self.coroutine = coroutine
        self.tasks_started = 0
        self.claims_made = 0
        self.is_executing = False  # It is in Axon's code for an operation, and not in the script's own.
        self.awaited: object = None


_current_branch: ContextVar[Branch] = ContextVar("axon.branch")


class Claim:
    """An operation's place in a replay, with the log's record of it, if there is one.

    With a recorded `outcome`, it only waits for its turn. Without one it is executed once the replay is live, and
    then waits for its turn behind the outcomes that were recorded before its own.
    """

    def __init__(self, replay: "Replay", branch: Branch, key: OperationKey, record: OperationRecord | None) -> None:
        self.key = key
        self.record = record
        self.outcome = record.outcome if record else None
        self.is_cancelled = False  # The script has given it up, in this process.
        self.hand_over: Callable[[], object] | None = None
        self.claimed_at = replay.run.loop.time()
        self._replay = replay
        self._branch = branch

    # With a recorded outcome

    def on_turn(self, hand_over: Callable[[], object]) -> None:
        self.hand_over = hand_over

    async def wait_for_turn(self) -> None:
        assert self.record
        if self._replay.take_turn_at_once(self.record):
            return
        turn = asyncio.Event()
        self.on_turn(turn.set)
        try:
            await turn.wait()
        except asyncio.CancelledError:
            self.cancel()
            if self.record.was_cancelled_by_script and not self._replay.run.scope.is_unwinding:
                await turn.wait()  # Its cancellation has a place in the order too.
            raise

    def cancel(self) -> None:
        self.is_cancelled = True
        self._replay.pump()

    # Without one

    async def until_live(self) -> None:
        await self._replay.live.wait()

    async def begin(self) -> None:
        """Returns when the operation may be executed, in the task that claimed it."""
        await self.until_live()
        self._branch.is_executing = True
        await self._replay.run.scope.checkpoint()

    def finish(self, hand_over: Callable[[], object]) -> None:
        """Its outcome has just been emitted. `hand_over` is called when its turn comes."""
        self._replay.queue_new_outcome(hand_over)

    async def finish_and_wait_for_turn(self) -> None:
        self._branch.is_executing = False
        if self._replay.is_alone or self._replay.run.scope.is_unwinding:
            self._replay.note_new_outcome()
            return
        turn = asyncio.Event()
        self.finish(turn.set)
        await turn.wait()


class Replay:
    """Hands a durable script its outcomes: first the recorded ones, in their order, and then the new ones."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.live = asyncio.Event()  # Set once all that is on record has been asked for and handed over again.
        self.paths: WeakKeyDictionary[asyncio.Future[Any], str] = WeakKeyDictionary()  # Of the script's tasks.
        self.printed_before = run.saved.printed  # What the script will print again, and is not to be shown twice.
        self._unclaimed = dict(run.saved.by_key)
        self._recorded_order = deque(run.saved.finished)
        self._claims: dict[OperationRecord, Claim] = {}
        self._new_outcomes: deque[Callable[[], object]] = deque()
        self._branches: set[Branch] = set()
        self._activity = 0  # Grows with each step that the script's own code takes.
        self._activity_at_last_pass = 0
        self._activity_at_last_check = 0
        self._is_pumping = False
        run.tree.work.add(self)  # The run must not park before it is back where it was.
        if not self._go_live():
            run.loop.call_later(STALL_CHECK_SECONDS, self._check_for_stall)

    @property
    def is_live(self) -> bool:
        return self.live.is_set()

    @property
    def is_alone(self) -> bool:
        """Whether the script has one task and no outcome is queued, so that there is no order to keep."""
        return len(self._branches) <= 1 and not self._new_outcomes

    # The script's tasks

    def add_branch(
        self, coroutine: Coroutine[Any, Any, T], *, main: bool = False
    ) -> tuple[Branch, Coroutine[Any, Any, T]]:
        """A branch for a new task, and what that task is to run. Call `end_branch` when it is done."""
        path = ""
        if not main:
            parent = _current_branch.get()
            parent.tasks_started += 1
            path = f"{parent.path}{parent.tasks_started}."
        branch = Branch(path, coroutine)
        self._branches.add(branch)
        self._activity += 1

        async def follow() -> T:
            _current_branch.set(branch)
            return await self._counting_steps(branch)  # type: ignore[no-any-return]

        return branch, follow()

    def end_branch(self, branch: Branch) -> None:
        self._branches.discard(branch)
        self._activity += 1

    @types.coroutine
    def _counting_steps(self, branch: Branch) -> Generator[Any, Any, Any]:
        """Runs the task's coroutine, and counts the steps that it takes in the script's own code."""
        resume = branch.coroutine.send
        value = None
        while True:
            if not branch.is_executing:
                self._activity += 1
            try:
                branch.awaited = resume(value)
            except StopIteration as returned:
                return returned.value
            try:
                value = yield branch.awaited
                resume = branch.coroutine.send
            except BaseException as error:
                value = error
                resume = branch.coroutine.throw

    # Claims

    def claim(self, name: str, args: object) -> Claim:
        """Takes the current task's next place. If the log has something else there, the run stops."""
        branch = _current_branch.get()
        branch.claims_made += 1
        text = f"{name} {canonical(args)}"
        secrets = self.run.log.secrets  # The digest is of masked text, since a secret may be renewed meanwhile.
        key = OperationKey(f"{branch.path}{branch.claims_made}", _digest(secrets.redact(text)))
        record = self._unclaimed.pop(key.path, None)
        claim = Claim(self, branch, key, record)
        if record is None:
            return claim
        if all(record.key != OperationKey(key.path, _digest(masked)) for masked in secrets.maskings(text)):
            where = innermost(sys._getframe()) or f"step {key.path}"
            now = describe(name, to_jsonable(args))
            self._diverge(f"At {where} it asks for\n  {now}\nwhere before it asked for\n  {record.describe()}")
            raise asyncio.CancelledError
        self._claims[record] = claim
        self.pump()
        return claim

    def take_turn_at_once(self, record: OperationRecord) -> bool:
        """A script of one task is at rest whenever it asks, so it need not wait for the next recorded outcome."""
        if len(self._branches) > 1 or self._recorded_order[0] is not record or record.was_cancelled_by_script:
            return False
        self._recorded_order.popleft()
        self._go_live()
        return True

    def queue_new_outcome(self, hand_over: Callable[[], object]) -> None:
        self.note_new_outcome()
        self._new_outcomes.append(hand_over)
        self.pump()

    def note_new_outcome(self) -> None:
        """From a new outcome on, all that is printed is new. One that came early is held back until it is live."""
        if self.is_live:
            self.printed_before = 0, 0

    def check_all_claimed(self) -> None:
        """The script has come to its end, which it must not do without all that it did before."""
        for record in self._unclaimed.values():
            self._diverge(f"It ended without asking again for\n  {record.describe()}")
            raise asyncio.CancelledError

    def close(self) -> None:
        self.run.tree.work.discard(self)
        self._recorded_order.clear()
        self._unclaimed.clear()
        self.pump()

    # Handing outcomes over

    def pump(self) -> None:
        """Hands over each outcome whose turn has come, whenever the script is at rest."""
        if not self._is_pumping:
            self._is_pumping = True
            self.run.loop.call_soon(self._on_loop_pass, 0, 0)

    def _on_loop_pass(self, quiet_passes: int, passes: int) -> None:
        quiet_passes = quiet_passes + 1 if self._activity_at_last_pass == self._activity else 0
        self._activity_at_last_pass = self._activity
        if quiet_passes >= QUIET_PASSES or passes >= BUSY_PASSES:
            if not self._hand_over_next():
                self._is_pumping = False
                return
            quiet_passes = passes = 0
        self.run.loop.call_soon(self._on_loop_pass, quiet_passes, passes + 1)

    def _hand_over_next(self) -> bool:
        """False means that there is nothing to do for now."""
        if self._recorded_order:
            return self._hand_over_recorded()
        if not self.is_live and not self.run.scope.has_ended:
            return self._go_live()
        if self._new_outcomes:
            self._new_outcomes.popleft()()
            return True
        return False

    def _hand_over_recorded(self) -> bool:
        record = self._recorded_order[0]
        claim = self._claims.get(record)
        if claim is None or claim.hand_over is None:
            return False
        if record.was_cancelled_by_script and not claim.is_cancelled:
            return False
        self._recorded_order.popleft()
        claim.hand_over()
        return True

    def _go_live(self) -> bool:
        """Nothing new may happen until all that is on record has been asked for and handed over again."""
        if self._recorded_order or self._unclaimed:
            return False
        self.run.tree.work.discard(self)
        self.live.set()
        return True

    # A replay that cannot go on

    def _check_for_stall(self) -> None:
        """Finds a replay that can go no further, since the script waits for what the log's order holds back."""
        if self.is_live or self.run.scope.has_ended:
            return
        self.run.loop.call_later(STALL_CHECK_SECONDS, self._check_for_stall)
        is_still = self._activity_at_last_check == self._activity and not self._is_pumping
        self._activity_at_last_check = self._activity
        next_claim = self._claims.get(self._recorded_order[0]) if self._recorded_order else None
        if next_claim:
            # No timer of the script's can be longer than its run was. If none cancels it again, it gets an error.
            if self.run.loop.time() > next_claim.claimed_at + self.run.saved.duration_ms / 1000 + 1:
                next_claim.cancel()
        elif is_still and not any(map(_waits_on_the_world, self._branches)):
            self._break_stall()

    def _break_stall(self) -> None:
        held_back = next((record for record in self._recorded_order if record in self._claims), None)
        if held_back:
            self._recorded_order.remove(held_back)
            self._recorded_order.appendleft(held_back)
            self.pump()
        elif missing := next(iter(self._unclaimed.values()), None):
            self._diverge(f"It no longer asks for\n  {missing.describe()}")

    def _diverge(self, detail: str) -> None:
        self.run.root.stop(
            Diverged(
                f"The script {self.run.name!r} took another path than before, so it was stopped before any new effect. "
                f"{detail}\nPut whatever can change, such as the time or a file's text, in axon.step. "
                f"Once that is as it was: axon resume {self.run.root.id}"
            )
        )


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]


def _waits_on_the_world(branch: Branch) -> bool:
    """Whether it waits on a timer or a socket, say, and not on another of the script's tasks or on Axon."""
    if isinstance(branch.awaited, asyncio.Task) or type(branch.awaited).__name__ == "_GatheringFuture":
        return False
    inner = branch.coroutine
    while getattr(getattr(inner, "cr_await", None), "cr_frame", None):
        inner = inner.cr_await
    frame = getattr(inner, "cr_frame", None)
    module = str(frame.f_globals.get("__name__")) if frame else ""
    waits_inside = module.startswith(("axon.", "asyncio.locks", "asyncio.queues", "asyncio.task"))
    return not waits_inside or inner.__name__ == "sleep"
