"""How a server or a worker is told to stop, and waits for its work to end."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable

DRAIN_POLL_SECONDS = 0.02
GRACE_SECONDS = 20  # How long after the drain the process is ended by force.


def on_signals(drain_seconds: float) -> tuple[asyncio.Event, asyncio.Event]:
    """Handles SIGINT and SIGTERM, and returns the events `stop` and `hurry`.

    The first signal sets `stop`. Another sets `hurry`, which cuts the drain short.
    """
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    hurry = asyncio.Event()

    def set_next_event() -> None:
        if stop.is_set():
            hurry.set()
        else:
            stop.set()

    def on_signal(number: int, frame: object) -> None:
        exit_within(drain_seconds + GRACE_SECONDS, 1)
        loop.call_soon_threadsafe(set_next_event)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop, hurry


async def drain(seconds: float, hurry: asyncio.Event, is_busy: Callable[[], bool]) -> None:
    """Waits until the process is no longer busy, `seconds` have passed, or `hurry` is set."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while is_busy() and not hurry.is_set() and loop.time() < deadline:
        await asyncio.sleep(DRAIN_POLL_SECONDS)


def exit_within(seconds: float, code: int) -> None:
    """Ends the process by force, if it is still there after `seconds`.

    An author's code can block the loop, ignore a cancel or leave a thread running. None may keep the process alive.
    """
    timer = threading.Timer(seconds, os._exit, [code])
    timer.daemon = True
    timer.start()
