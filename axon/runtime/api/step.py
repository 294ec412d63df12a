"""Steps: values that a durable script gets once, and from the log ever after."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from axon.core.entries import Step
from axon.core.errors import Cancelled
from axon.core.json import to_jsonable
from axon.core.to_thread import invoke
from axon.gate import approval
from axon.runs.durable.operation import Operation
from axon.runs.durable.stored_errors import dump_error, load_error
from axon.runs.scope import Scope, current_scope

Compute = Callable[[], Awaitable[Any]]


async def record_step(
    name: str, args: object, compute: Compute, decode: Callable[[Any], Any], labels: bool = False
) -> Any:
    """Computes a value and records it. A durable script gets it through `decode`, from its JSON form."""
    scope = current_scope.get()
    if scope is None:
        return await compute()
    if scope.replay is None:
        await scope.checkpoint()
        value = await compute()
        scope.run.emit(Step(name, to_jsonable(value)))
        return value
    return await _DurableStep(scope, name, args, compute, decode, labels).perform()


async def call_step(name: str, function: Callable[[], Any]) -> Any:
    """Calls a step's function, async or not. A sync one runs in a thread."""
    scope = current_scope.get()
    if scope is None or inspect.iscoroutinefunction(function):
        return await invoke(function)
    value = await scope.run.call_sync(f"the step {name!r}", function)
    return await value if inspect.isawaitable(value) else value


class _DurableStep(Operation[Any]):
    """One step of a durable script. Its function runs in a scope of its own, which no replay enters."""

    def __init__(
        self, scope: Scope, name: str, args: object, compute: Compute, decode: Callable[[Any], Any], labels: bool
    ) -> None:
        super().__init__(scope, name, args)
        self._compute = compute
        self._decode = decode
        self._labels = labels
        self._began = self.run.loop.time()

    async def execute(self) -> Step:
        assert self.key
        tree = self.run.tree
        self._began = self.run.loop.time()
        step_id = f"{self.run.id}.step-{self.key.path.replace('.', '-')}"
        inner = Scope(self.run, self.scope, self.scope.requires, step_id=step_id)
        with tree.idle(self):
            if step_id in self.run.saved.had_side_effect:
                await approval.before_repeating(self.scope, step_id, self.name, to_jsonable(self.args))
            try:
                with inner.entered(), tree.busy(inner):
                    data = to_jsonable(await self._compute(), labels=self._labels)
            finally:
                await inner.close()
        return Step(self.name, data, operation=self.key)

    def on_error(self, error: BaseException) -> Step | None:
        if not isinstance(error, Exception):
            return None
        return Step(self.name, None, exception=dump_error(error), operation=self.key)

    def on_cancel(self, *, interrupted: bool) -> Step | None:
        if interrupted:
            return None
        duration_ms = round((self.run.loop.time() - self._began) * 1000)
        return Step(self.name, None, duration_ms, cancelled=True, operation=self.key)

    def read(self, outcome: Step) -> Any:
        if outcome.exception:
            raise load_error(outcome.exception)
        if outcome.cancelled:
            raise Cancelled(f"The step {self.name!r} was cancelled.")
        return self._decode(outcome.value)
