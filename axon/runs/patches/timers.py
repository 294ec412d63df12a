"""Gives a durable script's own code recorded timers. Every other timer on the loop is the loop's own."""

import asyncio
import sys
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from axon.runs import durable
from axon.runs.scope import current_scope

_METHODS = ("call_later", "call_at")
_NOT_THE_SCRIPT = ("axon.", "asyncio.base_events")


def install(loop: asyncio.AbstractEventLoop) -> None:
    """Wraps the loop's two methods that set a timer. Only a process that runs a durable script pays for that."""
    if "call_at" not in vars(loop):
        vars(loop).update({name: partial(_set_timer, getattr(loop, name), name == "call_at") for name in _METHODS})


def restore(loop: asyncio.AbstractEventLoop) -> None:
    for name in _METHODS:
        vars(loop).pop(name, None)


def _set_timer(
    original: Callable[..., Any],
    is_absolute: bool,
    time: float,
    callback: Callable[..., object],
    *args: Any,
    context: Context | None = None,
) -> Any:
    scope = current_scope.get()
    replay = scope.replay if scope else None
    branch = replay.stepping if replay else None
    if not (scope and replay and branch) or branch.is_executing or scope.is_unwinding:
        return original(time, callback, *args, context=context)
    caller = sys._getframe(1)
    if str(caller.f_globals.get("__name__")).startswith(_NOT_THE_SCRIPT):
        return original(time, callback, *args, context=context)
    seconds = time - scope.run.loop.time() if is_absolute else time
    is_sleep = caller.f_code is asyncio.sleep.__code__
    timer = durable.ScriptTimer(replay, branch, seconds, partial(callback, *args), context, is_sleep=is_sleep)
    timer.start()
    return timer
