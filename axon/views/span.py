"""The span, which a trace is a tree of."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from axon.core.entries import Progress, Usage


class Span(Struct):
    """A part of a run. A run's `usage` includes all below it.

    `kind` is script, turn, tool, model, call, step, wait, send or batch. Below a wait is each `delivery` that it set
    aside, and below a batch is each `item` that failed.
    """

    kind: str
    name: str
    id: str
    started_ms: int
    status: str = "running"
    duration_ms: int | None = None
    usage: Usage | None = None
    args: Any = None
    note: str | None = None
    result: str | None = None  # Its start, as text.
    error_type: str | None = None
    ended_ms: int | None = None
    thread_id: str | None = None
    parks: list[list[int | None]] = []  # When a run stopped, and when it went on.
    due_ms: int | UnsetType = UNSET  # Of a wait that has a deadline.
    progress: Progress | UnsetType = UNSET  # Of a batch.
    traceback: str | UnsetType = UNSET  # Of a call that raised.
    children: list["Span"] = []
    calls: int = 0  # How many tool calls a model's reply asked for.
