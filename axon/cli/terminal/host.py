"""The host of `-i` and `axon chat`: it puts one question at a time to the person at the terminal."""

import asyncio
import os
import re
import termios
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress

from axon.core.entries import Question
from axon.core.errors import ConfigError
from axon.core.json import as_text, to_json
from axon.core.terminal import escape_controls, escape_invisible, one_line
from axon.runs.host import Verdict
from axon.store.approvals import Approval

_IN_DIFF = ("content", "old_string", "new_string")
_COLOURS = {"+": "32", "-": "31", "@": "36"}


def user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class TerminalHost:
    """`aside` keeps whatever else draws on the terminal out of the way while it asks."""

    def __init__(self, *, stdin_is_free: bool, in_chat: bool = False) -> None:
        self.aside: Callable[[], AbstractContextManager[object]] = nullcontext
        self._in_chat = in_chat  # What is typed ahead there is the next message.
        self._turn, self._unread = asyncio.Lock(), b""
        try:  # Standard input may be a pipe, and what comes through that is nobody's consent.
            self._input = self._output = os.open("/dev/tty", os.O_RDWR)
        except OSError:
            if not (stdin_is_free or os.isatty(0)):
                raise ConfigError(
                    "-i needs a terminal, as standard input is taken. Drop -i, or pass -p TEXT --no-stdin."
                ) from None
            self._input, self._output = 0, 2
        self._in_colour = os.isatty(self._output) and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"

    async def ask(self, id: str, question: Question) -> str | None:
        options = question.options
        async with self._floor():
            self._say(self._styled(escape_controls(question.message), "1"))
            for number, option in enumerate(options, 1):
                self._say(f"  {self._styled(str(number), '36')}. {one_line(option)}")
            if self._in_chat:
                self._forget_typing()
            while (line := await self._read(f"Choose 1 to {len(options)}: ")) is not None:
                if re.fullmatch(r"[0-9]{1,6}", line) and 1 <= int(line) <= len(options):
                    return options[int(line) - 1]
                if line in options:
                    return line
        return None

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        async with self._floor():
            self._say(self._styled(f"{one_line(approval.tool)} needs approval", "1;33"))
            self._say(self._styled(f"  {one_line(f'{approval.layer}: {approval.rule}')}", "2"))
            self._say(*self._details(approval, whole=not approval.diff))
            self._forget_typing()
            choices = "y, n, or n and a reason" + "; a shows all the arguments" * bool(approval.diff)
            while (line := await self._read(f"Approve? ({choices}) ")) is not None:
                if line.lower() in ("y", "yes"):
                    return Verdict(True, user())
                if no := re.fullmatch(r"(?i)no?(?:[\s,:.]+(.*))?", line):
                    return Verdict(False, user(), no[1] or None)
                if line.lower() == "a":
                    self._say(*self._details(approval, whole=True))
        return None

    def _details(self, approval: Approval, *, whole: bool) -> Iterator[str]:
        """Whole and unambiguous, since this is what a person consents to."""
        for name, value in approval.args.items() if isinstance(approval.args, dict) else [("args", approval.args)]:
            if whole or name not in _IN_DIFF:
                yield f"  {escape_invisible(as_text(name))}: {escape_invisible(to_json(value).decode())}"
        for line in () if whole else str(approval.diff).split("\n")[2:]:
            yield f"  {self._styled(escape_invisible(line.expandtabs(4)), _COLOURS.get(line[:1], '0'))}"

    @asynccontextmanager
    async def _floor(self) -> AsyncIterator[None]:
        async with self._turn:
            with self.aside():
                try:
                    yield
                except asyncio.CancelledError:
                    self._say(self._styled("\nNo longer asked.", "2"))
                    self._forget_typing()
                    raise

    def _forget_typing(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        with suppress(termios.error):
            termios.tcflush(self._input, termios.TCIFLUSH)

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._in_colour else text

    def _say(self, *lines: str, end: str = "\n") -> None:
        with suppress(OSError), open(self._output, "w", encoding="utf-8", errors="replace", closefd=False) as screen:
            screen.writelines(line + end for line in lines)

    async def _read(self, prompt: str) -> str | None:
        """None at the end of input."""
        self._say(prompt, end="")
        loop, data = asyncio.get_running_loop(), b"?"
        while b"\n" not in self._unread and data:
            with suppress(PermissionError):  # A plain file cannot be waited for, and needs no wait.
                loop.add_reader(self._input, (ready := asyncio.Event()).set)
                try:
                    await ready.wait()
                finally:
                    loop.remove_reader(self._input)
            data = b""
            with suppress(OSError):
                data = os.read(self._input, 4096)
            self._unread = (self._unread + data)[-1 << 16 :]
        line, newline, self._unread = self._unread.partition(b"\n")
        if not newline or not os.isatty(self._input):
            self._say("")
        return line.decode(errors="replace").strip() if line or newline else None
