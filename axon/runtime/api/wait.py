"""`axon.wait`, which polls a read-only tool, and `axon.propose`, which describes a call without making it."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from axon.contracts.duration import parse_duration
from axon.contracts.returns import Returns
from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core.errors import ConfigError, DeadlinePassed, ToolError, clip
from axon.core.json import as_text, to_jsonable
from axon.core.settings import Policy
from axon.policy.rules import Layer
from axon.runs.scope import Scope, current_scope
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.api.step import record_step
from axon.runtime.caller import keeps_caller
from axon.runtime.open_project import current_project
from axon.runtime.tool_proxy import ToolProxy, proxy_of, resolve

LAST_CALL_SECONDS = 1  # The time allowed to a call that starts at the deadline.
_READ_ONLY = Layer("axon.wait, which polls read-only tools", Policy(only=("effect:none", "effect:read-*")))


class _TimeIsUp(Exception):
    """The deadline passed during a call."""


class Proposed(TypedDict):
    """A call as plain data: a tool's id, and its arguments."""

    tool: str
    args: dict[str, Any]


def propose(tool: str | Callable[..., Any], /, **args: Any) -> Proposed:
    """A call for a tool to suggest in its result. It is checked now, and runs only if the caller makes it."""
    found = _find_tool(tool)
    if found is None:
        raise ConfigError(f"axon.propose takes a tool or its name, and not {clip(repr(tool), 80)}.")
    try:
        found.parameters.validate(args)
    except ValidationError as error:
        raise ToolError(f"Bad call to {found.name} proposed: {error}") from None
    return {"tool": found.id, "args": to_jsonable(args)}


@keeps_caller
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
    pause = _seconds("every", every)
    limit = _seconds("deadline", deadline)
    if not isinstance(args, Mapping | None) or not (until is None or callable(until)):
        raise ConfigError("axon.wait takes a mapping of arguments, and a function as `until`.")
    target: Any = check
    given = dict(args or {})
    if isinstance(check, Mapping):
        target = check.get("tool")
        given = {**(check.get("args") or {}), **given}
    tool = _find_tool(target)
    if tool is None and not callable(target):
        if inspect.iscoroutine(check):
            check.close()  # Otherwise Python would also warn that it was never awaited.
        raise ConfigError("axon.wait takes a tool, not its result: axon.wait(passed, {'sha': sha}).")
    poller = _Poller(
        name=tool.id if tool else getattr(target, "__name__", "a check"),
        function=proxy_of(tool) if tool else target,
        args=given,
        returns=tool.returns if tool else Returns(None),
        until=until,
        pause=pause,
        limit=limit,
    )
    if current_scope.get():
        return await poller.run()
    spec = RunSpec(kind="script", name="axon.wait", body=lambda _: poller.run(), resumable=False)
    result = await drain(current_project().start(spec))
    return result.output


@dataclass
class _Poller:
    """One use of `axon.wait`. `pause` and `limit` are in seconds."""

    name: str
    function: Callable[..., Any]
    args: dict[str, Any]
    returns: Returns
    until: Callable[[Any], object] | None
    pause: float
    limit: float

    async def run(self) -> Any:
        """Polls as one step of the current run, so that a replay does not wait again."""
        scope = current_scope.get()
        if scope and scope.replay:  # A resume must not start the clock again.
            began = await record_step("axon.wait began", None, _now)
        else:
            began = time.time()
        poll = partial(self._poll, began + self.limit)
        return await record_step(f"axon.wait {self.name}", self.args, poll, self.returns)

    async def _poll(self, deadline: float) -> Any:
        last = "Its last call had not ended."
        with suppress(_TimeIsUp):
            while True:
                async with _read_only(max(deadline - time.time(), LAST_CALL_SECONDS)):
                    value = await _awaited(self.function(**self.args))
                    if await self._is_satisfied(value):
                        return value
                last = f"Its last result: {clip(as_text(to_jsonable(value)))}"
                remaining = deadline - time.time()
                if remaining <= 0:
                    break
                await asyncio.sleep(min(self.pause, remaining))
        raise DeadlinePassed(f"{self.name} was not satisfied within {self.limit:g} s. {last}")

    async def _is_satisfied(self, value: object) -> bool:
        if self.until:
            return bool(await _awaited(self.until(value)))
        if not isinstance(value, bool | None):  # "pending" is as true to Python as "done" is.
            raise ConfigError(
                f"{self.name} returned {clip(repr(value), 80)}, which is neither True nor False. "
                "Tell axon.wait what to wait for, as in until=lambda result: ..."
            )
        return bool(value)


async def _now() -> float:
    return time.time()


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


@asynccontextmanager
async def _read_only(seconds: float) -> AsyncIterator[None]:
    """A scope in which the gate refuses any tool that writes. It raises `_TimeIsUp` after `seconds`."""
    scope = current_scope.get()
    assert scope
    await scope.checkpoint()
    inner = Scope(
        run=scope.run,
        parent=scope,
        requires=(*scope.requires, _READ_ONLY),
        call_id=scope.call_id,
        step_id=scope.step_id,
        tasks=scope.tasks,
    )
    try:
        with inner.entered():
            async with asyncio.timeout(seconds) as timeout:
                yield
    except TimeoutError:
        if timeout.expired():
            raise _TimeIsUp from None
        raise


def _find_tool(target: object) -> Tool | None:
    """The tool that a name, a proxy or a function of a tool file stands for."""
    if isinstance(target, str):
        return current_project().tools.find(target)
    if isinstance(target, ToolProxy):
        return resolve(target)
    return current_project().tools.by_function(target)


def _seconds(name: str, value: object) -> float:
    seconds = parse_duration(value) if isinstance(value, str) else value
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ConfigError(f'axon.wait: {name} cannot be {clip(repr(value), 80)}. Give seconds above 0, or "10m".')
    return seconds
