"""Runs a tool's body under its contract: its timeout, its retries and its return type."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, nullcontext
from functools import partial
from io import IOBase
from typing import Any

from axon.contracts.tool import Assessment, Tool
from axon.contracts.validator import ValidationError
from axon.core.entries import Call, CallRetry, CallStdout
from axon.core.errors import AxonError, ToolError, clip
from axon.core.json import to_jsonable
from axon.core.settings import Policy, Retry
from axon.core.tracebacks import with_location
from axon.gate.failures import without_machine_paths
from axon.policy.rules import Layer
from axon.runs import durable
from axon.runs.debugging.setup import pausable_timeout
from axon.runs.patches.tasks import TaskExit, unwrap
from axon.runs.scope import Scope, current_scope

# These say that the call or the code is wrong, so another try would only fail again.
_PERMANENT = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    LookupError,
    NameError,
    NotADirectoryError,
    NotImplementedError,
    PermissionError,
    TypeError,
    ValueError,
)


class _Transient(Exception):
    """A failure that another try might not meet."""


class Execution:
    """The attempts at one call's body. `assessment` is what the call was judged by, if the tool's effect varies."""

    def __init__(self, caller: Scope, tool: Tool, call: Call, assessment: Assessment | None) -> None:
        self.attempts = 0
        self.may_have_taken_effect = False  # It failed, but perhaps only after it had done its work.
        self._caller = caller
        self._run = caller.run
        self._tool = tool
        self._call = call
        self._assessment = assessment

    async def run(self, args: dict[str, Any], retry: Retry) -> Any:
        """The tool's value. Any failure is an `AxonError`."""
        while True:
            self.attempts += 1
            try:
                return self._checked(await self._attempt(args))
            except _Transient as error:
                if not self._tool.contract.repeatable or self.attempts > retry.max_retries:
                    raise ToolError(str(error)) from error.__cause__
                delay = retry.delay(self.attempts - 1)
                self._run.emit(CallRetry(self._call.call_id, self.attempts, round(delay * 1000), str(error)))
            with self._run.tree.busy(self):
                await asyncio.sleep(delay)

    def _checked(self, value: Any) -> Any:
        try:
            self._tool.returns.check(value)
        except ValidationError as error:
            self.may_have_taken_effect = True
            shown = clip(repr(value), 80)
            raise ToolError(
                f"{self._tool.name} ran, but returned {shown}, which is not its return type: {error}"
            ) from None
        return value

    async def _attempt(self, args: dict[str, Any]) -> Any:
        tree = self._run.tree
        scope = self._new_scope()
        seconds = self._tool.contract.timeout
        deadline = pausable_timeout(seconds) if seconds else None
        token = current_scope.set(scope)
        if not scope.reentrant:
            tree.work.add(scope)
            tree.working_tools.add(scope)
        try:
            async with deadline or nullcontext():
                return await self._call_body(args)
        except (Exception, SystemExit, TaskExit, BaseExceptionGroup) as raised:
            self.may_have_taken_effect = scope.had_side_effect or _is_timeout(raised)
            if deadline and deadline.expired():
                self.may_have_taken_effect = True
                message = f"{self._tool.name} passed its timeout of {seconds:g} s. Its outcome is unknown."
                raise (ToolError if scope.had_side_effect else _Transient)(message) from None
            error = unwrap(raised)
            if isinstance(error, AxonError):
                if error is raised:  # `from` would hide its context, which the traceback shows.
                    raise
                raise error from error.__cause__
            raise self._failure(error, scope) from error
        except asyncio.CancelledError as error:
            if self._is_being_cancelled():
                raise
            raise ToolError(f"{self._tool.name} failed: something that it awaited was cancelled.") from error
        finally:
            current_scope.reset(token)
            await self._leave(scope)

    def _new_scope(self) -> Scope:
        tool = self._tool
        requires: tuple[Layer, ...] = ()
        if tool.contract.requires is not None:
            requires = (Layer(f"the requires list of {tool.id}", Policy(only=tool.contract.requires)),)
        return Scope(
            self._run,
            self._caller,
            requires,
            call_id=self._call.call_id,
            assessment=self._assessment,
            reentrant=tool.reentrant,
            for_model=self._call.caller == "model" and not self._call.within,
        )

    async def _leave(self, scope: Scope) -> None:
        """Closes an attempt's scope. If a halt has unwound the tool, its caller is unwound too."""
        tree = self._run.tree
        tree.work.discard(scope)
        tree.working_tools.discard(scope)
        was_unwound = scope.has_ended
        await scope.close()
        tree.stop_if_halted()
        if was_unwound and not tree.is_stopped:
            await self._caller.wait_for_stop()

    def _failure(self, error: BaseException, scope: Scope) -> Exception:
        message = f"{self._tool.name} failed: {with_location(error)}"
        message = without_machine_paths(message, self._run.tree.services.paths.project)
        may_pass = isinstance(error, Exception) and not isinstance(error, _PERMANENT)
        return _Transient(message) if may_pass and not scope.had_side_effect else ToolError(message)

    def _is_being_cancelled(self) -> bool:
        task = asyncio.current_task()
        return self._run.tree.is_stopped or self._run.stop_reason is not None or bool(task and task.cancelling())

    async def _call_body(self, values: dict[str, Any]) -> Any:
        tool = self._tool
        args, kwargs = tool.parameters.spread(values)
        if tool.is_async:
            value = tool.body(*args, **kwargs)
        else:
            value = await self._in_thread(partial(tool.body, *args, **kwargs))
        if inspect.isawaitable(value):
            value = await value
        if inspect.isasyncgen(value):
            return await self._report_progress(value)
        if isinstance(value, Iterator) and not isinstance(value, IOBase):
            return await self._in_thread(partial(list, value))
        return value

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        return await self._run.call_sync(self._tool.id, function, writes=self._tool.contract.writes)

    async def _report_progress(self, generator: AsyncGenerator[Any, Any]) -> Any:
        """Every value that an async generator yields is progress, and the last is also its result."""
        value = None
        async with aclosing(generator):
            async for value in generator:
                self._run.emit(CallStdout(self._call.call_id, to_jsonable(value)))
        return value


def _is_timeout(error: BaseException) -> bool:
    """HTTP clients have timeouts of their own classes, which they raise from the standard one."""
    return any(isinstance(each, TimeoutError) for each in durable.related_errors(error))
