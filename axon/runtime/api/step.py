"""Steps: values that a durable script gets once, and from the log ever after."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from axon.contracts.returns import Returns
from axon.contracts.validator import ValidationError
from axon.core.entries import ExactValue, OperationKey, Step
from axon.core.errors import Cancelled, ConfigError
from axon.core.json import canonical, to_jsonable
from axon.core.to_thread import in_thread
from axon.runs import durable
from axon.runs.durable.operation import Operation
from axon.runs.scope import Scope, current_scope

Compute = Callable[[], Awaitable[Any]]
_SCALARS = frozenset((str, int, float, bool, bytes, type(None)))


async def record_step(
    name: str,
    args: object,
    compute: Compute,
    returns: Returns | None = None,
    function: Callable[..., Any] | None = None,
    *,
    is_prompt: bool = False,
) -> Any:
    """Computes a value and records it. In a durable script, what the author's `function` reads identifies it too.

    An eval's replay of a past run has the value that was recorded then, unless it `is_prompt`.
    """
    scope = current_scope.get()
    if scope is None:
        return await compute()
    if scope.replay is None:
        await scope.checkpoint()
        past = _past_step(scope, name, args, None, function)
        value = (returns or Returns(function)).decode(past.value) if past else await compute()
        scope.run.emit(Step(name, to_jsonable(value)))
        return value
    returns = returns or scope.replay.step_returns.of(function)

    def from_json(data: Any) -> Any:
        try:
            return returns.decode(data)
        except ValidationError as error:
            raise ConfigError(f"The step {name!r} cannot get its value back from JSON: {error}.") from None

    codec = durable.Codec(f"The step {name!r}", lambda: returns.kind, from_json, scope.replay.namespace)
    return await _DurableStep(scope, scope.replay, name, args, compute, codec, function, is_prompt).perform()


def _past_step(scope: Scope, name: str, args: object, key: OperationKey | None, function: object) -> Step | None:
    if not scope.run.tree.is_eval:
        return None
    from axon.runtime.api import in_eval

    return in_eval.recorded_step(scope, name, args, key, is_authors=function is not None)


async def call_step(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a step's function, async or not. A sync one runs in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    bound = partial(function, *args, **kwargs)
    scope = current_scope.get()
    value = await (scope.run.call_sync(f"the step {name!r}", bound) if scope else in_thread(bound))
    return await value if inspect.isawaitable(value) else value


class _DurableStep(Operation[Any]):
    """One step of a durable script. Its function runs in a scope of its own, which no replay enters."""

    is_stored_first = True

    def __init__(
        self,
        scope: Scope,
        replay: "durable.Replay",
        name: str,
        args: object,
        compute: Compute,
        codec: "durable.Codec",
        function: Callable[..., Any] | None,
        is_prompt: bool,
    ) -> None:
        super().__init__(scope, name, args)
        self._is_prompt = is_prompt
        self._replay = replay
        self._compute = compute
        self._codec = codec
        self._function = function
        self._began = self.run.loop.time()
        self._step_id: str | None = None
        self._has_executed = False
        self._inputs: dict[str, tuple[str, Any]] = {}
        self._values = _values_of(args) if function else []
        self._arguments = None
        if not _SCALARS.issuperset(map(type, self._values)):
            from axon.runtime.api.step_arguments import StepArguments

            self._arguments = StepArguments(replay, name, self._values)

    def reads(self) -> dict[str, str] | None:
        if self._function is None:
            return None
        self._inputs = self._replay.step_inputs.of(self._function, self._values)
        return {name: digest for name, (digest, _) in self._inputs.items()}

    async def execute(self) -> Step:
        if not self._is_prompt and (past := _past_step(self.scope, self.name, self.args, self.key, self._function)):
            return replace(past, duration_ms=0, operation=self.key, step_id=None)
        self._has_executed = True
        self._began = self.run.loop.time()
        self._codec.check_annotation(self.run)
        step_id = self._step_id = self._choose_id()
        with self.run.tree.idle(self):
            if step_id in self.run.saved.had_side_effect:
                from axon.gate import approval

                self.run.saved.had_side_effect.discard(step_id)
                decision = await approval.before_repeating(self.scope, step_id, self.name, to_jsonable(self.args))
                if decision.done:
                    return self._outcome(decision.result)
            data, exact = self._codec.store(await self._call_function(step_id))
        if exact.problem:
            self._codec.stop(self.run, exact.problem, "A resume runs the step again.")
        return self._outcome(data, exact)

    def _choose_id(self) -> str:
        """The id of its scope: that of an unfinished attempt which had side effects, if there was one."""
        assert self.key
        in_format_1 = f"{self.run.id}.step-{self.key.path.replace('.', '-')}"
        identity = durable.digest(self.key.digest + canonical(self.key.reads)) if self.key.reads else self.key.digest
        suffix = f"-{identity[:8]}"
        unfinished = self.run.saved.had_side_effect
        if in_format_1 in unfinished:
            return in_format_1
        if in_format_1 + suffix in unfinished:
            return in_format_1 + suffix
        moved = (id for id in unfinished if id.endswith(suffix)) if self.run.saved.was_rewound else ()
        return min(moved, default=in_format_1 + suffix)

    async def _call_function(self, step_id: str) -> Any:
        inner = Scope(self.run, self.scope, self.scope.requires, step_id=step_id)
        token = current_scope.set(inner)
        try:
            with self.run.tree.busy(inner):
                return await self._compute()
        finally:
            current_scope.reset(token)
            await inner.close()
            self._forget_changed_inputs()

    def _forget_changed_inputs(self) -> None:
        if self.key and self._inputs:
            others = {name: digest for name, digest in (self.key.reads or {}).items() if name not in self._inputs}
            self.key = replace(self.key, reads=self._replay.step_inputs.unchanged(self._inputs) | others or None)

    def _outcome(self, value: Any, exact: ExactValue | None = None, **fields: Any) -> Step:
        duration_ms = round((self.run.loop.time() - self._began) * 1000)
        if self._arguments:
            fields["changed"] = self._arguments.changes()
        return Step(self.name, value, duration_ms, operation=self.key, exact=exact, step_id=self._step_id, **fields)

    def on_error(self, error: BaseException) -> Step | None:
        if not isinstance(error, Exception):
            return None
        return self._outcome(None, exception=durable.dump_error(error, self.namespace))

    def on_cancel(self, *, interrupted: bool) -> Step | None:
        return None if interrupted else self._outcome(None, cancelled=True)

    def read(self, outcome: Step) -> Any:
        if self._arguments and not self._has_executed:
            self._arguments.repeat(outcome.changed)
        if outcome.exception:
            raise durable.load_error(outcome.exception, self.namespace)
        if outcome.cancelled:
            raise Cancelled(f"The step {self.name!r} was cancelled.")
        return self._codec.load(self.run, outcome.value, outcome.exact)


def _values_of(args: Any) -> list[Any]:
    """The positional and then the keyword arguments of `axon.step`."""
    if not args:
        return []
    positional, keywords = args
    return [*positional, *map(keywords.get, sorted(keywords))]
