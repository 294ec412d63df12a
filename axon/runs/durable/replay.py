"""Makes a durable script take the same path each time that it runs from the top.

Each operation is keyed by its task's place in the tree of tasks, and by its order within that task. Outcomes are
handed over one at a time, each after the script has come to rest from the last. A first run does that too, so the
order in the log fixes which worker takes which job, and a replay only has to follow it. Timers and the reading of
streams are events in that same order.
"""

import asyncio
import sys
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from axon.contracts.returns import ReturnsCache
from axon.core.entries import Error, OperationKey, Step
from axon.core.errors import Diverged, Parked, ResourceError
from axon.core.json import canonical, to_jsonable
from axon.core.tracebacks import innermost, with_location
from axon.runs.durable.claim import Branch, Claim, HandOver
from axon.runs.durable.failures import Failures
from axon.runs.durable.former_order import FormerOrder
from axon.runs.durable.identity import StepInputs, changed_reads, digest
from axon.runs.durable.iterations import Iterations
from axon.runs.durable.prints import PrintedBefore
from axon.runs.durable.records import ITEM, EventRecord, OperationRecord, Record, describe, describe_events
from axon.runs.durable.reuse import ReleasedRecords
from axon.runs.durable.rewinds import first_rewind, forced_rewind
from axon.runs.durable.stalls import Stalls
from axon.runs.scope import item_of

if TYPE_CHECKING:
    from axon.runs.run import Run

T = TypeVar("T")
QUIET_PASSES = 6  # Of the event loop. More than a result needs to climb through nested `gather`s.
BUSY_PASSES = 200  # A task that spins on `sleep(0)` never comes to rest.

_current_branch: ContextVar[Branch] = ContextVar("axon.branch")


class Replay:
    """Hands a durable script its outcomes: first the recorded ones, in their order, and then the new ones."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.caught_up = asyncio.Event()  # Set once all that is on record has been asked for and handed over again.
        self.live = asyncio.Event() if run.tree.mode.is_rehearsal else self.caught_up  # Set once new work may start.
        self.paths: WeakKeyDictionary[asyncio.Future[Any], str] = WeakKeyDictionary()  # Of the script's tasks.
        self.stepping: Branch | None = None  # The one whose code is being executed.
        self.printed_before = PrintedBefore(run.saved.printed)
        self.failures = Failures()
        self.step_returns = ReturnsCache()
        self.namespace: dict[str, Any] | None = None  # The script's globals. Another run of it has other classes.
        self.branches: dict[str, Branch] = {}
        self.released = ReleasedRecords(run, self.branches)
        self.step_inputs = StepInputs(self._portable)
        self._iterations = Iterations(self.step_inputs, Replay._counting_steps.__code__)
        self.outcomes_given = 0
        self.last_outcome_ms = 0  # How long the script had run by the last recorded outcome that it has been given.
        self.clock_ms: float = 0  # The same, but moved on by the events that were hurried.
        self._last_handed_at = run.loop.time()
        self.former_order = FormerOrder(self.pump)
        if run.is_resumed and (rewound := first_rewind(run)):
            self.released.rewind(rewound)
        self.former_order.follow(run.saved.former_order)

        self._unclaimed = dict(run.saved.by_key)
        self._digests_on_record = {record.key.digest for record in self._unclaimed.values() if record.key}
        self.recorded_order: deque[Record] = deque(run.saved.finished)
        self._outcomes_as_before = -1 if run.is_edited else len(self.recorded_order)
        self.claims: dict[OperationRecord, Claim] = {}
        self.awaited_events: dict[EventRecord, HandOver] = {}
        self.stalls = Stalls(self)
        self._on_live: list[HandOver] = []
        self._new_outcomes: deque[HandOver] = deque()
        self._on_rest: deque[HandOver] = deque()
        self.timers_running = 0  # The script's own sleeps and timeouts.

        self.activity = 0  # Grows with each step that the script's own code takes.
        self._activity_at_last_pass = 0
        self.is_pumping = False
        run.tree.replays.add(self)
        run.tree.work.add(self)  # The run must not park before it is back where it was.
        if not self._catch_up():
            self.stalls.check_soon()

    @property
    def is_live(self) -> bool:
        return self.live.is_set()

    @property
    def is_alone(self) -> bool:
        """Whether the script has one task and no outcome is queued, so that there is no order to keep."""
        return len(self.branches) <= 1 and not self._new_outcomes

    @property
    def can_go_on_alone(self) -> bool:
        """Whether the script has something of its own going on, which a parked run would miss."""
        if self.timers_running or self.is_pumping:
            return True
        return any(branch.waits_on_the_world for branch in self.branches.values() if not branch.is_executing)

    @property
    def current_branch(self) -> Branch:
        return _current_branch.get()

    # The script's tasks

    def add_branch(
        self, coroutine: Coroutine[Any, Any, T], *, main: bool = False
    ) -> tuple[Branch, Coroutine[Any, Any, T]]:
        """A branch for a new task, and what that task is to run. Call `end_branch` when it is done."""
        branch = Branch("", coroutine) if main else self._branch_off(_current_branch.get(), coroutine)
        self.branches[branch.path] = branch
        self.activity += 1

        async def follow() -> T:
            _current_branch.set(branch)
            try:
                return await self._counting_steps(branch)  # type: ignore[no-any-return]
            except Exception as error:
                self.failures.note_raised(error, self.outcomes_given)
                raise

        return branch, follow()

    def _branch_off(self, parent: Branch, coroutine: Coroutine[Any, Any, Any]) -> Branch:
        parent.tasks_started += 1
        branch = Branch(f"{parent.path}{parent.tasks_started}.", coroutine)
        branch.iteration = self._iterations.current(parent).digest
        branch.item = parent.item
        return branch

    def end_branch(self, branch: Branch) -> None:
        self.branches.pop(branch.path, None)
        self.released.note_task_end(branch.path)
        self.activity += 1

    @types.coroutine
    def _counting_steps(self, branch: Branch) -> Generator[Any, Any, Any]:
        """Runs the task's coroutine, and counts the steps that it takes in the script's own code."""
        resume = branch.coroutine.send
        value = None
        while True:
            if not branch.is_executing:
                self.activity += 1
            outer = self.stepping
            self.stepping = branch
            try:
                branch.awaited = resume(value)
            except StopIteration as returned:
                return returned.value
            finally:
                self.stepping = outer
            try:
                value = yield branch.awaited
                resume = branch.coroutine.send
            except BaseException as error:
                if isinstance(error, asyncio.CancelledError):  # A `TimeoutError` has this as its cause.
                    self.failures.note_raised(error, max(self.outcomes_given - 1, 0))
                value = error
                resume = branch.coroutine.throw

    # Claims

    def claim(
        self,
        name: str,
        args: object,
        reads: dict[str, str] | None = None,
        *,
        reusable: bool = True,
        show: Callable[[], str] | None = None,
    ) -> Claim:
        """Takes the current task's next place. If the log has something else there, the run stops.

        The error for that is stored. It shows `args`, unless `show` says what to put in their place.
        """
        branch = _current_branch.get()
        branch.claims_made += 1
        branch.timers_set = None
        if item := item_of(self.run):  # After a rewind, one item must not get what another had asked for.
            reads = {**(reads or {}), ITEM: item.label}
        text = f"{name} {canonical(args)}"
        secrets = self.run.log.secrets  # The digest is of masked text, since a secret may be renewed meanwhile.
        iteration = self._iterations.current(branch)
        path = f"{branch.path}{branch.claims_made}"
        key = OperationKey(path, digest(secrets.redact(text)), reads or None, iteration.digest)
        record = self._unclaimed.get(key.path)
        if record and (difference := self._difference(record, key, text)):
            where = innermost(sys._getframe()) or f"step {key.path}"
            asked = show() if show else describe(name, to_jsonable(args))
            self._depart(f"At {where} it asks for\n  {asked}\n{difference}")
            record = None
        elif record is None and self.run.tree.mode.force and self._unclaimed and key.digest in self._digests_on_record:
            self._release_unclaimed()  # It has moved.
        self.released.note_request(key)
        if record:
            del self._unclaimed[key.path]
            claim = self.claims[record] = Claim(self, branch, key, record, is_reused=False)
            self.pump()
            return claim
        if reusable:
            is_as_before = self.outcomes_given <= self._outcomes_as_before
            record = self.released.take(key, is_constant=iteration.is_constant, is_as_before=is_as_before)
            if record is None or self.released.former_paths[record.id] != key.path:
                self.former_order.is_in_place = False
        return Claim(self, branch, key, record, is_reused=record is not None)

    def _difference(self, record: OperationRecord, key: OperationKey, text: str) -> str | None:
        """How a request differs from the one on record, as the end of a sentence."""
        assert record.key
        if record.key.digest != key.digest and all(
            record.key.digest != digest(masked) for masked in self.run.log.secrets.maskings(text)
        ):
            return f"where before it asked for\n  {self._describe(record)}"
        if names := changed_reads(record.key, key):
            return f"as before, but with another value of {', '.join(map(repr, names))}."
        return None

    def _describe(self, record: OperationRecord) -> str:
        turn = self.run.tree.saved_runs.get(record.id)
        if turn and turn.messages:
            return describe("a request", {"prompt": turn.messages[0].content})
        if isinstance(record.outcome, Step):
            return f"the step {record.name!r}, of whose arguments the log has only a digest"
        return record.describe()

    def _portable(self, text: str) -> str:
        """The text without what may be different in the process that resumes the run."""
        root = self.run.tree.launch.root
        return self.run.log.secrets.redact(text.replace(root, "") if root else text)

    def take_turn_at_once(self, record: OperationRecord) -> bool:
        """A script of one task is at rest whenever it asks, so it need not wait for the next recorded outcome."""
        if len(self.branches) > 1 or self.recorded_order[0] is not record or record.was_cancelled_by_script:
            return False
        self.pass_recorded()
        self._catch_up()
        return True

    # Events

    def on_event_turn(self, record: EventRecord, hand_over: HandOver) -> None:
        if record.has_passed:
            hand_over()
        else:
            self.awaited_events[record] = hand_over
            self.pump()

    def first_reached_ms(self) -> float:
        """About how long the script had run when it first got here, since its own code takes as long again."""
        return self.last_outcome_ms + (self.run.loop.time() - self._last_handed_at) * 1000

    # New outcomes

    def when_live(self, action: HandOver) -> None:
        if self.is_live:
            action()
        else:
            self._on_live.append(action)

    def queue_outcome(self, hand_over: HandOver) -> None:
        """Queues an outcome that has just been emitted."""
        self._new_outcomes.append(hand_over)
        self.pump()

    def queue_new_outcome(self, hand_over: HandOver) -> None:
        """Queues one that is not a reused record's."""
        self._note_new_outcome()
        self.queue_outcome(hand_over)

    async def until_next_in_order(self) -> None:
        """Returns once the script has acted on all of its outcomes, so that one which is recorded now comes next."""
        while True:
            at_rest = asyncio.Event()
            self._on_rest.append(at_rest.set)
            self.pump()
            await at_rest.wait()
            if not self._new_outcomes:
                return

    def give_new_outcome_at_once(self) -> None:
        self._note_new_outcome()
        self.outcomes_given += 1

    def _note_new_outcome(self) -> None:
        """From a new outcome on, all that is printed is new, unless more of the past may yet be reused."""
        if self.run.is_resumed and self.is_live and not self.released:
            self.run.tree.print(self.run.scope, self.printed_before.stop())

    # The end

    def check_end(self, error: Exception | None = None) -> None:
        """The script has come to its end, which it must not do without all that it did before."""
        missing = next(iter(self._unclaimed.values()), None)
        if self.run.scope.is_unwinding:
            return
        if missing:
            self._end_without(missing, error)
        if error is None:
            self._check_events_left()

    def _end_without(self, missing: OperationRecord, error: Exception | None) -> None:
        if isinstance(error, ResourceError):  # That is this process's trouble, and not another path.
            self.run.root.stop(error)
            raise asyncio.CancelledError
        how = f"failed with {with_location(error)}\nbefore" if error else "ended without"
        self._depart(f"It {how} asking again for\n  {self._describe(missing)}")

    def _check_events_left(self) -> None:
        """An event that was taken is nowhere else, so it is dropped only by a `--force` that comes after this stop."""
        left = self.released.events_left()
        end = self.run.saved.end
        was_told = isinstance(end, Error) and end.error_code == "diverged" and self.released.has_only_earlier_records
        if not left or (was_told and self.run.tree.mode.force):
            return
        root = self.run.root
        root.stop(
            Diverged(
                f"The script {self.run.name!r} has come to its end. Before it was rewound, it had taken events that it "
                f"has not used again: {describe_events(left)}\n"
                f"To end the run without them: axon resume {root.id} --force"
            )
        )
        raise asyncio.CancelledError

    def close(self) -> None:
        tree = self.run.tree
        self.former_order.end()
        if not tree.is_stopped:
            tree.print(self.run.scope, self.printed_before.stop())
        if self.is_live and (not tree.is_ending or isinstance(tree.lifecycle.reason, Parked)):
            self.released.abandon()
        tree.work.discard(self)
        tree.replays.discard(self)
        self.recorded_order.clear()
        self._unclaimed.clear()
        self.stalls.take_held()
        self.pump()

    # Handing outcomes over

    def pump(self) -> None:
        """Hands over each outcome whose turn has come, whenever the script is at rest."""
        if not self.is_pumping:
            self.is_pumping = True
            self.run.loop.call_soon(self._on_loop_pass, 0, 0)

    def _on_loop_pass(self, quiet_passes: int, passes: int) -> None:
        quiet_passes = quiet_passes + 1 if self._activity_at_last_pass == self.activity else 0
        self._activity_at_last_pass = self.activity
        is_quiet = quiet_passes >= QUIET_PASSES
        if is_quiet or passes >= BUSY_PASSES:
            if not (self._hand_over_next() or (is_quiet and self.stalls.make_way())):
                self.is_pumping = False
                return
            quiet_passes = passes = 0
            self.run.tree.progress += 1
        self.run.loop.call_soon(self._on_loop_pass, quiet_passes, passes + 1)

    def _hand_over_next(self) -> bool:
        """False means that there is nothing to do for now."""
        if self.recorded_order:
            return self._hand_over_recorded()
        if not self.caught_up.is_set() and not self.run.scope.has_ended:
            return self._catch_up()
        has_advanced = not self._new_outcomes and self.former_order.advance()
        if self._new_outcomes:
            self.outcomes_given += 1
            self._new_outcomes.popleft()()
            return True
        if self._on_rest:
            self._on_rest.popleft()()
            return True
        return has_advanced

    def _hand_over_recorded(self) -> bool:
        record = self.recorded_order[0]
        if isinstance(record, EventRecord):
            hand_over = self.awaited_events.pop(record, None)
        else:
            claim = self.claims.get(record)
            is_ready = claim and claim.hand_over and (claim.is_cancelled or not record.was_cancelled_by_script)
            hand_over = claim.take_turn if claim and is_ready else None
        if hand_over is None:
            return False
        self.pass_recorded()
        hand_over()
        return True

    def pass_recorded(self) -> None:
        record = self.recorded_order.popleft()
        if isinstance(record, EventRecord):
            record.has_passed = True
        self.outcomes_given += 1
        self.clock_ms = max(self.clock_ms, record.ended_at_ms)
        self.last_outcome_ms = max(self.last_outcome_ms, record.ended_at_ms)
        self._last_handed_at = self.run.loop.time()
        self.stalls.note_progress()

    def _catch_up(self) -> bool:
        """Nothing new may happen until all that is on record has been asked for and handed over again."""
        if self.recorded_order or self._unclaimed:
            return False
        self.run.tree.work.discard(self)
        self.caught_up.set()
        if self.is_live:
            actions = [*self._on_live, *self.stalls.take_held()]
            self._on_live.clear()
            for action in actions:
                action()
        return True

    # A script that has left the recorded path

    def give_up_on_unclaimed(self) -> None:
        """The script has come to rest without asking for all that is on record. Only a forced run goes on."""
        missing = next(iter(self._unclaimed.values()), None)
        if missing and self.run.tree.mode.force:
            self._release_unclaimed()
        elif missing:
            self.diverge(f"It no longer asks for\n  {self._describe(missing)}")

    def _depart(self, detail: str) -> None:
        """The script's own code has left the recorded path. That ends the run, unless it is forced."""
        if self.run.tree.mode.force:
            self._release_unclaimed()
            return
        self.diverge(detail)
        raise asyncio.CancelledError

    def _release_unclaimed(self) -> None:
        events = [
            record
            for record in self.recorded_order
            if isinstance(record, EventRecord) and record not in self.awaited_events
        ]
        rewound = forced_rewind([*self._unclaimed.values(), *events], self.run.saved)
        self.released.rewind(rewound)
        self.former_order.follow(self.run.saved.former_order)
        ids = set(rewound.released)
        self.recorded_order = deque(record for record in self.recorded_order if record.id not in ids)
        self._unclaimed.clear()
        self._outcomes_as_before = -1
        self.pump()

    def diverge(self, detail: str) -> None:
        root = self.run.root
        root.stop(
            Diverged(
                f"The script {self.run.name!r} took another path than before, so it was stopped before any new effect. "
                f"{detail}\nRestore the code, or whatever else has changed, and then: axon resume {root.id}\n"
                f"Or go on from the difference: axon resume {root.id} --force\n"
                "What can change by itself, such as the time or a file's text, belongs in axon.step. "
                "The order of a set changes too: loop over sorted(...)."
            )
        )
