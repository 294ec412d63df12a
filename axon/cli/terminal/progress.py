"""Two views of a run's entries on standard error: the live status line on a terminal, and the lines of `-v`."""

import asyncio
import os
import sys
import time
from typing import Any, TextIO

from axon.core.entries import End, Entry, Usage
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.terminal import fit, one_line, width
from axon.views.replay_data import REPLAY_TYPES

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.1
_TAIL_LENGTH = 300


class Progress:
    """The status line: a spinner, what the run is doing, and the tail of what the model is saying.

    It takes the place of `sys.stderr`, so that whatever else is written there wipes the line first.
    """

    def __init__(self, terminal: TextIO) -> None:
        self.paused = False
        self._terminal = terminal
        self._activities: dict[str, str] = {}  # What each turn and call is doing, by its id, with the newest last.
        self._tail = ""
        self._began = time.monotonic()
        self._is_drawn = False
        self._mid_line = False
        self._timer = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._tick)

    def add(self, entry: Entry, position: int, size: int) -> None:
        if entry.type == "axon:agent:message:delta" or entry.type == "axon:agent:thinking:delta":
            self._tail = (self._tail + entry.payload.content)[-_TAIL_LENGTH:]
            return
        if entry.type in REPLAY_TYPES:
            return
        self._tail = ""
        if entry.type == "pathway:start" and entry.payload.kind == "turn":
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
        if not self._activities:  # The script's own code runs next, and may start a program that writes here.
            self.wipe()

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

    def stop(self) -> None:
        self._timer.cancel()
        self.wipe()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._tick)
        if self._activities and not self._mid_line and not self.paused:
            self._terminal.write(f"\r\x1b[2m{self._status_line()}\x1b[0m\x1b[K")
            self._terminal.flush()
            self._is_drawn = True

    def _status_line(self) -> str:
        seconds = time.monotonic() - self._began
        frame = _SPINNER[int(seconds / _FRAME_SECONDS) % len(_SPINNER)]
        *others, newest = self._activities.values()
        head = f"{frame} {seconds:.0f}s {newest}"
        if len(others) > 1:
            head += f" (+{len(others)})"
        room = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
        head = fit(one_line(head), room)
        tail = _fit_end(one_line(self._tail), room - width(head) - 2)
        return f"{head}  {tail}" if tail else head


def _fit_end(text: str, columns: int) -> str:
    """Returns as much of the end of a text as fits."""
    return fit(text[::-1], columns)[::-1]


def print_verbose(entry: Entry, position: int, size: int) -> None:
    """Prints the line of `-v` for an entry, if it has one, indented by the depth of its run."""
    line = _describe_call(entry) if entry.type.startswith("capsule:") else _describe_run(entry)
    if line:
        indent = "  " * entry.run_id.count(".")
        print(indent + clip(one_line(line[:1000]), 300), file=sys.stderr)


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
