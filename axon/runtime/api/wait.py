"""Waiting for something outside, and calls that a result proposes."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypedDict

from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError, Validator
from axon.core.errors import ConfigError, DeadlinePassed, ToolError, clip
from axon.core.json import as_text, to_jsonable
from axon.core.settings import Duration, Policy, read_duration
from axon.policy.rules import Layer
from axon.runs.scope import Scope, current_scope
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.api.step import record_step
from axon.runtime.open_project import current_project
from axon.runtime.tool_proxy import ToolProxy

LAST_CALL_SECONDS = 1  # For one that starts at the deadline.
_READ_ONLY = Layer("axon.wait, which polls read-only tools", Policy(only=("effect:none", "effect:read-*")))


class _Late(Exception):
    pass


class Proposed(TypedDict):
    tool: str
    args: dict[str, Any]


def propose(tool: str | Callable[..., Any], /, **args: Any) -> Proposed:
    """A call for a tool to suggest in its result. It is checked now, and runs only if the caller makes it."""
    found = _tool(tool)
    if found is None:
        raise ConfigError(f"axon.propose takes a tool or its name, and not {clip(repr(tool), 80)}.")
    try:
        found.parameters.validate(args)
    except ValidationError as error:
        raise ToolError(f"Bad call to {found.name} proposed: {error}") from None
    return {"tool": found.id, "args": to_jsonable(args)}


async def wait(
    check: str | Callable[..., Any] | Proposed,
    args: Mapping[str, Any] | None = None,
    *,
    until: Callable[[Any], object] | None = None,
    every: float | str = 5,
    deadline: float | str = 600,
) -> Any:
    """Calls a read-only tool again and again, and returns the first result that is True, or that `until` accepts.

    Args:
        check: A tool, its name, a proposed call, or a function that calls tools.
        every: Seconds between calls, or a duration such as "2m".
        deadline: How long to go on, before it raises `DeadlinePassed`.
    """
    pause, limit = _seconds("every", every), _seconds("deadline", deadline)
    if not isinstance(args, Mapping | None) or not (until is None or callable(until)):
        raise ConfigError("axon.wait takes a mapping of arguments, and a function as `until`.")
    target, proposed = (check.get("tool"), check.get("args")) if isinstance(check, Mapping) else (check, None)
    tool, given = _tool(target), {**(proposed or {}), **(args or {})}
    function = ToolProxy(tool.id, lambda _: tool) if tool else target
    if not callable(function):
        getattr(check, "close", lambda: None)()
        raise ConfigError("axon.wait takes a tool, not its result: axon.wait(passed, {'sha': sha}).")
    name = tool.id if tool else getattr(function, "__name__", "a check")

    async def poll(began: float) -> Any:
        last = "Its last call had not ended."
        with suppress(_Late):
            while True:
                async with _read_only(max(began + limit - time.time(), LAST_CALL_SECONDS)):
                    value = function(**given)
                    value = await value if inspect.isawaitable(value) else value
                    if await _satisfies(name, value, until):
                        return value
                last = f"Its last result: {clip(as_text(to_jsonable(value)))}"
                if (left := began + limit - time.time()) <= 0:
                    break
                await asyncio.sleep(min(pause, left))
        raise DeadlinePassed(f"{name} was not satisfied within {limit:g} s. {last}")

    async def in_run(_: object = None) -> Any:
        scope = current_scope.get()
        # A resume does not start the clock again.
        began = await record_step("axon.wait began", None, _now, float) if scope and scope.replay else time.time()
        return await record_step(
            f"axon.wait {name}", given, partial(poll, began), tool.returns.decode if tool else to_jsonable
        )

    if current_scope.get():
        return await in_run()
    return (
        await drain(current_project().start(RunSpec(kind="script", name="axon.wait", body=in_run, resumable=False)))
    ).output


async def _now() -> float:
    return time.time()


async def _satisfies(name: str, value: object, until: Callable[[Any], object] | None) -> bool:
    if until:
        answer = until(value)
        return bool(await answer if inspect.isawaitable(answer) else answer)
    if not isinstance(value, bool | None):  # "pending" is as true to Python as "done" is.
        raise ConfigError(
            f"{name} returned {clip(repr(value), 80)}, which is neither True nor False. "
            "Tell axon.wait what to wait for, as in until=lambda result: ..."
        )
    return bool(value)


@asynccontextmanager
async def _read_only(seconds: float) -> AsyncIterator[None]:
    scope = current_scope.get()
    assert scope
    await scope.checkpoint()
    inner = Scope(scope.run, scope, (*scope.requires, _READ_ONLY), scope.call_id, scope.step_id, tasks=scope.tasks)
    token = current_scope.set(inner)
    try:
        async with asyncio.timeout(seconds) as deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise _Late from None
        raise
    finally:
        current_scope.reset(token)


def _tool(target: object) -> Tool | None:
    if isinstance(target, str):
        return current_project().tools.find(target)
    if isinstance(target, ToolProxy):
        return target.__axon_tool__()
    loaded = (tools for tools in current_project().tools.loaded.values() if isinstance(tools, list))
    return next((tool for tools in loaded for tool in tools if tool.function == target), None)


def _seconds(name: str, value: object) -> float:
    try:
        seconds = read_duration(Validator(Duration).convert(value)) if isinstance(value, str) else value
    except ValidationError:
        seconds = None
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ConfigError(f'axon.wait: {name} cannot be {clip(repr(value), 80)}. Give seconds above 0, or "10m".')
    return seconds
