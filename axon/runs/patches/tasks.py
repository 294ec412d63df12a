"""The tasks that an author's code starts: `sys.exit` in one must not end the loop, and a replay follows each."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from axon.core.errors import AxonError
from axon.runs.patches import ordered_wait
from axon.runs.scope import current_scope

# Set where the tasks that start are an author's: in a run, and anywhere in a server.
guarded = ContextVar("axon.guarded", default=False)


class TaskExit(BaseException):
    """Stands in for `SystemExit` on its way up to the script or tool that started the task."""

    def __init__(self, code: object) -> None:
        super().__init__(code)
        self.code = code


def unwrap(error: BaseException) -> BaseException:
    """An exit inside a `TaskGroup`, a group's only failure or the first of Axon's own stands for the whole group."""
    while isinstance(error, BaseExceptionGroup):
        exits = error.subgroup(TaskExit)
        if not exits and len(error.exceptions) > 1 and error.split(AxonError)[1]:
            break
        error = (exits or error).exceptions[0]
    return error


async def _contain(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as exit:
        raise TaskExit(exit.code) from None


@contextmanager
def install_task_factory(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    previous: Any = loop.get_task_factory()

    def create(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        scope, layers = current_scope.get(), [coroutine]
        if replay := scope and scope.replay:
            branch, followed = replay.spawn(coroutine)
            layers.append(followed)
        if guarded.get():
            layers.append(_contain(layers[-1]))
        outermost = layers.pop()
        task = previous(loop, outermost, **options) if previous else asyncio.Task(outermost, loop=loop, **options)

        def tidy(_: object) -> None:
            for layer in layers:  # If the task is cancelled before it starts, nothing else closes these.
                layer.close()
            if replay:
                replay.end(branch)

        if scope and replay:
            replay.paths[task] = branch.path
            scope.tasks.add(task)  # A parked run leaves nothing in memory.
            task.add_done_callback(scope.tasks.discard)
        if layers:
            task.add_done_callback(tidy)
        return task

    loop.set_task_factory(create)
    vars(asyncio).update(as_completed=ordered_wait.as_completed, wait=ordered_wait.wait)
    try:
        yield
    finally:
        loop.set_task_factory(previous)
        vars(asyncio).update(as_completed=asyncio.tasks.as_completed, wait=asyncio.tasks.wait)
