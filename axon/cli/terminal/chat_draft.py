"""What the user types in `axon chat` while a turn has the screen."""

import asyncio
import codecs
import os
import re
import sys
import termios

from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

# These are indexes in the list that `tcgetattr` returns.
_INPUT_MODES = 0
LOCAL_MODES = 3
_CHARACTERS = 6
# With this on, a terminal marks what is pasted, so that its line ends are not taken for Enter.
_MARK_PASTES = "\x1b[?2004h"
_UNMARK_PASTES = "\x1b[?2004l"


class Draft:
    """A line that is edited only at its end, with the prompt's keys. Enter moves it to `lines`."""

    def __init__(self) -> None:
        self.text = ""
        self.lines: asyncio.Queue[str] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._parser = Vt100Parser(self._on_key)
        self._previous_key = ""
        self._is_reading = False

    def start(self) -> None:
        """Reads each key as it is typed. Ctrl-C stays a signal. The caller puts the terminal's modes back."""
        modes = termios.tcgetattr(0)
        modes[_INPUT_MODES] &= ~termios.ICRNL
        modes[LOCAL_MODES] &= ~termios.ICANON
        modes[_CHARACTERS][termios.VMIN] = 0  # A read must not block if Ctrl-C has just emptied the input.
        modes[_CHARACTERS][termios.VTIME] = 0
        termios.tcsetattr(0, termios.TCSANOW, modes)
        print(_MARK_PASTES, end="", file=sys.__stdout__, flush=True)
        self._loop.add_reader(0, self._read)
        self._is_reading = True

    def stop(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._loop.remove_reader(0)
            print(_UNMARK_PASTES, end="", file=sys.__stdout__, flush=True)

    def take_text(self) -> str:
        text = self.text
        self.text = ""
        return text

    def _read(self) -> None:
        if os.isatty(0):
            self._parser.feed(self._decoder.decode(os.read(0, 4096)))
        else:  # The terminal has hung up.
            self._loop.remove_reader(0)

    def _on_key(self, press: KeyPress) -> None:
        key = press.key
        if key == Keys.ControlJ or (key == Keys.Enter and self._previous_key == Keys.Escape):
            self.text += "\n"
        elif key == Keys.Enter and self.text.endswith("\\"):
            self.text = self.text[:-1] + "\n"
        elif key == Keys.Enter and self.text.strip():
            self.lines.put_nowait(self.take_text())
        elif key == Keys.Backspace:
            self.text = self.text[:-1]
        elif key == Keys.ControlW:
            self.text = self.text.rstrip().removesuffix("".join(self.text.split()[-1:]))
        elif key == Keys.ControlU:
            self.text = ""
        elif key == Keys.BracketedPaste:
            self.text += re.sub(r"\r\n?", "\n", press.data)
        elif not isinstance(key, Keys):
            self.text += key
        self._previous_key = key
