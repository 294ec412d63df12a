"""Finds the long asyncio timers of a durable script. Unlike Axon's own waits, they keep the run in its process."""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Any

from axon.catalog.script_source import Script
from axon.core.tracebacks import shorten
from axon.devtools.durability.script_calls import Code, Names, calls_outside_steps

LONG_SECONDS = 60

_SLEEP = "Use axon.sleep, which parks the run."
_TIMEOUT = "If it waits for an event or a time, use the deadline of axon.receive, or axon.sleep, which park the run."
# The place of each function's length among its arguments, that argument's name, and the remedy.
_TIMERS: dict[object, tuple[int | None, str, str]] = {
    "asyncio.sleep": (0, "delay", _SLEEP),
    "asyncio.timeout": (0, "delay", _TIMEOUT),
    "asyncio.wait_for": (1, "timeout", _TIMEOUT),
    "asyncio.wait": (None, "timeout", _TIMEOUT),
    "asyncio.as_completed": (None, "timeout", _TIMEOUT),
}
_OPERATORS: dict[type, Callable[[Any, Any], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def find(script: Script) -> Iterator[str]:
    """Yields a message for each timer whose length is written out, in the order of the lines."""
    for call in sorted(calls_outside_steps(script), key=lambda call: call.function.lineno):
        if call.meaning not in _TIMERS:
            continue
        place, name, remedy = _TIMERS[call.meaning]
        lengths = [keyword.value for keyword in call.keywords if keyword.arg == name]
        if place is not None:
            lengths += call.args[place : place + 1]
        seconds = _number(lengths[0], call.names) if lengths else None
        if seconds is not None and seconds > LONG_SECONDS:
            yield (
                f"{shorten(script.path)}:{call.function.lineno}: {ast.unparse(call.function)} of {seconds:,} s "
                f"holds the process for as long as it lasts. {remedy}"
            )


def _number(node: ast.AST, names: Names, within: tuple[ast.AST, ...] = ()) -> float | None:
    """The value of a number, of sums and products of numbers, or of a name for those."""
    if node in within:  # As in `delay = delay * 2`.
        return None
    within = (*within, node)
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if isinstance(node, ast.Name) and isinstance(code := names.get(node.id), Code):
        return _number(code.node, code.names, within)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left = _number(node.left, names, within)
        right = _number(node.right, names, within)
        return None if left is None or right is None else _OPERATORS[type(node.op)](left, right)
    return None
