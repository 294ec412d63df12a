"""Stand-ins for `asyncio.wait` and `as_completed`, which go by the order of a set. No replay could repeat that.

Outside a durable script they are asyncio's own.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from axon.core.entries import Step
from axon.runs.durable.operation import Operation
from axon.runs.durable.records import WAIT_FOR_TASKS
from axon.runs.scope import Scope, current_scope


def as_completed(awaitables: Any, **options: Any) -> Any:
    """Starts the tasks in the order in which they are given."""
    scope = current_scope.get()
    if scope and scope.replay:
        awaitables = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
    return asyncio.tasks.as_completed(awaitables, **options)


async def wait(futures: Iterable[Any], **options: Any) -> Any:
    """Records which of the script's tasks were done."""
    scope = current_scope.get()
    tasks = list(futures)
    replay = scope.replay if scope and not scope.has_ended else None
    if not (scope and replay and tasks and all(task in replay.paths for task in tasks)):
        return await asyncio.tasks.wait(tasks, **options)
    tasks.sort(key=lambda task: [int(number) for number in replay.paths[task].split(".")[:-1]])
    return await _RecordedWait(scope, {task: replay.paths[task] for task in tasks}, options).perform()


class _OrderedSet(set[Any]):
    """A set that gives its first members in the order in which it got them."""

    def __init__(self, members: list[Any]) -> None:
        super().__init__(members)
        self._first = members

    def __iter__(self) -> Iterator[Any]:
        known = [member for member in self._first if member in self]
        return iter([*known, *self.difference(known)])

    def pop(self) -> Any:
        member = next(iter(self))
        self.remove(member)
        return member


class _RecordedWait(Operation[tuple[_OrderedSet, _OrderedSet]]):
    """One `asyncio.wait` of a durable script. Its outcome is the paths of the tasks that were done."""

    only_watches = True

    def __init__(self, scope: Scope, paths: dict[Any, str], options: dict[str, Any]) -> None:
        super().__init__(scope, WAIT_FOR_TASKS, list(paths.values()))
        self._paths = paths
        self._options = options

    async def execute(self) -> Step:
        with self.run.tree.idle(self):
            done_paths = await self._as_before_rewind()
            if done_paths is None:
                done, _ = await asyncio.tasks.wait(self._paths, **self._options)
                done_paths = [self._paths[task] for task in done]
            await self.scope.checkpoint()
        return Step(self.name, done_paths, operation=self.key)

    async def _as_before_rewind(self) -> list[str] | None:
        """What the same wait gave before a rewind, if those tasks are done again when its turn comes."""
        replay = self.scope.replay
        assert replay and self.key
        former = replay.released.in_place(self.key)
        if not (former and isinstance(former.outcome, Step) and replay.former_order.has_place_for(former.id)):
            return None
        await replay.former_order.until_turn(former.id)
        done_now = {path for task, path in self._paths.items() if task.done()}
        is_same = not former.outcome.cancelled and done_now.issuperset(former.outcome.value)
        return list(former.outcome.value) if is_same else None

    def on_cancel(self, *, interrupted: bool) -> Step | None:
        return None if interrupted else Step(self.name, None, cancelled=True, operation=self.key)

    def read(self, outcome: Step) -> tuple[_OrderedSet, _OrderedSet]:
        done_paths = set(outcome.value or ())
        done = [task for task, path in self._paths.items() if path in done_paths]
        pending = [task for task, path in self._paths.items() if path not in done_paths]
        return _OrderedSet(done), _OrderedSet(pending)
