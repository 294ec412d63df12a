"""Runs blocking code off the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class CallThread(threading.Thread):
    """A thread that makes one call and ends, so its context variables are never another call's."""


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls the function in a daemon thread of its own.

    Unlike with `asyncio.to_thread`, there is no pool to use up, and a stuck call cannot hold up the exit.
    """
    return await in_thread_watched(partial(function, *args, **kwargs), None)


async def in_thread_watched(function: Callable[[], T], on_finish: Callable[[], object] | None) -> T:
    """As `in_thread`, and calls `on_finish` on the loop when the thread ends, even if nobody waits for it."""
    loop = asyncio.get_running_loop()
    finished = asyncio.Event()
    values: list[T] = []
    errors: list[BaseException] = []

    def finish() -> None:
        finished.set()
        if on_finish:
            on_finish()

    def work() -> None:
        try:
            values.append(function())
        except BaseException as error:
            errors.append(error)
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(finish)

    CallThread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    await finished.wait()
    if errors:
        raise errors.pop()
    return values.pop()


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls an author's function, async or not. A sync one runs off the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value
