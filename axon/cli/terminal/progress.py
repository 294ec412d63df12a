"""Two views of a run's entries on standard error: the live status line on a terminal, and the lines of `-v`."""

import asyncio
import os
import sys
import textwrap
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from axon.core import entries
from axon.core.entries import End, Entry, Usage, WaitSummary
from axon.core.errors import StoreError, clip
from axon.core.ids import is_within
from axon.core.json import as_text
from axon.core.terminal import escape_controls, fit, one_line, width
from axon.store.waiting import waits
from axon.views.replay_data import REPLAY_TYPES
from axon.views.wording import describe_progress, format_seconds

if TYPE_CHECKING:
    from axon.runs.run import BaseRun

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.1
_TAIL_LENGTH = 300
_BAR_COLUMNS = 20
_LONGEST_BATCH_NAME = 20


class Progress:
    """The status line: a spinner, what the run is doing, and the tail of what the model is saying.

    A batch's bar, or else what the run waits for, comes before anything else that it is doing.

    It takes the place of `sys.stderr`, so that whatever else is written there wipes the line first.
    """

    def __init__(self, terminal: TextIO) -> None:
        self.paused = False
        self._terminal = terminal
        self._activities: dict[str, str] = {}  # What each turn and call is doing, by its id, with the newest last.
        self._batches: dict[tuple[str, str], entries.Progress] = {}  # By the ids of the run and the batch.
        self._waits: dict[BaseRun, list[WaitSummary]] = {}  # Of each run that is watched.
        self._are_waits_stale = False
        self._tail = ""
        self._began = time.monotonic()
        self._is_drawn = False
        self._mid_line = False
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, run: "BaseRun") -> None:
        self._waits[run] = []
        self._are_waits_stale = True
        run.listeners.append(self._add)
        if self._timer is None:
            self._timer = run.loop.call_later(_FRAME_SECONDS, self._tick)

    def forget(self, run: "BaseRun") -> None:
        """Drops a run that has stopped, and clears the line."""
        del self._waits[run]
        self._activities = {id: text for id, text in self._activities.items() if not is_within(id, run.id)}
        self._batches = {key: batch for key, batch in self._batches.items() if not is_within(key[0], run.id)}
        if self._timer and not self._waits:
            self._timer.cancel()
            self._timer = None
        self.wipe()

    def _add(self, entry: Entry, position: int, size: int) -> None:
        if entry.type == "axon:agent:message:delta" or entry.type == "axon:agent:thinking:delta":
            self._tail = (self._tail + entry.payload.content)[-_TAIL_LENGTH:]
            return
        if entry.type in REPLAY_TYPES:
            return
        self._tail = ""
        self._are_waits_stale = True
        if entry.type == "batch:progress":
            self._note_batch(entry.run_id, entry.payload)
        elif entry.type == "pathway:start" and entry.payload.kind == "turn":
            self._activities[entry.run_id] = "starting"
        elif entry.type == "user:message":
            self._activities[entry.run_id] = "thinking"
        elif entry.type == "engine:retry":
            self._tail = f"retrying: {entry.payload.error}"[:_TAIL_LENGTH]
        elif entry.type == "capsule:call":
            self._activities[entry.payload.call_id] = f"calling {entry.payload.name}"
        elif entry.type == "capsule:result" or entry.type == "capsule:denied":
            self._activities.pop(entry.payload.call_id, None)
        elif isinstance(entry.payload, End):
            self._activities.pop(entry.run_id, None)
        if not self._activities and not self._batches:
            self.wipe()  # The script's own code runs next, and may start a program that writes here.

    def _note_batch(self, run_id: str, batch: entries.Progress) -> None:
        if batch.has_stopped:
            self._batches.pop((run_id, batch.batch), None)
        else:
            self._batches[run_id, batch.batch] = batch

    def wipe(self, next_text: str = "") -> None:
        """Clears the line. If the text that is written next leaves a line unfinished, nothing is drawn over that."""
        if self._is_drawn:
            self._is_drawn = False
            self._terminal.write("\r\x1b[K")
            self._terminal.flush()
        if next_text:
            self._mid_line = not next_text.endswith(("\n", "\r"))

    def write(self, text: str) -> int:
        self.wipe(text)
        return self._terminal.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._tick)
        if self._mid_line or self.paused:
            return
        self._refresh_waits()
        if self._activities or self._batches or any(self._waits.values()):
            self._terminal.write(f"\r\x1b[2m{self._status_line()}\x1b[0m\x1b[K")
            self._terminal.flush()
            self._is_drawn = True

    def _refresh_waits(self) -> None:
        """They come from the store, since a resumed run has no new entry for a wait that it rejoins."""
        if self._are_waits_stale:
            self._are_waits_stale = False
            with suppress(StoreError):  # The run finds that out for itself, when it next writes.
                self._waits = {run: waits.pending(run.log, run.id, limit=2) for run in self._waits}

    def _doing(self, seconds: float) -> str:
        if pending := [wait for of_run in self._waits.values() for wait in of_run]:
            return f"waits for {waits.describe(pending[0])}{', and more' if pending[1:] else ''}"
        *others, newest = self._activities.values()
        doing = f"{format_seconds(seconds)} {newest}"
        return f"{doing} (+{len(others)})" if len(others) > 1 else doing

    def _status_line(self) -> str:
        seconds = time.monotonic() - self._began
        frame = _SPINNER[int(seconds / _FRAME_SECONDS) % len(_SPINNER)]
        room = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
        if self._batches:
            outermost = next(iter(self._batches.values()))
            return fit(f"{frame} {_bar_line(outermost, room - 2)}", room)
        head = fit(one_line(f"{frame} {self._doing(seconds)}"), room)
        tail = _fit_end(one_line(self._tail), room - width(head) - 2)
        return f"{head}  {tail}" if tail else head


def _bar_line(batch: entries.Progress, columns: int) -> str:
    """A batch's name, bar and figures. On a narrow terminal, the bar gives way to the figures."""
    name = fit(one_line(batch.name), _LONGEST_BATCH_NAME)
    figures = describe_progress(batch, is_running=True)
    length = min(_BAR_COLUMNS, max(columns - width(f"{name}  {figures}"), 0))
    filled = length * (batch.done + batch.failed) // max(batch.total, 1)
    return f"{name} {'█' * filled}{'░' * (length - filled)} {figures}"


def _fit_end(text: str, columns: int) -> str:
    """Returns as much of the end of a text as fits."""
    return fit(text[::-1], columns)[::-1]


def print_verbose(entry: Entry, position: int, size: int) -> None:
    """Prints the line of `-v` for an entry, if it has one, indented by the depth of its run."""
    line = _describe_call(entry) if entry.type.startswith("capsule:") else _describe_run(entry) or _describe_wait(entry)
    if line:
        indent = "  " * entry.run_id.count(".")
        print(indent + clip(one_line(line[:1000]), 300), file=sys.stderr)
        if entry.type == "capsule:result" and entry.payload.traceback:
            print(textwrap.indent(escape_controls(entry.payload.traceback), f"{indent}   "), file=sys.stderr)


def _describe_run(entry: Entry) -> str | None:
    if entry.type == "pathway:start":
        return f"{entry.payload.kind} {entry.payload.name} started: run {entry.run_id}, thread {entry.thread_id}"
    if entry.type == "engine:reply":
        return f"{entry.payload.model} replied in {entry.payload.duration_ms} ms: {format_usage(entry.payload.usage)}"
    if entry.type == "engine:retry":
        return f"trying {entry.payload.model} in {entry.payload.delay_ms} ms, after {entry.payload.error}"
    if entry.type == "thread:compacted":
        return f"compacted the thread through entry {entry.payload.through_seq}: {format_usage(entry.payload.usage)}"
    if entry.type == "thread:withheld":
        return f"left out of the thread what {entry.payload.model} refused"
    if entry.type == "thread:guidance":
        return f"instructions from {entry.payload.path}"
    if isinstance(entry.payload, End):
        return f"{entry.payload.status} in {entry.payload.duration_ms} ms: {format_usage(entry.payload.usage)}"
    return None


def _describe_wait(entry: Entry) -> str | None:
    if entry.type == "wait:start":
        start = entry.payload
        return f"waits for {waits.describe(WaitSummary(entry.id, start.kind, start.name, start.due_ms))}"
    if entry.type == "wait:set_aside":
        return f"  -> set aside: {entry.payload.reason}"
    if entry.type == "wait:end" and entry.payload.event_id:
        return f"  -> {as_text(entry.payload.data)}, from {entry.payload.sender}"
    if entry.type == "event:sent":
        return f"send {entry.payload.name} {as_text(entry.payload.data)}"
    if entry.type == "batch:progress":
        return f"batch {entry.payload.name}: {describe_progress(entry.payload, is_running=True)}"
    return None


def _describe_call(entry: Entry) -> str | None:
    if entry.type == "capsule:call":
        return f"call {entry.payload.name} {as_text(entry.payload.args)}"
    if entry.type == "capsule:result":
        return f"  -> {as_text(entry.payload.data)}" if entry.payload.ok else f"  -> error: {entry.payload.error}"
    if entry.type == "capsule:retry":
        return f"  trying again in {entry.payload.delay_ms} ms, after {entry.payload.error}"
    if entry.type == "capsule:escalating":
        return f"  needs approval: {entry.payload.layer}: {entry.payload.rule}"
    if entry.type == "capsule:stdout" or entry.type == "capsule:stderr":
        return f"  .. {as_text(entry.payload.data)}"
    if entry.type == "capsule:denied":
        return f"  -> denied by {entry.payload.layer}: {entry.payload.rule}"
    return None


def format_usage(usage: Usage) -> str:
    cost = "price unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    reasoning = f" ({usage.reasoning_tokens} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens} tokens in, {usage.output_tokens} out{reasoning}, {cost}"
