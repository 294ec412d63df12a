"""What the rest of the process tells the debugger."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from weakref import WeakSet


class Setup:
    """What the debugger must know of this process.

    Attributes:
        is_unattended: Nobody is meant to sit at the process, so it never stops, even if it has a terminal.
        terminal_lender: Another process group, from which the terminal may be taken for a prompt.
        pause_screen: Gives a block in which the command draws nothing on the terminal.
        timeouts: Those that do not count the time at a prompt.
    """

    def __init__(self) -> None:
        self.is_unattended = False
        self.terminal_lender: int | None = None
        self.pause_screen: Callable[[], AbstractContextManager[object]] = nullcontext
        self.timeouts: WeakSet[asyncio.Timeout] = WeakSet()


setup = Setup()


def pausable_timeout(seconds: float) -> asyncio.Timeout:
    """As `asyncio.timeout`, but time at the debugger's prompt does not count."""
    deadline = asyncio.timeout(seconds)
    setup.timeouts.add(deadline)
    return deadline
