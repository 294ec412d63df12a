"""Holds the event loop still while a person is at the debugger's prompt."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context

from axon.core.errors import Cancelled
from axon.runs.debugging.setup import setup
from axon.runs.run import Run

_PATIENCE_SECONDS = 1  # The loop may itself be waiting for the thread that has stopped.
_one_prompt = threading.RLock()


class Pause:
    """One stay at the prompt. Sync code stops in a thread, and the loop then waits too, as it must for async code."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._thread = threading.current_thread()
        self._has_begun = threading.Event()
        self._is_over = threading.Event()
        self._to_stop: tuple[Run, Cancelled] | None = None

    def stop_afterwards(self, run: Run, reason: Cancelled) -> None:
        self._to_stop = run, reason

    @contextmanager
    def held(self) -> Iterator[None]:
        if asyncio._get_running_loop() is self._loop:
            with _one_prompt, self._on_loop():
                yield
            return
        self._loop.call_soon_threadsafe(self._wait_on_loop, context=Context())
        self._has_begun.wait(_PATIENCE_SECONDS)
        try:
            with _one_prompt:
                yield
        finally:
            self._is_over.set()

    def _wait_on_loop(self) -> None:
        with self._on_loop():
            self._has_begun.set()
            self._is_over.wait()
            if self._to_stop:  # Its run would otherwise say that it waits for the thread.
                self._thread.join(_PATIENCE_SECONDS)

    @contextmanager
    def _on_loop(self) -> Iterator[None]:
        """The timers that it sets have an empty context, or a durable script would record them as its own."""
        began = self._loop.time()
        screen = setup.pause_screen()
        screen.__enter__()
        try:
            yield
        finally:
            Context().run(screen.__exit__, None, None, None)
            Context().run(_put_off_timeouts, self._loop.time() - began)
            if self._to_stop:
                run, reason = self._to_stop
                run.stop(reason)


def _put_off_timeouts(seconds: float) -> None:
    for timeout in list(setup.timeouts):
        with suppress(RuntimeError, AssertionError):  # Its block is over.
            timeout.reschedule((timeout.when() or 0) + seconds)
