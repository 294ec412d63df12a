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
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from axon.contracts.returns import ReturnsCache
from axon.core.entries import OperationKey, Rewound, Step
from axon.core.errors import Diverged, Parked, ResourceError
from axon.core.json import canonical, to_jsonable
from axon.core.tracebacks import innermost, with_location
from axon.runs.durable.claim import Branch, Claim, HandOver
from axon.runs.durable.failures import Failures
from axon.runs.durable.identity import StepInputs, changed_reads, digest
from axon.runs.durable.prints import PrintedBefore
from axon.runs.durable.records import EventRecord, OperationRecord, Record, describe
from axon.runs.durable.reuse import ReleasedRecords, first_rewind
from axon.runs.scope import item_of

if TYPE_CHECKING:
    from axon.runs.run import Run

T = TypeVar("T")
QUIET_PASSES = 6  # Of the event loop. More than a result needs to climb through nested `gather`s.
BUSY_PASSES = 200  # A task that spins on `sleep(0)` never comes to rest.
STALL_CHECK_SECONDS = 0.05
STUCK_CHECKS = 20  # In a row, with no outcome that could be handed over. A replay that is only slow has some.
ITEM = "the item of axon.map"  # Its name among what an operation reads.
MAX_HURRIED = 10_000  # Events in a row with no record. A script that needs more has lost its way.

_current_branch: ContextVar[Branch] = ContextVar("axon.branch")


class _Held(NamedTuple):
    """An event with no record. It happens once the replay is live or, with `on_stall`, if the replay needs it."""

    on_live: HandOver
    on_stall: HandOver | None
    due_ms: float  # In the script's running time.
    real_due: float  # In the loop's.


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
        self.released = ReleasedRecords(run)
        self.step_inputs = StepInputs(self._portable)
        self.outcomes_given = 0
        self.last_outcome_ms = 0  # How long the script had run by the last recorded outcome that it has been given.
        self.clock_ms: float = 0  # The same, but moved on by the events that were hurried.
        self._last_handed_at = run.loop.time()
        if run.is_resumed and (rewound := first_rewind(run)):
            self.released.rewind(rewound)

        self._unclaimed = dict(run.saved.by_key)
        self._digests_on_record = {record.key.digest for record in self._unclaimed.values() if record.key}
        self._recorded_order: deque[Record] = deque(run.saved.finished)
        self._claims: dict[OperationRecord, Claim] = {}
        self._awaited_events: dict[EventRecord, HandOver] = {}
        self._held: dict[object, _Held] = {}
        self._hurried = 0
        self._stuck_checks = 0
        self._on_live: list[HandOver] = []
        self._new_outcomes: deque[HandOver] = deque()
        self._on_rest: deque[HandOver] = deque()
        self.timers_running = 0  # The script's own sleeps and timeouts.

        self._branches: dict[str, Branch] = {}
        self._activity = 0  # Grows with each step that the script's own code takes.
        self._activity_at_last_pass = 0
        self._activity_at_last_check = 0
        self._is_pumping = False
        run.tree.replays.add(self)
        run.tree.work.add(self)  # The run must not park before it is back where it was.
        if not self._catch_up():
            run.loop.call_later(STALL_CHECK_SECONDS, self._check_for_stall, self.outcomes_given)

    @property
    def is_live(self) -> bool:
        return self.live.is_set()

    @property
    def is_alone(self) -> bool:
        """Whether the script has one task and no outcome is queued, so that there is no order to keep."""
        return len(self._branches) <= 1 and not self._new_outcomes

    @property
    def can_go_on_alone(self) -> bool:
        """Whether the script has something of its own going on, which a parked run would miss."""
        if self.timers_running or self._is_pumping:
            return True
        return any(branch.waits_on_the_world for branch in self._branches.values() if not branch.is_executing)

    @property
    def current_branch(self) -> Branch:
        return _current_branch.get()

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
        branch = self._branches[path] = Branch(path, coroutine)
        self._activity += 1

        async def follow() -> T:
            _current_branch.set(branch)
            try:
                return await self._counting_steps(branch)  # type: ignore[no-any-return]
            except Exception as error:
                self.failures.note_raised(error, self.outcomes_given)
                raise

        return branch, follow()

    def end_branch(self, branch: Branch) -> None:
        self._branches.pop(branch.path, None)
        self._activity += 1

    @types.coroutine
    def _counting_steps(self, branch: Branch) -> Generator[Any, Any, Any]:
        """Runs the task's coroutine, and counts the steps that it takes in the script's own code."""
        resume = branch.coroutine.send
        value = None
        while True:
            if not branch.is_executing:
                self._activity += 1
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
        key = OperationKey(f"{branch.path}{branch.claims_made}", digest(secrets.redact(text)), reads or None)
        record = self._unclaimed.get(key.path)
        if record and (difference := self._difference(record, key, text)):
            where = innermost(sys._getframe()) or f"step {key.path}"
            asked = show() if show else describe(name, to_jsonable(args))
            self._depart(f"At {where} it asks for\n  {asked}\n{difference}")
            record = None
        elif record is None and self.run.tree.mode.force and self._unclaimed and key.digest in self._digests_on_record:
            self._release_unclaimed()  # It has moved.
        if record:
            del self._unclaimed[key.path]
            claim = self._claims[record] = Claim(self, branch, key, record, is_reused=False)
            self.pump()
            return claim
        record = self.released.take(key) if reusable else None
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
        if len(self._branches) > 1 or self._recorded_order[0] is not record or record.was_cancelled_by_script:
            return False
        self._pass_recorded()
        self._catch_up()
        return True

    # Events

    def on_event_turn(self, record: EventRecord, hand_over: HandOver) -> None:
        if record.has_passed:
            hand_over()
        else:
            self._awaited_events[record] = hand_over
            self.pump()

    def hold(self, token: object, *, on_live: HandOver, on_stall: HandOver | None, due_ms: float) -> None:
        """Keeps back an event that has no record, while the script is being replayed."""
        real_due = self.run.loop.time() + (due_ms - self.clock_ms) / 1000
        self._held[token] = _Held(on_live, on_stall, due_ms, real_due)
        self.pump()

    def first_reached_ms(self) -> float:
        """About how long the script had run when it first got here, since its own code takes as long again."""
        return self.last_outcome_ms + (self.run.loop.time() - self._last_handed_at) * 1000

    def drop_held(self, token: object) -> None:
        self._held.pop(token, None)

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
        if missing is None or self.run.scope.is_unwinding:
            return
        if isinstance(error, ResourceError):  # That is this process's trouble, and not another path.
            self.run.root.stop(error)
            raise asyncio.CancelledError
        how = f"failed with {with_location(error)}\nbefore" if error else "ended without"
        self._depart(f"It {how} asking again for\n  {self._describe(missing)}")

    def close(self) -> None:
        tree = self.run.tree
        if not tree.is_stopped:
            tree.print(self.run.scope, self.printed_before.stop())
        if self.is_live and (not tree.is_ending or isinstance(tree.lifecycle.reason, Parked)):
            self.released.abandon()
        tree.work.discard(self)
        tree.replays.discard(self)
        self._recorded_order.clear()
        self._unclaimed.clear()
        self._held.clear()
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
        is_quiet = quiet_passes >= QUIET_PASSES
        if is_quiet or passes >= BUSY_PASSES:
            if not (self._hand_over_next() or (is_quiet and self._make_way())):
                self._is_pumping = False
                return
            quiet_passes = passes = 0
            self.run.tree.progress += 1
        self.run.loop.call_soon(self._on_loop_pass, quiet_passes, passes + 1)

    def _hand_over_next(self) -> bool:
        """False means that there is nothing to do for now."""
        if self._recorded_order:
            return self._hand_over_recorded()
        if not self.caught_up.is_set() and not self.run.scope.has_ended:
            return self._catch_up()
        if self._new_outcomes:
            self.outcomes_given += 1
            self._new_outcomes.popleft()()
            return True
        if self._on_rest:
            self._on_rest.popleft()()
            return True
        return False

    def _hand_over_recorded(self) -> bool:
        record = self._recorded_order[0]
        if isinstance(record, EventRecord):
            hand_over = self._awaited_events.pop(record, None)
        else:
            claim = self._claims.get(record)
            is_ready = claim and claim.hand_over and (claim.is_cancelled or not record.was_cancelled_by_script)
            hand_over = claim.take_turn if claim and is_ready else None
        if hand_over is None:
            return False
        self._pass_recorded()
        hand_over()
        return True

    def _pass_recorded(self) -> None:
        record = self._recorded_order.popleft()
        if isinstance(record, EventRecord):
            record.has_passed = True
        self.outcomes_given += 1
        self.clock_ms = max(self.clock_ms, record.ended_at_ms)
        self.last_outcome_ms = max(self.last_outcome_ms, record.ended_at_ms)
        self._last_handed_at = self.run.loop.time()
        self._hurried = 0

    def _catch_up(self) -> bool:
        """Nothing new may happen until all that is on record has been asked for and handed over again."""
        if self._recorded_order or self._unclaimed:
            return False
        self.run.tree.work.discard(self)
        self.caught_up.set()
        if self.is_live:
            actions = [*self._on_live, *(held.on_live for held in self._held.values())]
            self._on_live.clear()
            self._held.clear()
            for action in actions:
                action()
        return True

    # A replay that cannot follow the log's order

    def _make_way(self) -> bool:
        """Passes over an event that the script no longer has, or brings on one that the log lacks."""
        if self.caught_up.is_set() or self.run.scope.has_ended:
            return False
        record = self._recorded_order[0] if self._recorded_order else None
        owner = self._branches.get(record.branch) if isinstance(record, EventRecord) else None
        if owner.waits_on_the_world if owner else self._waits_on_the_world():
            return False
        if isinstance(record, EventRecord):
            self._pass_recorded()
            return True
        return self._hurry(lambda _: True)

    def _waits_on_the_world(self) -> bool:
        return any(branch.waits_on_the_world for branch in self._branches.values())

    def _hurry(self, is_due: Callable[[_Held], bool]) -> bool:
        """Brings on the held event that would have come first."""
        tokens = [token for token, held in self._held.items() if held.on_stall and is_due(held)]
        if not tokens or self._hurried >= MAX_HURRIED:
            return False
        held = self._held.pop(min(tokens, key=lambda token: self._held[token].due_ms))
        assert held.on_stall
        self._hurried += 1
        self.clock_ms = max(self.clock_ms, held.due_ms)
        held.on_stall()
        return True

    def _check_for_stall(self, given_at_last_check: int) -> None:
        """Finds a replay that can go no further, since the script waits for what the log's order holds back."""
        if self.caught_up.is_set() or self.run.scope.has_ended:
            return
        loop = self.run.loop
        loop.call_later(STALL_CHECK_SECONDS, self._check_for_stall, self.outcomes_given)
        is_still = self._activity_at_last_check == self._activity and not self._is_pumping
        self._activity_at_last_check = self._activity
        if self.outcomes_given != given_at_last_check:
            self._stuck_checks = 0
            return
        if not self._is_pumping:
            self._stuck_checks += 1
        self.pump()
        # A script that never comes to rest gets the events that it needs in real time.
        if self._stuck_checks > STUCK_CHECKS and self._hurry(lambda held: held.real_due <= loop.time()):
            return
        record = self._recorded_order[0] if self._recorded_order else None
        next_claim = self._claims.get(record) if isinstance(record, OperationRecord) else None
        if next_claim:
            # Whatever cancelled it came within the time that the script ran. If nothing does again, it gets an error.
            if loop.time() > next_claim.claimed_at + self.run.saved.duration_ms / 1000 + 1:
                next_claim.cancel()
        elif is_still and not isinstance(record, EventRecord) and not self._waits_on_the_world():
            self._break_stall()

    def _break_stall(self) -> None:
        held_back = next(
            (record for record in self._recorded_order if record in self._claims or record in self._awaited_events),
            None,
        )
        if held_back:
            self._recorded_order.remove(held_back)
            self._recorded_order.appendleft(held_back)
        elif missing := next(iter(self._unclaimed.values()), None):
            if self.run.tree.mode.force:
                self._release_unclaimed()
            else:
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
            for record in self._recorded_order
            if isinstance(record, EventRecord) and record not in self._awaited_events
        ]
        released: list[Record] = [*self._unclaimed.values(), *events]
        ids = dict.fromkeys(record.id for record in released)
        self.released.rewind(Rewound(tuple(ids), retried=(), guard=True))
        self._recorded_order = deque(record for record in self._recorded_order if record.id not in ids)
        self._unclaimed.clear()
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
