"""How an operation's value passes through the log on its way to a durable script."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

from axon.core.entries import ExactValue
from axon.core.errors import ConfigError
from axon.runs.durable.values.exact import Unstorable, annotation_problem, load_value, store_value

if TYPE_CHECKING:
    from axon.runs.run import Run

_ALWAYS_STORABLE = (Any, str, int, float, bool, dict, list, None)


class Codec(Struct, frozen=True):
    """Stores and loads what `subject` returns, such as "The step 'now'".

    `hint` gives its declared type, and `from_json` rebuilds a value by that type where the log has only its JSON.
    """

    subject: str
    hint: Callable[[], Any]
    from_json: Callable[[Any], Any]
    namespace: Mapping[str, Any] | None = None  # Where else its classes are.

    def check_annotation(self, run: "Run") -> None:
        """Stops the run, before the work is done, if no value of the declared type could be stored."""
        if problem := _problem_of(self.hint()):
            self.stop(run, problem, "Nothing was run.")

    def store(self, value: Any) -> tuple[Any, ExactValue]:
        return store_value(value, self.hint(), namespace=self.namespace)

    def load(self, run: "Run", data: Any, exact: ExactValue | None) -> Any:
        if exact is None:
            return self.from_json(data)
        try:
            return load_value(data, exact, self.hint(), self.namespace)
        except Unstorable as problem:
            if run.tree.mode.force:
                return self.from_json(data)
            remedy = f"It is on record as done. To go on with its JSON form: axon resume {run.root.id} --force"
            self.stop(run, str(problem), remedy)

    def stop(self, run: "Run", problem: str, then: str) -> NoReturn:
        """No script can catch this, or it would take a path that a plain run does not."""
        run.root.stop(
            ConfigError(
                f"{self.subject} returns what a durable script cannot get back from the log: {problem}. "
                f"Return plain data, a dataclass or a model instead. {then}"
            )
        )
        raise asyncio.CancelledError


def _problem_of(hint: Any) -> str | None:
    return None if hint in _ALWAYS_STORABLE else annotation_problem(hint)
