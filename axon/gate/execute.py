"""Runs a tool's body under its contract: its timeout, its retries and its return type."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, nullcontext
from functools import partial
from io import IOBase
from typing import Any

from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core import entries
from axon.core.errors import AxonError, ToolError, clip
from axon.core.json import to_jsonable
from axon.core.settings import Policy, Retry
from axon.core.tracebacks import with_location
from axon.policy.rules import Layer
from axon.runs.patches.tasks import TaskExit, unwrap
from axon.runs.scope import Scope, current_scope

# These say that the call or the code is wrong, so another try would only fail again.
_CERTAIN = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError, NotImplementedError),
    *(TypeError, ValueError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError),
)


class Execution:
    def __init__(self, caller: Scope, tool: Tool, call_id: str, for_model: bool) -> None:
        self._caller, self._tool, self._call_id = caller, tool, call_id
        self.attempts, self.reason, self._for_model = 0, "", for_model

    async def run(self, values: dict[str, Any], retry: Retry) -> Any:
        tool, run = self._tool, self._caller.run
        while True:
            self.attempts += 1
            try:
                value = await self._attempt(values)
                break
            except _Passing as error:
                if not tool.contract.repeatable or self.attempts > retry.max_retries:
                    raise ToolError(str(error)) from error.__cause__
                delay = retry.delay(self.attempts - 1)
                run.emit(entries.CallRetry(self._call_id, self.attempts, round(delay * 1000), str(error)))
            with run.tree.busy(self):
                await asyncio.sleep(delay)
        try:
            tool.returns.check(value)
        except ValidationError as error:
            shown = clip(repr(value), 80)
            raise ToolError(f"{tool.name} ran, but returned {shown}, which is not its return type: {error}") from None
        return value

    async def _attempt(self, values: dict[str, Any]) -> Any:
        tool, run = self._tool, self._caller.run
        tree, seconds, requires = run.tree, tool.contract.timeout, tool.contract.requires
        only = () if requires is None else (Layer(f"the requires list of {tool.id}", Policy(only=requires)),)
        scope = Scope(
            run,
            self._caller,
            only,
            self._call_id,
            reason=self.reason,
            reentrant=tool.reentrant,
            for_model=self._for_model,
        )
        deadline = asyncio.timeout(seconds) if seconds else None
        token = current_scope.set(scope)
        if not tool.reentrant:
            tree.working.add(scope)
        try:
            async with deadline or nullcontext():
                return await self._body(values)
        except (Exception, SystemExit, TaskExit, BaseExceptionGroup) as raised:
            error = unwrap(raised)
            if deadline and deadline.expired():
                raise (ToolError if scope.had_side_effect else _Passing)(
                    f"{tool.name} passed its timeout of {seconds:g} s. Its outcome is unknown."
                ) from None
            if isinstance(error, AxonError):
                raise error from error.__cause__
            passing = isinstance(error, Exception) and not isinstance(error, _CERTAIN) and not scope.had_side_effect
            raise (_Passing if passing else ToolError)(f"{tool.name} failed: {with_location(error)}") from error
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if tree.root.stopped or run.stopped or (task and task.cancelling()):
                raise
            raise ToolError(f"{tool.name} failed: something that it awaited was cancelled.") from error
        finally:
            current_scope.reset(token)
            tree.working.discard(scope)
            unwound = scope.closed
            await scope.close()
            tree.settle()
            if unwound and not tree.root.stopped:
                await self._caller.wait_for_stop()

    async def _body(self, values: dict[str, Any]) -> Any:
        tool = self._tool
        args, kwargs = tool.parameters.spread(values)
        value = (
            tool.body(*args, **kwargs) if tool.is_async else await self._in_thread(partial(tool.body, *args, **kwargs))
        )
        if inspect.isawaitable(value):
            value = await value
        if inspect.isasyncgen(value):
            return await self._follow(value)
        lazy = isinstance(value, Iterator) and not isinstance(value, IOBase)
        return await self._in_thread(partial(list, value)) if lazy else value

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        return await self._caller.run.call_sync(self._tool.id, function, writes=self._tool.contract.writes)

    async def _follow(self, generator: AsyncGenerator[Any, Any]) -> Any:
        """Every value that an async generator yields is progress, and the last is also its result."""
        value = None
        async with aclosing(generator):
            async for value in generator:
                self._caller.run.emit(entries.CallStdout(self._call_id, to_jsonable(value)))
        return value


class _Passing(Exception):
    """A failure that another try might not meet."""
