"""Finds on whose behalf the present code acts. Where that cannot be told, it raises, and does not guess."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple, TypeVar, cast

from axon.core.errors import ConfigError
from axon.core.ids import OPERATOR
from axon.core.to_thread import CallThread
from axon.runs.scope import Scope, current_scope
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import UNNAMED, Identity, current_identity

T = TypeVar("T")
AsyncFunction = TypeVar("AsyncFunction", bound=Callable[..., Coroutine[Any, Any, Any]])

_NO_CALLER = (
    "No caller is named here, and this program names its callers. Put this code inside `with axon.acting_as(name):` "
    "or `with axon.acting_as_operator():`. A generator or a background task that runs after a block has ended needs "
    "a block of its own."
)
_NO_CALLER_IN_THREAD = (
    "This thread has no caller, since an executor or a new thread is given no context variables. "
    "Use asyncio.to_thread, or read axon.principal and axon.context first and pass them in. "
    "To start a run, give the event loop an `async def` that names its caller with axon.acting_as."
)


class Caller(NamedTuple):
    """A principal, and its context."""

    principal: str
    context: dict[str, Any]


def current_caller() -> Caller:
    """Whom the present code acts for: its run's principal or, outside any run, the one that was named."""
    scope = current_scope.get()
    if scope is None:
        check_named()
    else:
        _check_not_left_behind(scope)
    return _caller_of(scope, current_identity.get())


def check_named() -> None:
    """Raises if code outside any run would be taken for the operator's, though it may be at work for a principal."""
    if current_identity.get() is UNNAMED:
        _check_thread()
        if OpenProject.current and OpenProject.current.names_callers:
            raise ConfigError(_NO_CALLER)


def _check_thread() -> None:
    project = OpenProject.current
    if project and project.has_principals and asyncio._get_running_loop() is not project.loop:
        raise ConfigError(_NO_CALLER_IN_THREAD)


def _check_not_left_behind(scope: Scope) -> None:
    """A task that outlives the code which started it, as a queue's worker does, may now be at work for anyone."""
    project = OpenProject.current
    if scope.has_ended and project and project.has_principals and not _is_still_finishing(scope):
        starter = "a tool, a hook or a step of " if scope.within else ""
        raise ConfigError(
            f"This task has no caller: it was started by {starter}the {scope.run.kind} {scope.run.name!r}, and has "
            "outlived that. Read axon.principal and axon.context before you hand it a job, and pass them with the job."
        )


def _is_still_finishing(scope: Scope) -> bool:
    """Whether this is an ended scope's own code: its cleanup, or a sync function that could not be stopped."""
    if scope in scope.run.tree.working_tools or isinstance(threading.current_thread(), CallThread):
        return True
    return asyncio._get_running_loop() is not None and asyncio.current_task() in scope.tasks


def _caller_of(scope: Scope | None, identity: Identity) -> Caller:
    if scope:
        return Caller(scope.run.thread.principal, scope.run.tree.launch.context)
    return Caller(identity.principal, identity.context)


def with_caller(start: Callable[[], Awaitable[T]], name: str) -> Coroutine[Any, Any, T]:
    """A coroutine that awaits `start()` for the present caller, wherever it is itself awaited."""
    scope = current_scope.get()
    identity = current_identity.get()
    if scope is None and identity is UNNAMED:
        _check_thread()
    call: Any = _call_for(scope, identity, start, name)
    call.__qualname__ = name  # For Python's warning about a call that is never awaited.
    return cast(Coroutine[Any, Any, T], call)


async def _call_for(made_in: Scope | None, identity: Identity, start: Callable[[], Awaitable[T]], name: str) -> T:
    scope = current_scope.get()
    is_anyones = made_in is None and identity.principal == OPERATOR and not identity.is_named
    if is_anyones or (scope and scope is made_in):
        return await start()
    if scope or made_in:
        if _caller_of(made_in, identity) != current_caller():
            raise ConfigError(
                f"{name} was called for one caller, and is awaited for another. Await it where it is called."
            )
        return await start()
    token = current_identity.set(identity)
    try:
        return await start()
    finally:
        current_identity.reset(token)


class _KeepsCaller(partial[Any]):
    """An async function that notes its caller when it is called. As a `partial`, it still passes for an async one."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        return with_caller(partial(self.func, *args, **kwargs), self.func.__qualname__)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def keeps_caller(function: AsyncFunction) -> AsyncFunction:
    """Has an async function act for whoever calls it, even if it is awaited after their `acting_as` block."""
    return cast(AsyncFunction, update_wrapper(_KeepsCaller(function), function))
