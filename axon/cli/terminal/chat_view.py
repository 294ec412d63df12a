"""Draws a run's entries for `axon chat`."""

import asyncio
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from axon.cli.terminal.chat_draft import LOCAL_MODES, Draft
from axon.cli.terminal.markdown import finished_blocks, render_markdown
from axon.core.entries import CallResult, Denied, End, Entry, UserMessage
from axon.core.json import as_text
from axon.core.terminal import escape_controls, one_line, styled
from axon.views.wording import describe_progress

FRAME_SECONDS = 0.08
_MAX_CALLS_SHOWN = 5
_MAX_STEERS_SHOWN = 3
_TAIL_LENGTH = 200


class _OpenCall(NamedTuple):
    """A tool call that has no result yet. A nested one was made by another tool or by a sub-agent."""

    name: str
    arguments: str
    is_nested: bool


class ChatView:
    """The screen of a chat.

    What is finished is printed once, as ordinary scrollback. Below it is the live area, which is redrawn while a turn
    or call is going on. It holds the unfinished end of the reply, the open calls, a status line and the draft.
    """

    def __init__(self, console: Console) -> None:
        self.console = console
        self.thread_id = ""  # Entries of any other thread are a sub-agent's.
        self.draft = Draft()
        self._takes_typing = False
        self._steers: dict[str, str] = {}  # The text of each that no turn has read yet, by its run's id.
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._spinner = Spinner("dots", style="cyan")
        self._terminal_modes = termios.tcgetattr(0)
        self._next_frame: asyncio.TimerHandle | None = None  # It is None while there is no live area.
        self._began = 0.0

        self._open_calls: dict[str, _OpenCall] = {}
        self._active: set[str] | None = None  # The ids of the turns and calls going on, while a run is followed.
        self._held: list[Entry] | None = None  # The entries that arrive while the view is paused.

        self._reply_pending = ""  # The part of the streaming reply that is not in the scrollback yet.
        self._reply_printed = 0  # The length of the part that is.
        self._partial_line = ""  # What a script has printed since its last newline.
        self._tail = ""  # The latest thinking or tool output, for the status line.
        self._batch = ""  # How far a batch has got, while one is going on.
        self._after_text = False

    @contextmanager
    def running(self, *, takes_typing: bool) -> Iterator[None]:
        """Follows runs for the length of a block, and then prints whatever they left unfinished.

        With `takes_typing`, keys go to the draft. Otherwise they wait, unseen, for whatever next reads the terminal.
        """
        self._takes_typing = takes_typing
        self._began = time.monotonic()
        self._after_text = True
        self._active = set()
        try:
            yield
        finally:
            self._end_reply("")
            self._end_partial_line()
            self._open_calls.clear()
            self._batch = ""
            self._active = None
            self.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the terminal to a question for the length of a block. What happens meanwhile is drawn afterwards."""
        was_live = self._next_frame is not None
        held: list[Entry] = []
        self._held = held
        self._end_partial_line()
        self.stop()
        self._separate(is_text=True)
        try:
            yield
        finally:
            self._held = None
            if was_live:
                self._start()
            for entry in held:
                self.add(entry)

    def stop(self) -> None:
        """Removes the live area, and gives the terminal back as it was."""
        if self._next_frame:
            self._next_frame.cancel()
        self._next_frame = None
        self._live.update("")
        self._live.stop()
        self.draft.stop()
        termios.tcsetattr(0, termios.TCSANOW, self._terminal_modes)

    def add(self, entry: Entry, position: int = 0, size: int = 0) -> None:
        if self._held is not None:
            self._held.append(entry)
            return
        is_own = entry.thread_id == self.thread_id
        if entry.type.startswith("axon:agent:"):
            self._show_reply(entry, is_own)
        elif entry.type.startswith("capsule:"):
            self._show_call(entry, is_own)
        elif isinstance(entry.payload, UserMessage):
            was_typed_here = self._steers.pop(entry.payload.sent_by or entry.run_id, None)
            if is_own and (was_typed_here or entry.payload.sent_by):  # Any other is on the screen already.
                self.user_message(entry.payload.content)
        elif isinstance(entry.payload, End):
            self._steers.pop(entry.run_id, None)
        else:
            self._show_notice(entry, is_own)
        if self._active is not None and not entry.type.endswith(":delta"):
            self._track_activity(entry, self._active)

    def echo(self, text: str) -> None:
        """Shows what a script prints."""
        if self._next_frame:
            self._print_whole_lines(text)
            return
        self._separate(is_text=False)
        self.console.file.write(styled(self._partial_line + text))
        self._partial_line = ""
        self.console.file.flush()

    def user_message(self, text: str) -> None:
        """Shows a message that the user sent earlier."""
        self._print(Text.assemble(("> ", "bold cyan"), (escape_controls(text[:2000]), "bold")))

    def steer(self, run_id: str, text: str) -> None:
        """Shows a message in the live area, until a turn reads it. It then takes its place in the scrollback."""
        self._steers[run_id] = text

    def note(self, text: str, style: str = "dim") -> None:
        self._end_partial_line()
        self._print(Text(escape_controls(text), style))

    def result(self, text: str) -> None:
        self._print(render_markdown(text))

    def _track_activity(self, entry: Entry, active: set[str]) -> None:
        """Keeps the live area up only during a turn or a call.

        A script's own code may ask for input or start a program, and gets the terminal as it is.
        """
        if entry.type == "capsule:call":
            active.add(entry.payload.call_id)
        elif entry.type == "pathway:start" and entry.payload.kind == "turn":
            active.add(entry.run_id)
        elif isinstance(entry.payload, CallResult | Denied):
            active.discard(entry.payload.call_id)
        elif isinstance(entry.payload, End):
            active.discard(entry.run_id)

        if active and not self._next_frame:
            self._start()
        elif self._next_frame and not active:
            self.stop()

    def _show_reply(self, entry: Entry, is_own: bool) -> None:
        if entry.type == "axon:agent:message:delta" and is_own:
            self._reply_pending += entry.payload.content
        elif entry.type == "axon:agent:message:delta" or entry.type == "axon:agent:thinking:delta":
            self._tail = (self._tail + entry.payload.content)[-_TAIL_LENGTH:]
        elif entry.type == "axon:agent:message" and is_own:
            self._end_reply(entry.payload.content)
            if entry.payload.partial and self._active is None:  # A live run's error says why.
                self.note("This reply was not finished.")

    def _show_call(self, entry: Entry, is_own: bool) -> None:
        if entry.type == "capsule:stdout" or entry.type == "capsule:stderr":
            last_line = as_text(entry.payload.data).rstrip().rpartition("\n")[2]
            self._tail = last_line[:_TAIL_LENGTH]
        elif entry.type == "capsule:call":
            call = entry.payload
            is_nested = bool(call.within) or not is_own
            self._open_calls[call.call_id] = _OpenCall(call.name, _format_arguments(call.args), is_nested)
            self._tail = ""
        elif entry.type == "capsule:result":
            result = entry.payload
            self._end_call(result.call_id, as_text(result.data) if result.ok else str(result.error), ok=result.ok)
        elif entry.type == "capsule:denied":
            denial = entry.payload
            self._end_call(denial.call_id, f"denied by {denial.layer}: {denial.rule}", ok=False)

    def _show_notice(self, entry: Entry, is_own: bool) -> None:
        if entry.type == "script:stdout" and self._active is None:  # A live run's prints come through `echo`.
            self._print_whole_lines(entry.payload.data)
        elif entry.type == "engine:retry":
            text = f"Trying again, after {entry.payload.error}."
            if is_own:
                if self._reply_printed:
                    text += " What it had said is void."
                self._forget_reply()
            self.note(text, "yellow")
        elif entry.type == "batch:progress" and self._active is not None:
            self._batch = "" if entry.payload.has_stopped else describe_progress(entry.payload, is_running=True)
        elif entry.type == "thread:compacted" and is_own:
            self.note("The earlier messages were summarized, to make room.")
        elif entry.type == "thread:withheld" and is_own:
            self.note("What the provider refused is left out from now on.", "yellow")
        elif entry.type == "thread:instructions":
            for note in entry.payload.notes:
                self.note(note, "yellow")

    def _separate(self, *, is_text: bool) -> None:
        """Prints a blank line before the next block, unless both it and the last one are lines about calls."""
        if is_text or self._after_text:
            self.console.print()
        self._after_text = is_text

    def _print(self, renderable: RenderableType, *, is_text: bool = True) -> None:
        self._separate(is_text=is_text)
        self.console.print(renderable)

    def _forget_reply(self) -> None:
        self._reply_pending = ""
        self._reply_printed = 0

    def _end_reply(self, whole: str) -> None:
        rest = whole[self._reply_printed :] or self._reply_pending
        self._forget_reply()
        self._tail = ""
        if rest.strip():
            self._live.update("")
            self._print(render_markdown(rest))

    def _end_call(self, call_id: str, outcome: str, *, ok: bool) -> None:
        self._tail = ""
        call = self._open_calls.pop(call_id, None)
        if not call:
            return
        indent = "  " if call.is_nested else ""
        mark = Text(f"{indent}✓ ", "green") if ok else Text(f"{indent}✗ ", "red")
        lines = [mark + _line((call.name, "bold"), (f" {call.arguments}", "dim"))]
        if outcome.strip():
            lines.append(Text(f"{indent}  ") + _line((outcome, "dim" if ok else "red")))
        for line in lines:
            line.truncate(self.console.width, overflow="ellipsis")
            line.no_wrap = True
        self._live.update("")
        self._print(Group(*lines), is_text=False)

    def _print_whole_lines(self, text: str) -> None:
        lines, newline, self._partial_line = (self._partial_line + text).rpartition("\n")
        if newline:
            self._print(Text.from_ansi(styled(lines)), is_text=False)

    def _end_partial_line(self) -> None:
        if self._partial_line:
            self._print_whole_lines("\n")

    def _start(self) -> None:
        modes = list(self._terminal_modes)
        modes[LOCAL_MODES] &= ~termios.ECHO
        termios.tcsetattr(0, termios.TCSANOW, modes)
        if self._takes_typing:
            self.draft.start()
        self._live.start()
        self._draw_frame()

    def _draw_frame(self) -> None:
        began = time.monotonic()
        self._print_finished_blocks()
        typed = self._render_typed()
        parts: list[RenderableType] = []
        if self._reply_pending.strip():
            parts += [Text(), self._render_pending_reply(rows_taken=len(typed))]
        if parts or self._after_text:
            parts.append(Text())
        for call in list(self._open_calls.values())[-_MAX_CALLS_SHOWN:]:
            parts.append(_line(("…", "cyan"), (f" {call.name}", "bold"), (f" {call.arguments}", "dim")))
        keys = "Type to steer · Ctrl-C to interrupt" if self._takes_typing else "Ctrl-C to interrupt"
        status = f"{began - self._began:.0f}s · {keys}  {self._tail or self._partial_line}"
        self._spinner.update(text=_line((self._batch or status[: self.console.width - 4], "dim")))
        self._live.update(Group(*parts, self._spinner, *typed), refresh=True)

        # However long a block gets, drawing it takes a fifth of the time at most.
        pause = max(FRAME_SECONDS, 4 * (time.monotonic() - began))
        self._next_frame = asyncio.get_running_loop().call_later(pause, self._draw_frame)

    def _print_finished_blocks(self) -> None:
        if finished := finished_blocks(self._reply_pending):
            self._reply_pending = self._reply_pending[len(finished) :]
            self._reply_printed += len(finished)
            self._live.update("")
            self._print(render_markdown(finished))

    def _render_typed(self) -> list[Text]:
        """Returns a line for each of the last steers that wait, and one for the end of the draft."""
        steers = list(self._steers.values())[-_MAX_STEERS_SHOWN:]
        lines = [_line(("Sent:", "cyan"), (f" {text}", "dim")) for text in steers]
        if self.draft.text:
            width = self.console.width - 4
            end = escape_controls(self.draft.text[-width:].replace("\n", "↵").replace("\t", " "))
            while end and cell_len(end) > width:
                end = end[1:]
            lines.append(Text.assemble(("> ", "bold cyan"), end, (" ", "reverse"), no_wrap=True))
        return lines

    def _render_pending_reply(self, rows_taken: int) -> RenderableType:
        """Returns as much of its end as fits the screen, since a taller live area could not be wiped."""
        text = self._reply_pending
        rows = max(self.console.height - 4 - rows_taken - min(len(self._open_calls), _MAX_CALLS_SHOWN), 1)
        cells = rows * self.console.width
        is_short = text.count("\n") < rows and len(text) < cells
        renderable = render_markdown(text) if is_short else Text(escape_controls(text[-cells:]))
        return SegmentLines(self.console.render_lines(renderable, pad=False, new_lines=True)[-rows:])


def _line(*parts: tuple[str, str]) -> Text:
    """Returns one line that never wraps. Each part is a text, which keeps a leading space, and its style."""
    line = Text(no_wrap=True, overflow="ellipsis")
    for text, style in parts:
        space = " " if text.startswith(" ") else ""
        line.append(space + one_line(text[:1000]), style)
    return line


def _format_arguments(args: object) -> str:
    if not isinstance(args, dict):
        return as_text(args)[:500]
    return " ".join(f"{name}={as_text(value)[:200]}" for name, value in args.items())
