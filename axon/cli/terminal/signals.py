"""Ctrl-C, SIGTERM and `--timeout` stop the run in good order, so its thread stays usable."""

import asyncio
import os
import signal
from collections.abc import Callable
from types import FrameType

from axon.core.errors import Cancelled, Interrupted
from axon.core.tracebacks import is_authors
from axon.runs.run import BaseRun, Run
from axon.runs.scope import current_scope

_GRACE_SECONDS = 0.3


def before_run() -> None:
    """Ctrl-C must also break out of a blocking read or import, which asyncio's own handler does not."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def watch(run: BaseRun, last_words: Callable[[], object] = tuple) -> None:
    """The first signal stops the run. A second ends the process there and then, after `last_words`."""
    if not isinstance(run, Run):
        return
    reasons: list[Cancelled] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        if reasons or run.done.done():
            last_words()
            os._exit(128 + number)
        reasons.append(
            Cancelled("Interrupted.")
            if number == signal.SIGINT
            else Interrupted(f"Stopped by {signal.Signals(number).name}.")
        )
        reasons[0].exit_code = 128 + number
        run.loop.call_soon_threadsafe(run.stop, reasons[0])
        signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS, 0.01)

    def unblock(_: int, frame: FrameType | None) -> None:
        """The loop has not come round: the author's code is blocking it, as `time.sleep` does."""
        if run.stop_reason:
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif current_scope.get() and _in_authors_code(frame):
            run.stop(reasons[0]) if reasons else run.time_out()
            raise asyncio.CancelledError

    signal.signal(signal.SIGALRM, unblock)
    if (left := run.seconds_left) is not None:
        signal.setitimer(signal.ITIMER_REAL, min(max(left, 0) + _GRACE_SECONDS, 1e9), 0.01)
    run.done.add_done_callback(lambda _: signal.setitimer(signal.ITIMER_REAL, 0))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)


def _in_authors_code(frame: FrameType | None) -> bool:
    """Whether the project's code is nearer the top of the stack than ours, which must not be cut."""
    while frame and not str(frame.f_globals.get("__name__")).startswith("axon."):
        if is_authors(frame):
            return True
        frame = frame.f_back
    return False
