"""Values that a durable script gets once, and from the log ever after."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from axon.core.entries import Step
from axon.core.errors import Cancelled
from axon.core.json import to_jsonable
from axon.core.to_thread import invoke
from axon.gate import approval
from axon.runs.durable.replay import Claim
from axon.runs.durable.stored_errors import dump_error, load_error
from axon.runs.scope import Scope, current_scope


async def call_step(name: str, function: Callable[[], Any]) -> Any:
    """Calls a step's function, async or not. A sync one runs in a thread."""
    scope = current_scope.get()
    if scope is None or inspect.iscoroutinefunction(function):
        return await invoke(function)
    value = await scope.run.call_sync(f"the step {name!r}", function)
    return await value if inspect.isawaitable(value) else value


async def once(
    name: str, args: object, compute: Callable[[], Awaitable[Any]], decode: Callable[[Any], Any], labels: bool = False
) -> Any:
    """Outside a durable script it only computes the value, and records it."""
    scope = current_scope.get()
    if scope is None:
        return await compute()
    await scope.checkpoint()
    run = scope.run
    if scope.replay is None:
        value = await compute()
        run.emit(Step(name, to_jsonable(value)))
        return value

    async def act(op: Claim) -> Any:
        id, began = f"{run.id}.step-{op.mark.key.replace('.', '-')}", run.loop.time()
        inner = Scope(run, scope, scope.requires, step=id)
        try:
            if op.cancelled:
                raise asyncio.CancelledError
            if id in run.saved.had_side_effect:
                await approval.before_repeating(scope, id, name, to_jsonable(args))
            token = current_scope.set(inner)
            try:
                with run.tree.busy(inner):
                    data = to_jsonable(await compute(), labels=labels)
            finally:
                current_scope.reset(token)
                await inner.close()
            value = decode(data)
        except Exception as error:
            if run.root.stopped:
                raise asyncio.CancelledError from error
            run.emit(Step(name, None, fault=dump_error(error), mark=op.mark))
            raise
        except asyncio.CancelledError:
            if not run.tree.ending:
                took = round((run.loop.time() - began) * 1000)
                run.emit(Step(name, None, cancelled=True, duration_ms=took, mark=op.mark))
            raise
        run.emit(Step(name, data, mark=op.mark))
        return value

    def recall(step: Step) -> Any:
        if step.fault or step.cancelled:
            raise load_error(step.fault) if step.fault else Cancelled(f"The step {name!r} was cancelled.")
        return decode(step.value)

    return await scope.replay.perform(name, args, act, recall)
