"""Names the author's code that blocks the event loop of a server or a worker."""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from axon.core import tracebacks

CHECK_SECONDS = 0.25
BLOCKED_SECONDS = 1


@contextmanager
def watching_loop() -> Iterator[None]:
    """Watches the running loop from a thread, for the length of a block."""
    watchdog = _Watchdog()
    threading.Thread(target=watchdog.watch, name="axon-watchdog", daemon=True).start()
    try:
        yield
    finally:
        watchdog.stopped.set()


class _Watchdog:
    """Looks at the loop's stack now and then. It pings the loop only on finding the author's code there.

    The loop is blocked while the ping has no answer and the same call is on the stack. A loop that is only busy with
    many calls is not blocked by any of them.
    """

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._suspect: FrameType | None = None  # The author's outermost frame, until the loop answers.
        self._blocked_seconds = 0.0
        self._reported: set[str | None] = set()

    def watch(self) -> None:
        while True:
            began, cpu_began = time.monotonic(), time.process_time()
            if self.stopped.wait(CHECK_SECONDS) or self._loop.is_closed():
                return
            # Code that holds the GIL makes a check late. So does a suspended process, but that uses no CPU.
            busy_seconds = min(time.monotonic() - began, time.process_time() - cpu_began)
            self._check(late_seconds=max(busy_seconds - CHECK_SECONDS, 0))

    def _check(self, late_seconds: float) -> None:
        top = sys._current_frames().get(self._loop_thread)
        if not tracebacks.is_running_authors_code(top):
            return
        place = tracebacks.innermost(top)
        callers = [frame for frame, _ in traceback.walk_stack(top) if tracebacks.is_authors(frame)]
        if not callers:  # The loop's thread has gone on meanwhile.
            return
        if callers[-1] is not self._suspect:
            self._suspect = callers[-1]
            self._blocked_seconds = late_seconds
            self._loop.call_soon_threadsafe(self._clear_suspect)
        elif self._blocked_seconds < BLOCKED_SECONDS:
            self._blocked_seconds += CHECK_SECONDS + late_seconds
        else:  # One warning is enough for a long block, whichever lines it goes through.
            return
        if self._blocked_seconds >= BLOCKED_SECONDS:
            self._report(place)

    def _clear_suspect(self) -> None:
        self._suspect = None

    def _report(self, place: str | None) -> None:
        if place in self._reported:
            return
        self._reported.add(place)
        sys.stderr.write(
            f"axon: {place} has blocked the event loop for over a second, and every other run and request waits. "
            "Await an async version of the call, or use `await asyncio.to_thread(...)`. "
            "A tool can also be a plain `def`, which runs in a thread.\n"
        )
