"""Takes over `breakpoint()`. Python's own would print into the run's log, and read input that is not meant for it."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from axon.core.tracebacks import shorten
from axon.runs.debugging.setup import setup


@contextmanager
def install(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Handles `breakpoint()` for the length of a block, unless an editor or PYTHONBREAKPOINT has chosen otherwise."""
    earlier = sys.breakpointhook
    is_chosen = earlier is not sys.__breakpointhook__ or os.environ.get("PYTHONBREAKPOINT")
    if not is_chosen:
        sys.breakpointhook = partial(_on_breakpoint, loop)
    try:
        yield
    finally:
        sys.breakpointhook = earlier


def _on_breakpoint(loop: asyncio.AbstractEventLoop, *, header: str | None = None) -> None:
    from axon.runs.debugging.terminal import Terminal

    frame = sys._getframe(1)
    place = f"{shorten(frame.f_code.co_filename)}:{frame.f_lineno}"
    if setup.is_unattended:
        _say_skipped(place, "this command never stops for one. Use `axon dev` or `axon run`")
    elif terminal := Terminal.find(setup.terminal_lender):
        from axon.runs.debugging.debugger import Debugger

        debugger = Debugger(terminal, loop, frame)
        if header:
            debugger.message(header)
        debugger.set_trace(frame)
    else:
        _say_skipped(place, "the process is not in the foreground of a terminal")


@cache
def _say_skipped(place: str, reason: str) -> None:
    """It is cached so that each place is named once."""
    sys.stderr.write(f"axon: Skipped the breakpoint() at {place}: {reason}.\n")
