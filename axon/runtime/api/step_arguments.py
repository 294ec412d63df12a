"""A step's function may change its arguments in place. A replay skips the function, so it repeats the changes."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from axon.core.entries import ChangedArgument
from axon.core.json import canonical
from axon.runs.durable.identity import digest
from axon.runs.durable.replay import Replay
from axon.runs.durable.values.exact import Unstorable, load_value, store_value
from axon.runs.durable.values.in_place import is_changeable, make_equal


class StepArguments:
    """The arguments of one step that could be changed, as they were when the script asked for it."""

    def __init__(self, replay: Replay, name: str, values: Sequence[Any]) -> None:
        self._replay = replay
        self._name = name
        self._values = values
        self._before = {index: self._digest(value) for index, value in enumerate(values) if is_changeable(value)}

    def changes(self) -> tuple[ChangedArgument, ...]:
        """Each one that is different now."""
        found = []
        for index, before in self._before.items():
            value = self._values[index]
            after = self._digest(value)
            if after != before:
                data, exact = store_value(value, namespace=self._replay.namespace)
                found.append(ChangedArgument(index, after, data if exact.form is None else None, exact))
        return tuple(found)

    def repeat(self, changes: Sequence[ChangedArgument]) -> None:
        """Makes the changes of an earlier process. If that cannot be done, the run stops."""
        for change in changes:
            if not self._try_to_repeat(change) and not self._replay.run.tree.mode.force:
                self._replay.diverge(
                    f"The step {self._name!r} changed its argument {change.index + 1} in place, which cannot be "
                    "repeated. Have it return a new value."
                )
                raise asyncio.CancelledError

    def _try_to_repeat(self, change: ChangedArgument) -> bool:
        value = self._values[change.index]
        now = self._digest(value)
        if now == change.digest:  # It was another task's doing, which has been replayed.
            return True
        if now == self._before.get(change.index):
            with suppress(Unstorable):
                model = load_value(change.data, change.exact, namespace=self._replay.namespace)
                return make_equal(value, model) is value
        return False

    def _digest(self, value: Any) -> str:
        return digest(self._replay.run.log.secrets.redact(canonical(value)))
