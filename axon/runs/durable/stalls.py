"""Gets a replay going again when it cannot follow the log's order, since its timers or reads are not as before."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from axon.runs.durable.claim import HandOver
from axon.runs.durable.records import EventRecord, OperationRecord

if TYPE_CHECKING:
    from axon.runs.durable.replay import Replay

STALL_CHECK_SECONDS = 0.05
STUCK_CHECKS = 20  # In a row, with no outcome that could be handed over. A replay that is only slow has some.
MAX_HURRIED = 10_000  # Events in a row with no record. A script that needs more has lost its way.


class _Held(NamedTuple):
    """An event with no record. It happens once the replay is live or, with `on_stall`, if the replay needs it."""

    on_live: HandOver
    on_stall: HandOver | None
    due_ms: float  # In the script's running time.
    real_due: float  # In the loop's.


class Stalls:
    """Watches one replay until it has caught up, and holds back the events that its log lacks."""

    def __init__(self, replay: "Replay") -> None:
        self._replay = replay
        self._run = replay.run
        self._held: dict[object, _Held] = {}
        self._hurried = 0
        self._stuck_checks = 0
        self._activity_at_last_check = 0

    def hold(self, token: object, *, on_live: HandOver, on_stall: HandOver | None, due_ms: float) -> None:
        """Keeps back an event that has no record, while the script is being replayed."""
        real_due = self._run.loop.time() + (due_ms - self._replay.clock_ms) / 1000
        self._held[token] = _Held(on_live, on_stall, due_ms, real_due)
        self._replay.pump()

    def drop_held(self, token: object) -> None:
        self._held.pop(token, None)

    def take_held(self) -> list[HandOver]:
        """Gives up all the held events, and returns what makes each happen in a live replay."""
        actions = [held.on_live for held in self._held.values()]
        self._held.clear()
        return actions

    def note_progress(self) -> None:
        """A recorded outcome has been handed over."""
        self._hurried = 0

    def check_soon(self) -> None:
        self._run.loop.call_later(STALL_CHECK_SECONDS, self._check_for_stall, self._replay.outcomes_given)

    def make_way(self) -> bool:
        """Passes over an event that the script no longer has, or brings on one that the log lacks."""
        if self._replay.caught_up.is_set() or self._run.scope.has_ended:
            return False
        record = self._replay.recorded_order[0] if self._replay.recorded_order else None
        owner = self._replay.branches.get(record.branch) if isinstance(record, EventRecord) else None
        if owner.waits_on_the_world if owner else self._waits_on_the_world():
            return False
        if isinstance(record, EventRecord):
            self._replay.pass_recorded()
            return True
        return self._hurry(lambda _: True)

    def _waits_on_the_world(self) -> bool:
        return any(branch.waits_on_the_world for branch in self._replay.branches.values())

    def _hurry(self, is_due: Callable[[_Held], bool]) -> bool:
        """Brings on the held event that would have come first."""
        tokens = [token for token, held in self._held.items() if held.on_stall and is_due(held)]
        if not tokens or self._hurried >= MAX_HURRIED:
            return False
        held = self._held.pop(min(tokens, key=lambda token: self._held[token].due_ms))
        assert held.on_stall
        self._hurried += 1
        self._replay.clock_ms = max(self._replay.clock_ms, held.due_ms)
        held.on_stall()
        return True

    def _check_for_stall(self, given_at_last_check: int) -> None:
        """Finds a replay that can go no further, since the script waits for what the log's order holds back."""
        if self._replay.caught_up.is_set() or self._run.scope.has_ended:
            return
        loop = self._run.loop
        self.check_soon()
        is_still = self._activity_at_last_check == self._replay.activity and not self._replay.is_pumping
        self._activity_at_last_check = self._replay.activity
        if self._replay.outcomes_given != given_at_last_check:
            self._stuck_checks = 0
            return
        if not self._replay.is_pumping:
            self._stuck_checks += 1
        self._replay.pump()
        # A script that never comes to rest gets the events that it needs in real time.
        if self._stuck_checks > STUCK_CHECKS and self._hurry(lambda held: held.real_due <= loop.time()):
            return
        record = self._replay.recorded_order[0] if self._replay.recorded_order else None
        next_claim = self._replay.claims.get(record) if isinstance(record, OperationRecord) else None
        if next_claim:
            # Whatever cancelled it came within the time that the script ran. If nothing does again, it gets an error.
            if loop.time() > next_claim.claimed_at + self._run.saved.duration_ms / 1000 + 1:
                next_claim.cancel()
        elif is_still and not isinstance(record, EventRecord) and not self._waits_on_the_world():
            self._break_stall()

    def _break_stall(self) -> None:
        held_back = next(
            (
                record
                for record in self._replay.recorded_order
                if record in self._replay.claims or record in self._replay.awaited_events
            ),
            None,
        )
        if held_back:
            self._replay.recorded_order.remove(held_back)
            self._replay.recorded_order.appendleft(held_back)
        else:
            self._replay.give_up_on_unclaimed()
