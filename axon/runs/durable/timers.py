"""A durable script's timers. One that fires is an event in the log, so a replay has it at the same point, at once."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from axon.core.entries import Timer
from axon.core.ids import now_ms
from axon.runs.durable.claim import Branch
from axon.runs.durable.records import TIMEOUT
from axon.runs.lifecycle import State

if TYPE_CHECKING:
    from axon.runs.durable.replay import Replay

LONG_SLEEP_SECONDS = 1  # From this length on, a sleep's deadline is recorded as it begins.
DRAIN_CHECK_SECONDS = 0.05
_LATEST_MS = 1 << 53


class ScriptTimer:
    """Stands in for the `TimerHandle` of a sleep or a timeout.

    It is known by its place in its task and not by its length, so jitter does no harm. A sleep goes by the clock, and
    a timeout by the time that the script has run: the wait for an approval does not use it up.
    """

    def __init__(
        self,
        replay: "Replay",
        branch: Branch,
        seconds: float,
        callback: Callable[[], object],
        context: Context | None,
        *,
        is_sleep: bool,
    ) -> None:
        self._replay = replay
        self._run = replay.run
        is_skipped = self._run.tree.skips_long_sleeps and is_sleep and seconds >= LONG_SLEEP_SECONDS
        self._seconds = 0 if is_skipped else seconds
        self._callback = callback
        self._context = context or copy_context()
        self._is_sleep = is_sleep
        self._key = _next_key(branch, "sleep" if is_sleep else TIMEOUT)
        self._when = self._run.loop.time() + seconds
        self._is_cancelled = False
        self._handle: asyncio.TimerHandle | None = None

    def start(self) -> None:
        replay = self._replay
        saved = self._run.saved
        if record := saved.events.get(self._key):
            replay.on_event_turn(record, self._call)
        elif replay.is_live:
            self._begin(self._seconds)
        else:
            set_at_ms = max(replay.first_reached_ms(), saved.rewound_at_ms)
            # A sleep with no record is new to the script or was cut short. A timeout with none had not fired.
            may_hurry = self._key not in saved.deadlines and (self._is_sleep or saved.lacks_timers)
            replay.stalls.hold(
                self,
                on_live=lambda: self._begin(self._seconds - max(replay.last_outcome_ms - set_at_ms, 0) / 1000),
                on_stall=self._call if may_hurry else None,
                due_ms=replay.clock_ms + self._seconds * 1000,
            )

    def cancel(self) -> None:
        self._is_cancelled = True
        self._replay.stalls.drop_held(self)
        if self._handle:
            self._handle.cancel()
            self._stop_running()

    def cancelled(self) -> bool:
        return self._is_cancelled

    def when(self) -> float:
        return self._when

    def _begin(self, seconds: float) -> None:
        """After a rewind, a timer that had fired keeps its turn."""
        former_order = self._replay.former_order
        if former_order.has_place_for(self._key):
            former_order.in_turn(self._key, lambda: self._fire_again(seconds))
        else:
            self._start_anew(seconds)

    def _fire_again(self, seconds: float) -> None:
        """Once tasks have taken other jobs, a timeout in the same place may be around other work than it cut off."""
        if self._is_sleep or self._replay.former_order.is_in_place:
            self._happen()
        else:
            self._start_anew(seconds)

    def _start_anew(self, seconds: float) -> None:
        self._replay.former_order.afterwards(lambda: self._wait(seconds))

    def _wait(self, seconds: float) -> None:
        if self._is_cancelled:
            return
        due_ms = self._run.saved.deadlines.get(self._key)
        if due_ms is not None:
            seconds = (due_ms - now_ms()) / 1000
        elif self._is_sleep and self._seconds >= LONG_SLEEP_SECONDS:
            self._run.emit(Timer(self._key, round(min(now_ms() + seconds * 1000, _LATEST_MS))))
        self._run_for(seconds)

    def _run_for(self, seconds: float) -> None:
        self._replay.timers_running += 1
        self._handle = self._run.loop.call_later(seconds, self._fire)

    def _stop_running(self) -> None:
        self._replay.timers_running -= 1
        self._handle = None

    def _fire(self) -> None:
        self._stop_running()
        self._happen()

    def _happen(self) -> None:
        if self._is_cancelled:
            return
        scope = self._run.scope
        if scope.has_ended:
            self._call()
        elif scope.state is State.DRAINING:  # The tree is about to park, and a poller would keep it from that.
            self._run_for(DRAIN_CHECK_SECONDS)
        elif scope.state is State.RUNNING:
            self._run.emit(Timer(self._key))
            self._replay.queue_new_outcome(self._call)
        elif scope.state is not State.HALTING:
            self._call()

    def _call(self) -> None:
        if not self._is_cancelled:
            self._run.loop.call_soon(self._call_now, context=self._context)

    def _call_now(self) -> Any:
        return None if self._is_cancelled else self._callback()


def _next_key(branch: Branch, kind: str) -> str:
    """Timers are counted from the branch's last operation, so that an added one moves few of the others."""
    if branch.timers_set is None:
        branch.timers_set = Counter()
    branch.timers_set[kind] += 1
    return f"{branch.path}{branch.claims_made}-{kind}-{branch.timers_set[kind]}"
