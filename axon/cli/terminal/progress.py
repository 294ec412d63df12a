"""The live line on a terminal, and the lines of `-v`. Both are views of the entries."""

import asyncio
import os
import time
from typing import Any, TextIO

from axon.core.entries import End, Entry, Usage
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.terminal import fit, one_line, width

_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Progress:
    """Takes the place of `sys.stderr`, so that whatever else is written there wipes the line first."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._working: dict[str, str] = {}
        self._tail = ""
        self._began = time.monotonic()
        self._drawn = self._mid_line = self.paused = False
        self._timer = asyncio.get_running_loop().call_later(0.1, self._tick)

    def add(self, entry: Entry) -> None:
        if entry.type == "axon:agent:message:delta" or entry.type == "axon:agent:thinking:delta":
            self._tail = (self._tail + entry.payload.content)[-300:]
            return
        self._tail = ""
        if entry.type == "pathway:start" and entry.payload.kind == "turn":
            self._working[entry.run_id] = "starting"
        elif entry.type == "user:message":
            self._working[entry.run_id] = "thinking"
        elif entry.type == "engine:retry":
            self._tail = f"retrying: {entry.payload.error}"[:300]
        elif entry.type == "capsule:call":
            self._working[entry.payload.call_id] = f"calling {entry.payload.name}"
        elif entry.type == "capsule:result" or entry.type == "capsule:denied":
            self._working.pop(entry.payload.call_id, None)
        elif isinstance(entry.payload, End):
            self._working.pop(entry.run_id, None)
        if not self._working:  # The script's own code runs next, and may start a program that writes here.
            self.wipe()

    def wipe(self, before: str = "") -> None:
        """Clears the line. If the text to come leaves a line unfinished, nothing is drawn over that."""
        if self._drawn:
            self._drawn = False
            self._terminal.write("\r\x1b[K")
            self._terminal.flush()
        if before:
            self._mid_line = not before.endswith(("\n", "\r"))

    def write(self, text: str) -> int:
        self.wipe(text)
        return self._terminal.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)

    def stop(self) -> None:
        self._timer.cancel()
        self.wipe()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(0.1, self._tick)
        if not self._working or self._mid_line or self.paused:
            return
        seconds, others = time.monotonic() - self._began, len(self._working) - 1
        head = f"{_FRAMES[int(seconds * 10) % len(_FRAMES)]} {seconds:.0f}s {next(reversed(self._working.values()))}"
        head = one_line(f"{head} (+{others})" if others > 1 else head)
        room = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
        head = fit(head, room)
        tail = fit(one_line(self._tail)[::-1], room - width(head) - 2)[::-1]
        self._terminal.write(f"\r\x1b[2m{head}{'  ' if tail else ''}{tail}\x1b[0m\x1b[K")
        self._terminal.flush()
        self._drawn = True


def narrate(entry: Entry) -> str | None:
    """The line of `-v` for an entry, if it has one."""
    if entry.type == "pathway:start":
        line = f"{entry.payload.kind} {entry.payload.name} started: run {entry.run_id}, thread {entry.thread_id}"
    elif entry.type == "engine:reply":
        line = f"{entry.payload.model} replied in {entry.payload.duration_ms} ms: {spent(entry.payload.usage)}"
    elif entry.type == "engine:retry":
        line = f"trying {entry.payload.model} in {entry.payload.delay_ms} ms, after {entry.payload.error}"
    elif entry.type == "capsule:call":
        line = f"call {entry.payload.name} {as_text(entry.payload.args)}"
    elif entry.type == "capsule:result":
        result = entry.payload
        line = f"  -> {as_text(result.data) if result.ok else f'error: {result.error}'}"
    elif entry.type == "thread:compacted":
        line = f"compacted the thread through entry {entry.payload.through_seq}: {spent(entry.payload.usage)}"
    elif entry.type == "thread:guidance":
        line = f"instructions from {entry.payload.path}"
    elif entry.type == "capsule:retry":
        line = f"  trying again in {entry.payload.delay_ms} ms, after {entry.payload.error}"
    elif entry.type == "capsule:escalating":
        line = f"  needs approval: {entry.payload.layer}: {entry.payload.rule}"
    elif entry.type == "capsule:stdout" or entry.type == "capsule:stderr":
        line = f"  .. {as_text(entry.payload.data)}"
    elif entry.type == "capsule:denied":
        line = f"  -> denied by {entry.payload.layer}: {entry.payload.rule}"
    elif isinstance(end := entry.payload, End):
        line = f"{end.status} in {end.duration_ms} ms: {spent(end.usage)}"
    else:
        return None
    return "  " * entry.run_id.count(".") + clip(one_line(line[:1000]), 300)


def spent(usage: Usage) -> str:
    cost = "price unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    return f"{usage.input_tokens} tokens in, {usage.output_tokens} out, {cost}"
