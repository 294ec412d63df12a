"""Entries as `axon chat` draws them. Only what may still change is redrawn; the rest is ordinary scrollback."""

import asyncio
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from axon.cli.terminal.markdown import markdown, settled
from axon.core.entries import CallResult, Denied, End, Entry
from axon.core.json import as_text
from axon.core.terminal import escape_controls, one_line, styled

FRAME_SECONDS = 0.08


def _line(*parts: tuple[str, str]) -> Text:
    """Each part is a text and its style."""
    cleaned = ((" " * text.startswith(" ") + one_line(text[:1000]), style) for text, style in parts)
    return Text.assemble(*cleaned, no_wrap=True, overflow="ellipsis")


class View:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.thread_id = ""
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._spinner = Spinner("dots", style="cyan")
        self._modes = termios.tcgetattr(0)
        self._timer: asyncio.TimerHandle | None = None
        self._calls: dict[str, tuple[str, str, bool]] = {}  # Those going on: a name, arguments, and if it is nested.
        self._unshown, self._shown = "", 0  # Of the message that is streaming.
        self._printed = self._tail = ""
        self._held: list[Entry] | None = None
        self._busy: set[str] | None = None  # The turns and calls of a run that is being followed.
        self._after_text, self._began = False, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._began, self._after_text = time.monotonic(), True
        self._busy = set()
        try:
            yield
        finally:
            self._end_message("")
            self._print_lines("\n" * bool(self._printed))
            self._calls.clear()
            self._busy = None
            self.stop()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What happens while a person is being asked is drawn afterwards."""
        was_running, self._held = self._timer is not None, []
        self._print_lines("\n" * bool(self._printed))
        self.stop()
        self._block(None)
        try:
            yield
        finally:
            held, self._held = self._held, None
            if was_running:
                self._start()
            for entry in held:
                self.add(entry)

    def _start(self) -> None:
        quiet = [*self._modes[:3], self._modes[3] & ~termios.ECHO, *self._modes[4:]]
        termios.tcsetattr(0, termios.TCSANOW, quiet)  # What is typed ahead waits for the next prompt.
        self._live.start()
        self._draw()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._live.update("")
        self._live.stop()
        termios.tcsetattr(0, termios.TCSANOW, self._modes)

    def add(self, entry: Entry, *_: int) -> None:
        if self._held is not None:
            self._held.append(entry)
            return
        self._show(entry)
        if self._busy is None or entry.type.endswith(":delta"):
            return
        if entry.type == "capsule:call" or (entry.type == "pathway:start" and entry.payload.kind == "turn"):
            self._busy.add(getattr(entry.payload, "call_id", entry.run_id))
        elif isinstance(entry.payload, End | CallResult | Denied):
            self._busy.discard(getattr(entry.payload, "call_id", entry.run_id))
        # A script's own code may ask for input, or start a program, and gets the terminal as it is.
        if self._busy and not self._timer:
            self._start()
        elif self._timer and not self._busy:
            self.stop()

    def echo(self, text: str) -> None:
        """What a script prints."""
        if self._timer:
            return self._print_lines(text)
        if self._after_text:
            self._block(None, is_text=False)
        self.console.file.write(styled(self._printed + text))
        self._printed = ""
        return self.console.file.flush()

    def _show(self, entry: Entry) -> None:
        is_own = entry.thread_id == self.thread_id
        if entry.type == "axon:agent:message:delta" and is_own:
            self._unshown += entry.payload.content
        elif entry.type == "axon:agent:message:delta" or entry.type == "axon:agent:thinking:delta":
            self._tail = (self._tail + entry.payload.content)[-200:]
        elif entry.type == "axon:agent:message" and is_own:
            self._end_message(entry.payload.content)
        elif entry.type == "script:stdout" and self._busy is None:
            self._print_lines(entry.payload.data)
        elif entry.type == "capsule:stdout" or entry.type == "capsule:stderr":
            self._tail = as_text(entry.payload.data).rstrip().rpartition("\n")[2][:200]
        elif entry.type == "capsule:call":
            call, self._tail = entry.payload, ""
            self._calls[call.call_id] = call.name, _arguments(call.args), bool(call.within) or not is_own
        elif entry.type == "capsule:result":
            result = entry.payload
            self._end_call(result.call_id, result.ok, as_text(result.data) if result.ok else str(result.error))
        elif entry.type == "capsule:denied":
            self._end_call(entry.payload.call_id, False, f"denied by {entry.payload.layer}: {entry.payload.rule}")
        elif entry.type == "engine:retry":
            void = " What it had said is void." * bool(self._shown and is_own)
            self._unshown, self._shown = ("", 0) if is_own else (self._unshown, self._shown)
            self.note(f"Trying again, after {entry.payload.error}.{void}", "yellow")
        elif entry.type == "thread:compacted" and is_own:
            self.note("The earlier messages were summarized, to make room.")
        elif entry.type == "thread:instructions":
            for note in entry.payload.notes:
                self.note(note, "yellow")

    def said(self, text: str) -> None:
        """An earlier message of the user's."""
        self._block(Text.assemble(("> ", "bold cyan"), (escape_controls(text[:2000]), "bold")))

    def note(self, text: str, style: str = "dim") -> None:
        self._block(Text(escape_controls(text), style))

    def result(self, text: str) -> None:
        self._block(markdown(text))

    def _block(self, renderable: RenderableType | None, *, is_text: bool = True) -> None:
        """Lines about calls stand together, and all else has a blank line above it."""
        if is_text or self._after_text:
            self.console.print()
        if renderable is not None:
            self.console.print(renderable)
        self._after_text = is_text

    def _end_message(self, whole: str) -> None:
        rest, self._unshown, self._shown, self._tail = whole[self._shown :] or self._unshown, "", 0, ""
        if rest.strip():
            self._live.update("")
            self._block(markdown(rest))

    def _end_call(self, call_id: str, ok: bool, outcome: str) -> None:
        if found := self._calls.pop(call_id, None):
            name, arguments, is_nested = found
            mark = Text("  " * is_nested + ("✓ " if ok else "✗ "), "green" if ok else "red")
            head = mark + _line((name, "bold"), (f" {arguments}", "dim"))
            below = Text("  " * is_nested + "  ") + _line((outcome, "dim" if ok else "red"))
            for line in (head, below):
                line.truncate(self.console.width, overflow="ellipsis")
                line.no_wrap = True
            self._live.update("")
            self._block(Group(head, below) if outcome.strip() else head, is_text=False)
        self._tail = ""

    def _print_lines(self, text: str) -> None:
        lines, newline, self._printed = (self._printed + text).rpartition("\n")
        if newline:
            self._block(Text.from_ansi(styled(lines)), is_text=False)

    def _draw(self) -> None:
        began = time.monotonic()
        self._settle_blocks()
        room, tail = max(self.console.height - 4 - min(len(self._calls), 5), 1), self._unshown
        parts: list[RenderableType] = []
        if tail.strip():  # It must fit the screen, or it could not be wiped.
            is_short = tail.count("\n") < room and len(tail) < room * self.console.width
            shown = markdown(tail) if is_short else Text(escape_controls(tail[-room * self.console.width :]))
            parts = [Text(), _Lines(self.console.render_lines(shown, pad=False, new_lines=True)[-room:])]
        parts += [Text()] * bool(parts or self._after_text)
        going = list(self._calls.values())[-5:]
        parts += [_line(("…", "cyan"), (f" {name}", "bold"), (f" {arguments}", "dim")) for name, arguments, _ in going]
        status = f"{began - self._began:.0f}s · Ctrl-C to interrupt  {self._tail or self._printed}"
        self._spinner.update(text=_line((status[: self.console.width // 2 + 20], "dim")))
        self._live.update(Group(*parts, self._spinner), refresh=True)
        # However long a block gets, drawing it takes a fifth of the time at most.
        pause = max(FRAME_SECONDS, 4 * (time.monotonic() - began))
        self._timer = asyncio.get_running_loop().call_later(pause, self._draw)

    def _settle_blocks(self) -> None:
        if done := settled(self._unshown):
            self._unshown, self._shown = self._unshown[len(done) :], self._shown + len(done)
            self._live.update("")
            self._block(markdown(done))


class _Lines:
    def __init__(self, lines: list[list[Any]]) -> None:
        self._lines = lines

    def __rich_console__(self, *_: object) -> Iterator[Any]:
        return (segment for line in self._lines for segment in line)


def _arguments(args: object) -> str:
    if not isinstance(args, dict):
        return as_text(args)[:500]
    return " ".join(f"{name}={as_text(value)[:200]}" for name, value in args.items())
