"""The task factory. `sys.exit` in an author's task must not end the event loop, and a replay follows each task."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from axon.core.errors import AxonError
from axon.runs.patches import ordered_wait, timers
from axon.runs.scope import current_scope, in_user_code


class TaskExit(BaseException):
    """Stands in for `SystemExit` on its way up to the script or tool that started the task."""

    def __init__(self, code: object) -> None:
        super().__init__(code)
        self.code = code


def unwrap(error: BaseException) -> BaseException:
    """The error that an exception group stands for: an exit, its only member, or the first if all are Axon's own."""
    while isinstance(error, BaseExceptionGroup):
        exits = error.subgroup(TaskExit)
        _, others = error.split(AxonError)
        if not exits and len(error.exceptions) > 1 and others:
            break
        error = (exits or error).exceptions[0]
    return error


@contextmanager
def install_task_factory(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    previous = loop.get_task_factory()
    loop.set_task_factory(partial(_create_task, previous))
    vars(asyncio).update(as_completed=ordered_wait.as_completed, wait=ordered_wait.wait)
    try:
        yield
    finally:
        loop.set_task_factory(previous)
        timers.restore(loop)
        vars(asyncio).update(as_completed=asyncio.tasks.as_completed, wait=asyncio.tasks.wait)


def _create_task(previous: Any, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
    scope = current_scope.get()
    replay = scope.replay if scope else None
    wrapped = []
    if replay:
        wrapped.append(coroutine)
        branch, coroutine = replay.add_branch(coroutine)
    if in_user_code.get():
        wrapped.append(coroutine)
        coroutine = _contain_exit(coroutine)
    task = previous(loop, coroutine, **options) if previous else asyncio.Task(coroutine, loop=loop, **options)

    def tidy(_: object) -> None:
        for each in wrapped:  # If the task is cancelled before it starts, nothing else closes these.
            each.close()
        if scope and replay:
            replay.end_branch(branch)
            scope.tasks.discard(task)

    if scope and replay:
        replay.paths[task] = branch.path
        scope.tasks.add(task)  # So that a parked run leaves nothing in memory.
    if wrapped:
        task.add_done_callback(tidy)
    return task


async def _contain_exit(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as exit:
        raise TaskExit(exit.code) from None
