"""The narrower guard, for a script whose code is as it was: which released writes a new call might stand in for."""

from collections import defaultdict
from collections.abc import Container, Iterable

from axon.core.entries import OperationKey
from axon.runs.durable.records import OperationRecord, SavedRun, Work, branch_of, parent_of, with_ancestors, work_of
from axon.runs.durable.write_guard import Guarded

ANY_TOOL = ""


class OwnWrites:
    """Finds the unmatched writes of a call's own iteration and task, and those that no running task will ask for.

    The same code in another task will ask for that task's writes itself, so those do not count while it is running.
    """

    def __init__(self, saved: SavedRun, running: Container[str], calls: Iterable[Guarded]) -> None:
        self._saved = saved
        self._running = running  # The paths of the script's tasks.
        # Each is by the call's name too, and has the earliest call last.
        self._by_work: dict[tuple[str, Work], list[Guarded]] = defaultdict(list)
        self._by_task: dict[tuple[str, str], list[Guarded]] = defaultdict(list)
        self._within_task: dict[tuple[str, str], list[Guarded]] = defaultdict(list)
        self._subtasks: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # Those that may not be running.
        self._names: set[str] = set()
        for guarded in reversed(list(calls)):
            self._add(guarded)

    def _add(self, guarded: Guarded) -> None:
        owner, call = guarded
        assert owner.key
        self._names.add(call.name)
        self._by_work[call.name, work_of(owner.key)].append(guarded)
        if call.is_write:
            self._by_work[ANY_TOOL, work_of(owner.key)].append(guarded)
        self._by_task[call.name, owner.branch].append(guarded)
        for task in with_ancestors(owner.branch)[:-1]:
            self._within_task[call.name, task].append(guarded)
            self._subtasks[call.name, parent_of(task)][task] = None

    def note_task_end(self, task: str) -> None:
        for name in self._names:
            if (name, task) in self._within_task:
                self._subtasks[name, parent_of(task)][task] = None

    def of_same_work(self, name: str, key: OperationKey) -> OperationRecord | None:
        return self._earliest(self._by_work.get((name, work_of(key))))

    def of_same_task(self, name: str, key: OperationKey) -> OperationRecord | None:
        """That includes the tasks above it, and their other subtasks that are not running."""
        for task in with_ancestors(branch_of(key.path)):
            if found := self._earliest(self._by_task.get((name, task))) or self._of_idle_subtask(name, task):
                return found
        return None

    def _of_idle_subtask(self, name: str, task: str) -> OperationRecord | None:
        subtasks = self._subtasks[name, task]
        while subtasks:
            subtask = next(reversed(subtasks))
            if subtask not in self._running and (found := self._earliest(self._within_task[name, subtask])):
                return found
            subtasks.popitem()
        return None

    def _earliest(self, calls: list[Guarded] | None) -> OperationRecord | None:
        while calls and calls[-1][0].id not in self._saved.released:
            calls.pop()
        return calls[-1][1] if calls else None
