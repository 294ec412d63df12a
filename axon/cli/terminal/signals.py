"""Makes Ctrl-C, SIGTERM, SIGHUP and `--timeout` stop a run in good order, so that its thread stays usable."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from axon.core.errors import Cancelled, Interrupted
from axon.core.tracebacks import is_running_authors_code
from axon.runs.run import BaseRun, Run
from axon.runs.scope import current_scope

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 0.3
_ALARM_INTERVAL_SECONDS = 0.01
_LONGEST_ALARM_SECONDS = 1e9


def before_run() -> None:
    """Lets Ctrl-C break out of a blocking read or import, which asyncio's own handler does not."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def watching(run: BaseRun, before_exit: Callable[[], object]) -> Iterator[None]:
    """Lets signals stop a run for the length of a block, after which the earlier handlers are put back."""
    earlier = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    Stopper(before_exit).watch(run)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Stopper:
    """The signal handlers for a command's runs.

    The first signal stops the runs, and is kept as `reason`. A second one calls `before_exit`, and ends the process.

    A run is stopped through its event loop, which the author's code can block, as `time.sleep` does. So an alarm
    follows each signal and each run's deadline. If the run has not stopped by then, the alarm interrupts that code.
    """

    def __init__(self, before_exit: Callable[[], object] | None = None) -> None:
        self.reason: Cancelled | None = None
        self._runs: set[Run] = set()
        self._before_exit = before_exit

    def watch(self, run: BaseRun) -> None:
        if not isinstance(run, Run):
            return
        self._runs.add(run)
        run.done.add_done_callback(lambda _: self._forget(run))
        signal.signal(signal.SIGALRM, self._on_alarm)
        self._reset_alarm()
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # An ignored signal stays ignored, as under nohup.
                signal.signal(number, self._on_signal)
        if self.reason:  # The signal came while the run was being started.
            run.loop.call_soon(run.stop, self.reason)

    def _forget(self, run: Run) -> None:
        self._runs.remove(run)
        self._reset_alarm()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.reason or not self._runs:
            if self._before_exit:
                self._before_exit()
            os._exit(128 + number)
        if number == signal.SIGINT:
            self.reason = Cancelled("Interrupted.")
        else:
            self.reason = Interrupted(f"Stopped by {signal.Signals(number).name}.")
        self.reason.exit_code = 128 + number
        for run in self._runs:
            run.loop.call_soon_threadsafe(run.stop, self.reason)
        self._reset_alarm()

    def _seconds_left(self) -> dict[Run, float]:
        """How long each run has until it should stop. One that has stopped, or has no limit, is left out."""
        left = {run: 0 if self.reason else run.seconds_left for run in self._runs if not run.stop_reason}
        return {run: max(seconds, 0) for run, seconds in left.items() if seconds is not None}

    def _reset_alarm(self) -> None:
        if left := self._seconds_left():
            _set_alarm(min(left.values()) + _GRACE_SECONDS)
        else:
            _clear_alarm()

    def _on_alarm(self, number: int, frame: FrameType | None) -> None:
        overdue = [run for run, seconds in self._seconds_left().items() if not seconds]
        scope = current_scope.get()
        if not overdue:
            self._reset_alarm()
        elif scope and scope.run.tree.root in overdue and is_running_authors_code(frame):
            run = scope.run.tree.root
            if self.reason:
                run.stop(self.reason)
            else:
                run.time_out()
            raise asyncio.CancelledError


def _set_alarm(seconds: float) -> None:
    """The alarm repeats, since it may first land in Axon's own code."""
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM_SECONDS), _ALARM_INTERVAL_SECONDS)


def _clear_alarm() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
