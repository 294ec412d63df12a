"""Stand-ins for two functions of asyncio that go by the order of a set, or by the clock, which no replay could repeat.

Outside a durable script they are asyncio's own.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from axon.core.entries import Step
from axon.runs.durable.replay import Claim
from axon.runs.scope import current_scope


def as_completed(awaitables: Any, **options: Any) -> Any:
    scope = current_scope.get()
    if scope and scope.replay:
        awaitables = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
    return asyncio.tasks.as_completed(awaitables, **options)


class _InOrder(set[Any]):
    def __init__(self, tasks: list[Any]) -> None:
        super().__init__(tasks)
        self._first = tasks

    def __iter__(self) -> Iterator[Any]:
        known = [task for task in self._first if task in self]
        return iter([*known, *self.difference(known)])

    def pop(self) -> Any:
        self.remove(task := next(iter(self)))
        return task


async def wait(futures: Iterable[Any], **options: Any) -> Any:
    """Which of the script's tasks were done is recorded, as a result is."""
    scope, tasks = current_scope.get(), list(futures)
    replay = scope.replay if scope and not scope.closed else None
    if not (replay and tasks and all(task in replay.paths for task in tasks)):
        return await asyncio.tasks.wait(tasks, **options)
    tasks.sort(key=lambda task: list(map(int, replay.paths[task].split(".")[:-1])))

    def parted(step: Step) -> tuple[_InOrder, _InOrder]:
        done = set(step.value or ())
        return (
            _InOrder([task for task in tasks if replay.paths[task] in done]),
            _InOrder([task for task in tasks if replay.paths[task] not in done]),
        )

    async def act(op: Claim) -> tuple[_InOrder, _InOrder]:
        try:
            if op.cancelled:
                raise asyncio.CancelledError
            done, _ = await asyncio.tasks.wait(tasks, **options)
        except asyncio.CancelledError:
            if not replay.run.tree.ending:
                replay.run.emit(Step("asyncio.wait", None, cancelled=True, mark=op.mark))
            raise
        await replay.run.scope.checkpoint()
        replay.run.emit(step := Step("asyncio.wait", [replay.paths[t] for t in done], mark=op.mark))
        return parted(step)

    return await replay.perform("asyncio.wait", [replay.paths[task] for task in tasks], act, parted)
