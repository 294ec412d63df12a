"""Makes Ctrl-C, SIGTERM, SIGHUP and `--timeout` stop a run in good order, so that its thread stays usable."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from axon.core.errors import Cancelled, Interrupted
from axon.core.tracebacks import is_authors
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


def watch(run: BaseRun, before_exit: Callable[[], object] | None = None) -> None:
    """Makes the first signal stop the run. A second one calls `before_exit`, and ends the process at once."""
    if isinstance(run, Run):
        _Stopper(run, before_exit).install()


@contextmanager
def watching(run: BaseRun, before_exit: Callable[[], object]) -> Iterator[None]:
    """Is `watch` for the length of a block, after which the earlier handlers are put back."""
    earlier = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    watch(run, before_exit)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Stopper:
    """The signal handlers for one run.

    A run is stopped through its event loop, which the author's code can block, as `time.sleep` does. So an alarm
    follows each signal and the run's deadline. If the run has not stopped by then, the alarm interrupts that code.
    """

    def __init__(self, run: Run, before_exit: Callable[[], object] | None) -> None:
        self._run = run
        self._before_exit = before_exit
        self._reason: Cancelled | None = None

    def install(self) -> None:
        signal.signal(signal.SIGALRM, self._on_alarm)
        seconds_left = self._run.seconds_left
        if seconds_left is not None:
            _set_alarm(max(seconds_left, 0) + _GRACE_SECONDS)
        self._run.done.add_done_callback(lambda _: _clear_alarm())
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # An ignored signal stays ignored, as under nohup.
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._reason or self._run.done.done():
            if self._before_exit:
                self._before_exit()
            os._exit(128 + number)
        if number == signal.SIGINT:
            self._reason = Cancelled("Interrupted.")
        else:
            self._reason = Interrupted(f"Stopped by {signal.Signals(number).name}.")
        self._reason.exit_code = 128 + number
        self._run.loop.call_soon_threadsafe(self._run.stop, self._reason)
        _set_alarm(_GRACE_SECONDS)

    def _on_alarm(self, number: int, frame: FrameType | None) -> None:
        if self._run.stop_reason:
            _clear_alarm()
        elif current_scope.get() and _in_authors_code(frame):
            if self._reason:
                self._run.stop(self._reason)
            else:
                self._run.time_out()
            raise asyncio.CancelledError


def _set_alarm(seconds: float) -> None:
    """The alarm repeats, since it may first land in Axon's own code."""
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM_SECONDS), _ALARM_INTERVAL_SECONDS)


def _clear_alarm() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)


def _in_authors_code(frame: FrameType | None) -> bool:
    """Whether the project's code is nearer the top of the stack than Axon's, which must not be interrupted."""
    while frame and not str(frame.f_globals.get("__name__")).startswith("axon."):
        if is_authors(frame):
            return True
        frame = frame.f_back
    return False
