"""The host of `-i` and `axon chat`: it puts questions and approvals to the person at the terminal."""

import asyncio
import os
import re
import termios
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from typing import Any

from axon.core.entries import Question
from axon.core.errors import ConfigError
from axon.core.json import as_text, to_json
from axon.core.terminal import escape_controls, escape_invisible, one_line
from axon.runs.host import Verdict
from axon.store.waiting.approvals import Approval, done_hint

# These are the parameters of ANSI's escape sequence for styles.
_PLAIN = "0"
_BOLD = "1"
_DIM = "2"
_RED = "31"
_GREEN = "32"
_CYAN = "36"
_BOLD_YELLOW = "1;33"

_DIFF_STYLES = {"+": _GREEN, "-": _RED, "@": _CYAN}
_ARGUMENTS_IN_DIFF = ("content", "old_string", "new_string")
_LONGEST_LINE = 1 << 16


def user_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class TerminalHost:
    """A host that asks on the terminal, one question at a time.

    Args:
        pause_display: Keeps whatever else draws on the terminal out of the way during a question.
        stdin_is_free: Whether answers may come from standard input, if the process has no terminal.
        in_chat: Whether text that is typed ahead is the next message, and so never an answer.
    """

    def __init__(
        self, pause_display: Callable[[], AbstractContextManager[object]], *, stdin_is_free: bool, in_chat: bool = False
    ) -> None:
        self._pause_display = pause_display
        self._in_chat = in_chat
        self._lock = asyncio.Lock()
        self._unread = b""
        self._input, self._output = _open_terminal(stdin_is_free)
        self._in_colour = os.isatty(self._output) and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"

    async def ask(self, id: str, question: Question) -> Any:
        """Returns the option that was chosen or the value that was typed, or None at the end of input."""
        async with self._asking():
            self._print(self._styled(escape_controls(question.message), _BOLD))
            if self._in_chat:
                self._discard_typed_ahead()
            if question.schema is None:
                return await self._choose(question.options)
            from axon.cli.terminal.form import Form

            return await Form(self._read_line, self._complain).fill(question.schema)

    async def _choose(self, options: Sequence[str]) -> str | None:
        for number, option in enumerate(options, 1):
            self._print(f"  {self._styled(str(number), _CYAN)}. {one_line(option)}")
        while (line := await self._read_line(f"Choose 1 to {len(options)}: ")) is not None:
            if re.fullmatch(r"[0-9]{1,6}", line) and 1 <= int(line) <= len(options):
                return options[int(line) - 1]
            if line in options:
                return line
        return None

    def _complain(self, problem: str) -> None:
        self._print(self._styled(f"  {one_line(problem)}", _RED))

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        """Returns the person's decision on a call, or None at the end of input."""
        choices = "y, n, or n and a reason"
        if approval.diff:
            choices += "; a shows all the arguments"
        async with self._asking():
            needs = "confirmation" if approval.decider == "principal" else "approval"
            self._print(self._styled(f"{one_line(approval.tool)} needs {needs}", _BOLD_YELLOW))
            self._print(self._styled("  " + one_line(f"{approval.layer}: {approval.rule}"), _DIM))
            if approval.diff:
                self._print(*_argument_lines(approval, omit=_ARGUMENTS_IN_DIFF), *self._diff_lines(approval.diff))
            else:
                self._print(*_argument_lines(approval))
            if approval.repeat:
                self._print(f"  {done_hint(approval.id)}")
            self._discard_typed_ahead()
            while (line := await self._read_line(f"Approve? ({choices}) ")) is not None:
                if line.lower() in ("y", "yes"):
                    return Verdict(True, user_name())
                if refusal := re.fullmatch(r"(?i)no?(?:[\s,:.]+(?P<reason>.*))?", line):
                    return Verdict(False, user_name(), refusal["reason"] or None)
                if line.lower() == "a":
                    self._print(*_argument_lines(approval))
        return None

    def _diff_lines(self, diff: str) -> Iterator[str]:
        for line in diff.split("\n")[2:]:  # The first two lines only name the file.
            style = _DIFF_STYLES.get(line[:1], _PLAIN)
            yield f"  {self._styled(escape_invisible(line.expandtabs(4)), style)}"

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        """Holds the terminal for one question."""
        async with self._lock:
            with self._pause_display():
                try:
                    yield
                except asyncio.CancelledError:
                    self._print(self._styled("\nNo longer asked.", _DIM))
                    self._discard_typed_ahead()
                    raise

    def _discard_typed_ahead(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        with suppress(termios.error):
            termios.tcflush(self._input, termios.TCIFLUSH)

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._in_colour else text

    def _print(self, *lines: str, end: str = "\n") -> None:
        with suppress(OSError), open(self._output, "w", encoding="utf-8", errors="replace", closefd=False) as screen:
            screen.writelines(line + end for line in lines)

    async def _read_line(self, prompt: str) -> str | None:
        """Returns the next line, or None at the end of input."""
        self._print(prompt, end="")
        while b"\n" not in self._unread:
            data = await _read_available(self._input)
            if not data:
                break
            self._unread = (self._unread + data)[-_LONGEST_LINE:]
        line, newline, self._unread = self._unread.partition(b"\n")
        if not newline or not os.isatty(self._input):  # No Enter was echoed, so the prompt's line is still open.
            self._print("")
        if not line and not newline:
            return None
        return line.decode(errors="replace").strip()


def _open_terminal(stdin_is_free: bool) -> tuple[int, int]:
    """Returns the descriptors to read answers from and to write questions to.

    The terminal itself comes first: standard input may be a pipe, and what comes through that is nobody's consent.
    """
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        if stdin_is_free or os.isatty(0):
            return 0, 2
        raise ConfigError(
            "-i needs a terminal, as standard input is taken. Drop -i, or pass -p TEXT --no-stdin."
        ) from None
    return terminal, terminal


async def _read_available(descriptor: int) -> bytes:
    """Waits for input without blocking the event loop. The result is empty at the end of input."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    with suppress(PermissionError):  # A plain file cannot be waited for, and needs no wait.
        loop.add_reader(descriptor, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(descriptor)
    try:
        return os.read(descriptor, 4096)
    except OSError:
        return b""


def _argument_lines(approval: Approval, omit: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields each argument whole and unambiguously, since it is what a person consents to."""
    args = approval.args if isinstance(approval.args, dict) else {"args": approval.args}
    for name, value in args.items():
        if name not in omit:
            yield f"  {escape_invisible(as_text(name))}: {escape_invisible(to_json(value).decode())}"
