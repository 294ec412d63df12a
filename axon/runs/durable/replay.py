"""Makes a durable script take the same path each time that it runs from the top.

Each thing that the script asks for is keyed by its task's place in the tree of tasks, and by its order within
that task. Results are handed over one at a time, each after the script has come to rest from the last. A first
run does that too, so the order in the log fixes which worker takes which job, and a replay only has to follow it.
"""

import asyncio
import sys
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from axon.core.entries import OperationKey
from axon.core.errors import Diverged
from axon.core.json import canonical, to_jsonable
from axon.core.tracebacks import innermost
from axon.runs.durable.journal import OperationRecord, describe
from axon.runs.durable.stored_errors import as_recorded

if TYPE_CHECKING:
    from axon.runs.run import Run

T = TypeVar("T")
QUIET_PASSES = 6  # Of the event loop. More than a result needs to climb through nested `gather`s.
BUSY_PASSES = 200  # A task that spins on `sleep(0)` never comes to rest.
CHECK_SECONDS = 0.05


class Branch:
    """One task of the script."""

    def __init__(self, path: str, coroutine: Any) -> None:
        self.path, self.coroutine = path, coroutine
        self.spawned = self.asked = 0
        self.in_op = False
        self.awaited: object = None


_branch: ContextVar[Branch] = ContextVar("axon.branch")


class Claim:
    """One thing that the script has asked for, with the log's record of it, if there is one."""

    def __init__(self, replay: "Replay", mark: OperationKey, record: OperationRecord | None) -> None:
        self.replay, self.mark, self.record = replay, mark, record
        self.outcome = record.outcome if record else None
        self.release: Callable[[], object] | None = None
        self.cancelled = False
        self.since = replay.run.loop.time()


class Replay:
    def __init__(self, run: "Run") -> None:
        self.run = run
        self._unclaimed = dict(run.saved.marked)
        self._order = deque(run.saved.finished)
        self._claimed: dict[OperationRecord, Claim] = {}
        self._queue: deque[Callable[[], object]] = deque()
        self._branches: set[Branch] = set()
        self.paths: WeakKeyDictionary[asyncio.Future[Any], str] = WeakKeyDictionary()
        self._steps = self._seen = self._checked = 0
        self._pumping = False
        self.caught_up = asyncio.Event()
        run.tree.working.add(self)  # The run must not park before it is back where it was.
        if not self._catch_up():
            run.loop.call_later(CHECK_SECONDS, self._check)

    def spawn(self, coroutine: Coroutine[Any, Any, T], *, main: bool = False) -> tuple[Branch, Coroutine[Any, Any, T]]:
        """A branch for a new task, and what that task is to run. Call `end` with the branch when it is done."""
        path = ""
        if not main:
            parent = _branch.get()
            parent.spawned += 1
            path = f"{parent.path}{parent.spawned}."
        self._branches.add(branch := Branch(path, coroutine))
        self._steps += 1

        async def follow() -> T:
            _branch.set(branch)
            return await self._stepping(branch)  # type: ignore[no-any-return]

        return branch, follow()

    def end(self, branch: Branch) -> None:
        self._branches.discard(branch)
        self._steps += 1

    def claim(self, what: str, args: object) -> Claim:
        branch = _branch.get()
        branch.asked += 1
        text, secrets = f"{what} {canonical(args)}", self.run.log.secrets
        mark = OperationKey(
            f"{branch.path}{branch.asked}", _digest(secrets.redact(text))
        )  # A secret may be renewed meanwhile.
        op = Claim(self, mark, self._unclaimed.pop(mark.key, None))
        if op.record:
            if all(op.record.mark != OperationKey(mark.key, _digest(masked)) for masked in secrets.maskings(text)):
                where = innermost(sys._getframe()) or f"step {mark.key}"
                now = describe(what, to_jsonable(args))
                self._diverge(f"At {where} it asks for\n  {now}\nwhere before it asked for\n  {op.record.describe()}")
                raise asyncio.CancelledError
            self._claimed[op.record] = op
            self._pump()
        return op

    async def perform(
        self, what: str, args: object, act: Callable[[Claim], Awaitable[T]], recall: Callable[[Any], T]
    ) -> T:
        """`act` does it and emits its outcome last of all, unless `op.cancelled`: then it emits and raises that.

        `recall` gives a recorded outcome again.
        """
        op, branch = self.claim(what, args), _branch.get()
        if op.outcome:
            await self._await_turn(op)
            return recall(op.outcome)
        try:
            await self.caught_up.wait()
        except asyncio.CancelledError:
            if self.run.tree.ending or self.run.scope.closed:
                raise
            op.cancelled = True  # That is an outcome too, and takes its place in the order.
        branch.in_op = True
        try:
            return await act(op)
        except Exception as error:
            raise (recorded := as_recorded(error)) from recorded.__cause__
        finally:
            self._note_result()
            branch.in_op = False
            if (len(self._branches) > 1 or self._queue) and not self.run.tree.ending and not self.run.scope.closed:
                self.deliver((turn := asyncio.Event()).set)
                await turn.wait()

    def deliver(self, release: Callable[[], object]) -> None:
        """Queues the hand-over of a result that has just been emitted."""
        self._note_result()
        self._queue.append(release)
        self._pump()

    def _note_result(self) -> None:
        """From a new result on, all that is printed is new. One that came early is held back until the replay ends."""
        if self.caught_up.is_set():
            self.run.printed_before = 0, 0

    def cancel(self, op: Claim) -> None:
        """The script has cancelled something that is on record."""
        op.cancelled = True
        self._pump()

    def finish(self) -> None:
        """The script has come to its end, which it must not do without all that it did before."""
        for record in self._unclaimed.values():
            self._diverge(f"It ended without asking again for\n  {record.describe()}")
            raise asyncio.CancelledError

    def close(self) -> None:
        self.run.tree.working.discard(self)
        self._order.clear()
        self._unclaimed.clear()
        self._pump()

    async def _await_turn(self, op: Claim) -> None:
        assert op.record
        if len(self._branches) == 1 and self._order[0] is op.record and not op.record.cancelled:
            self._order.popleft()
            self._catch_up()
            return
        op.release = (turn := asyncio.Event()).set
        try:
            await turn.wait()
        except asyncio.CancelledError:
            self.cancel(op)
            if op.record.cancelled and not self.run.tree.ending and not self.run.scope.closed:
                await turn.wait()
            raise

    @types.coroutine
    def _stepping(self, branch: Branch) -> Generator[Any, Any, Any]:
        """Runs the task's coroutine, and counts the steps that it takes in the script's own code."""
        resume, value = branch.coroutine.send, None
        while True:
            self._steps += not branch.in_op
            try:
                branch.awaited = resume(value)
            except StopIteration as returned:
                return returned.value
            try:
                resume, value = branch.coroutine.send, (yield branch.awaited)
            except BaseException as error:
                resume, value = branch.coroutine.throw, error

    def _pump(self) -> None:
        if not self._pumping:
            self._pumping = True
            self.run.loop.call_soon(self._pass, 0, 0)

    def _pass(self, quiet: int, passes: int) -> None:
        quiet, self._seen = quiet + 1 if self._seen == self._steps else 0, self._steps
        if quiet >= QUIET_PASSES or passes >= BUSY_PASSES:
            if not self._release():
                self._pumping = False
                return
            quiet = passes = 0
        self.run.loop.call_soon(self._pass, quiet, passes + 1)

    def _release(self) -> bool:
        if self._order:
            op = self._claimed.get(self._order[0])
            if not (op and op.release) or (self._order[0].cancelled and not op.cancelled):
                return False
            self._order.popleft()
            op.release()
        elif not self.caught_up.is_set() and not self.run.scope.closed:
            return self._catch_up()
        elif self._queue:
            self._queue.popleft()()
        else:
            return False
        return True

    def _catch_up(self) -> bool:
        """Nothing new may happen until all that is on record has been asked for and handed over again."""
        if self._order or self._unclaimed:
            return False
        self.run.tree.working.discard(self)
        self.caught_up.set()
        return True

    def _check(self) -> None:
        """Finds a replay that can go no further, since the script waits for what the log's order holds back."""
        if self.caught_up.is_set() or self.run.scope.closed:
            return
        self.run.loop.call_later(CHECK_SECONDS, self._check)
        still, self._checked = self._checked == self._steps and not self._pumping, self._steps
        head = self._claimed.get(self._order[0]) if self._order else None
        if head:
            # No timer of the script's can be longer than its run was. If none cancels it again, it gets an error.
            if self.run.loop.time() > head.since + self.run.saved.duration_ms / 1000 + 1:
                self.cancel(head)
        elif still and not any(map(_waits_on_the_world, self._branches)):
            if held := next((record for record in self._order if record in self._claimed), None):
                self._order.remove(held)
                self._order.appendleft(held)
                self._pump()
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
    """On a timer or a socket, say, and not on another of the script's tasks or on Axon."""
    if isinstance(branch.awaited, asyncio.Task) or type(branch.awaited).__name__ == "_GatheringFuture":
        return False
    inner = branch.coroutine
    while getattr(getattr(inner, "cr_await", None), "cr_frame", None):
        inner = inner.cr_await
    frame = getattr(inner, "cr_frame", None)
    module = str(frame.f_globals.get("__name__")) if frame else ""
    waits_inside = module.startswith(("axon.", "asyncio.locks", "asyncio.queues", "asyncio.task"))
    return not waits_inside or inner.__name__ == "sleep"
