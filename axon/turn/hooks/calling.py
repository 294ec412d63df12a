"""Calls one hook: in a scope of its own, off the event loop if it is sync, and with no hooks below it."""

import contextlib
import sys
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

from axon.core.errors import Blocked, BudgetExceeded, HookError, IncompleteReply, InvalidOutput, StoreError
from axon.core.to_thread import invoke
from axon.core.tracebacks import place, with_location
from axon.runs.patches.tasks import TaskExit, unwrap
from axon.runs.run import Run
from axon.runs.scope import Scope
from axon.turn.hooks.definitions import HOOKS_FILE, Hook


class _Caller(NamedTuple):
    """Says that the present code is a hook's. It has no run if its message is on the way to the queue."""

    run: Run | None


_caller: ContextVar[_Caller | None] = ContextVar("axon.hook", default=None)


def is_in_hook() -> bool:
    """Whether the present code is a hook's, or was started by one."""
    return _caller.get() is not None


def is_started_by_hook(run: Run) -> bool:
    """Whether a hook started the run, or one above it. A run that a hook has only woken keeps its hooks."""
    caller = _caller.get()
    if caller is None:
        return False
    return caller.run in run.lineage[1:] if caller.run else not run.root.is_resumed


@contextmanager
def outside_hook(run: Run) -> Iterator[None]:
    """For the turn's own work, where a hook calls back for it."""
    token = _caller.set(None)
    try:
        with run.scope.entered():
            yield
    finally:
        _caller.reset(token)


async def call_hook(
    hook: Hook, run: Run | None, agent: str, *args: object, passed_on: Container[BaseException] = ()
) -> Any:
    """What the hook returns. Any failure of its own is a `HookError`, so none is mistaken for the model's.

    The errors in `passed_on` are the turn's own, which the hook only lets through.
    """
    token = _caller.set(_Caller(run))
    try:
        async with _own_scope(run, hook.name) if run else nullcontext():
            # What it prints may be the very text that it replaces, so that is not stored.
            with contextlib.redirect_stdout(sys.stderr) if run else nullcontext():
                return await invoke(hook.function, *args, **({"agent": agent} if hook.takes_agent else {}))
    except (Exception, SystemExit, TaskExit) as raised:
        error = unwrap(raised)
        if error in passed_on:
            raise error from error.__cause__
        if isinstance(error, BudgetExceeded):
            error.text = ""  # No hook has seen the reply to a hook's request.
        if isinstance(error, Blocked | BudgetExceeded | StoreError):
            raise error from None
        # A durable script's log would get the attributes of a cause, and a JSONDecodeError's have the whole text.
        raise HookError(f"{hook.name} in {HOOKS_FILE} failed: {_describe(error)}") from None
    finally:
        _caller.reset(token)


def _describe(error: BaseException) -> str:
    """A hook's failure as it may be stored. Some of Axon's own errors quote a reply, which no hook has seen."""
    if isinstance(error, IncompleteReply | InvalidOutput):
        return f"its request raised axon.{type(error).__name__} (at {place(error)}). Catch that to read the reply."
    return with_location(error)


@asynccontextmanager
async def _own_scope(run: Run, name: str) -> AsyncIterator[None]:
    """A scope like a tool's: its requests get threads of their own, and a tree that halts lets it finish."""
    tree = run.tree
    scope = Scope(run, run.scope, call_id=f"{run.id}.{name}")
    tree.working_tools.add(scope)
    try:
        with tree.busy(scope), scope.entered():
            yield
    finally:
        tree.working_tools.discard(scope)
        was_unwound = scope.has_ended
        await scope.close()
        tree.stop_if_halted()
        if was_unwound and not tree.is_stopped:
            await run.scope.wait_for_stop()


def wrong_return(hook: Hook, value: object, remedy: str) -> HookError:
    """The error for a value of the wrong type. It does not show the value, which may hold what was to be replaced."""
    return HookError(f"{hook.name} in {HOOKS_FILE} returned a value of type {type(value).__name__}. {remedy}")


async def call_text_hook(hook: Hook, run: Run | None, agent: str, text: str) -> str:
    """The text as `on_input` or `on_output` leaves it."""
    replacement = await call_hook(hook, run, agent, text)
    if replacement is None:
        return text
    if not isinstance(replacement, str):
        raise wrong_return(hook, replacement, "Return text, or None for no change, or raise axon.Blocked.")
    return str(replacement)
