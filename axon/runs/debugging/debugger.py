"""Python's debugger, talking to the terminal and not to the run's streams."""

import asyncio
import pdb
import sys
import traceback
from io import StringIO
from types import FrameType
from typing import IO, Any, cast

from axon.core.errors import Cancelled
from axon.core.tracebacks import is_authors
from axon.runs.debugging.pause import Pause
from axon.runs.debugging.terminal import Terminal
from axon.runs.scope import current_scope

_STEPPED_OVER = ("axon.*", "asyncio.*", "threading")


class Debugger(pdb.Pdb):
    """The debugger of one `breakpoint()`, which is in `frame`."""

    def __init__(self, terminal: Terminal, loop: asyncio.AbstractEventLoop, frame: FrameType) -> None:
        self._unshown = StringIO()  # What it says on its way to a prompt, before it has the terminal.
        self._stream = cast(IO[str], terminal)
        super().__init__(stdin=self._stream, stdout=self._unshown, skip=_STEPPED_OVER, nosigint=True)
        self._terminal = terminal
        self._loop = loop
        self._file = frame.f_code.co_filename

    def interaction(self, frame: FrameType | None, error: Any) -> None:
        """Prompts until a command lets the code go on. Quitting cancels the run."""
        if not self._is_of_interest(frame):
            self.set_continue()
            return
        scope = current_scope.get()
        reason = Cancelled("Stopped from the debugger.")
        pause = Pause(self._loop)
        with pause.held(), self._terminal.taken():
            self._prompt(frame, error)
            if self.quitting and scope:
                pause.stop_afterwards(scope.run.root, reason)
        if self.quitting:
            raise asyncio.CancelledError if scope else reason

    def onecmd(self, line: str) -> bool:
        """Runs a command with the terminal as its streams, so that what it prints is not taken for the run's."""
        earlier = sys.stdin, sys.stdout
        sys.stdin = sys.stdout = self._stream
        try:
            return super().onecmd(line)
        finally:
            sys.stdin, sys.stdout = earlier

    def _prompt(self, frame: FrameType | None, error: Any) -> None:
        self._terminal.write(self._unshown.getvalue())
        self.stdout = self._stream
        try:
            super().interaction(frame, error)
        finally:
            self.stdout = self._unshown = StringIO()

    def _is_of_interest(self, frame: FrameType | None) -> bool:
        """False once a step has left the author's code for Axon's, which called it."""
        if frame is None or self.is_skipped_module(frame.f_globals.get("__name__", "")):
            return False
        stack = (each for each, _ in traceback.walk_stack(frame))
        return any(is_authors(each) or each.f_code.co_filename == self._file for each in stack)
