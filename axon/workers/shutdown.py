"""How a server or a worker is told to stop."""

import asyncio
import os
import signal
import threading


def on_signals(drain_seconds: float) -> tuple[asyncio.Event, asyncio.Event]:
    """The first SIGINT or SIGTERM sets the first event. Another sets the second, which cuts the drain short."""
    loop, stop, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    def on_signal(number: int, frame: object) -> None:
        exit_within(drain_seconds + 20, 1)
        loop.call_soon_threadsafe(lambda: (hurry if stop.is_set() else stop).set())

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop, hurry


def exit_within(seconds: float, code: int) -> None:
    """An author's code can block the loop, ignore a cancel or leave a thread running. None may keep the process."""
    timer = threading.Timer(seconds, os._exit, [code])
    timer.daemon = True
    timer.start()
