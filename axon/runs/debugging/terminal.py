"""The process's own terminal, which is still there when its standard streams are pipes."""

import os
import signal
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOBase

_DEVICE = "/dev/tty"
_CTRL_C = b"\x03"
_LONGEST_LINE = 4096
# Indexes in the list that `tcgetattr` returns.
_INPUT_MODES = 0
_LOCAL_MODES = 3
_KEYS = 6


class Terminal(TextIOBase):
    """The controlling terminal, as a text stream. `lender` is a process group that it may be taken from."""

    def __init__(self, lender: int | None) -> None:
        self._lender = lender
        self._descriptor = -1  # It is open only while it is taken.

    @classmethod
    def find(cls, lender: int | None) -> "Terminal | None":
        """None if there is no terminal, or if reading it would stop the process, as it does a background job."""
        with suppress(OSError), _opened() as descriptor:
            if os.tcgetpgrp(descriptor) in (os.getpgrp(), lender):
                return cls(lender)
        return None

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Opens it for the length of a block, with this process in its foreground."""
        with _opened() as self._descriptor:
            _hand_over(self._descriptor, self._lender, os.getpgrp())
            try:
                yield
            finally:
                _hand_over(self._descriptor, os.getpgrp(), self._lender)

    def write(self, text: str) -> int:
        with open(self._descriptor, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stream:
            return stream.write(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        """A line as it is typed. Ctrl-C is the end of the input, as Ctrl-D is."""
        with self._line_mode():
            line = os.read(self._descriptor, _LONGEST_LINE)
        return "" if line.endswith(_CTRL_C) else line.decode(errors="replace")

    @contextmanager
    def _line_mode(self) -> Iterator[None]:
        """Echoes whole lines. Ctrl-C ends one and sends no signal, which the waiting event loop could not act on."""
        earlier = termios.tcgetattr(self._descriptor)
        modes = termios.tcgetattr(self._descriptor)
        modes[_INPUT_MODES] |= termios.ICRNL
        modes[_LOCAL_MODES] |= termios.ECHO | termios.ICANON
        modes[_LOCAL_MODES] &= ~termios.ISIG
        modes[_KEYS][termios.VEOL] = _CTRL_C
        termios.tcsetattr(self._descriptor, termios.TCSANOW, modes)
        try:
            yield
        finally:
            termios.tcsetattr(self._descriptor, termios.TCSANOW, earlier)


def is_held_by(group: int) -> bool:
    """Whether that process group is in the terminal's foreground."""
    with suppress(OSError), _opened() as descriptor:
        return os.tcgetpgrp(descriptor) == group
    return False


def take_back(group: int) -> None:
    """Takes the terminal from a process group that has died at a prompt, and gives Ctrl-C its meaning again."""
    with _opened() as descriptor:
        _hand_over(descriptor, group, os.getpgrp())
        modes = termios.tcgetattr(descriptor)
        modes[_LOCAL_MODES] |= termios.ISIG
        modes[_KEYS][termios.VEOL] = os.fpathconf(descriptor, "PC_VDISABLE")
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, modes)


@contextmanager
def _opened() -> Iterator[int]:
    descriptor = os.open(_DEVICE, os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _hand_over(descriptor: int, giver: int | None, taker: int | None) -> None:
    if taker is None or os.tcgetpgrp(descriptor) != giver:
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})  # It would stop a background process.
    try:
        os.tcsetpgrp(descriptor, taker)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
