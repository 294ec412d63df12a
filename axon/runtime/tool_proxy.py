"""Tools as scripts see them: callables that go through the gate."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from functools import cache, partial
from typing import Any

from axon.catalog.tools import BUILT_IN, Tools
from axon.contracts.intercept import Route
from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core.entries import Caller
from axon.core.errors import ConfigError, ToolError
from axon.runs.run import Run
from axon.runs.scope import current_scope, in_user_code
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.caller import with_caller
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.start_context import UNNAMED, current_identity


class ToolProxy:
    """A tool's dotted name, as a callable.

    The name is looked up when it is called, so that no tool file loads before it is needed. The class has no public
    attribute, since any attribute may be the next part of a name.
    """

    def __init__(self, path: str, find: Callable[[str], Tool], caller: Caller = "script") -> None:
        self._path = path
        self._find = find
        self._caller: Caller = caller

    def __getattr__(self, name: str) -> "ToolProxy":
        # Libraries probe for these. A real tool of such a name is still reachable by subscript.
        if name.startswith("_") or name == "jinja_pass_arg":
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> "ToolProxy":
        if not isinstance(name, str):
            raise self._not_a_value()
        path = f"{self._path}.{name}" if self._path else name
        return ToolProxy(path, self._find, self._caller)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        tool = resolve(self)
        try:
            given = tool.parameters.name(args, kwargs)
        except ValidationError as error:
            raise ToolError(f"Bad call to {tool.name}: {error}") from None
        return with_caller(partial(_call, tool, given, self._caller), tool.name)

    def __repr__(self) -> str:
        return f"<tool {self._path}>"

    def __str__(self) -> str:
        raise self._not_a_value()  # A missing variable may share its name with a tool, and must not pass for it.

    def __bool__(self) -> bool:
        if self._caller == "prompt":
            raise self._not_a_value()
        return True

    def _not_a_value(self) -> ConfigError:
        name = self._path
        return ConfigError(f"{name!r} has no value here. Set that variable or, if you mean the tool, call {name}(...).")


def resolve(proxy: ToolProxy) -> Tool:
    """The tool that a proxy names."""
    return proxy._find(proxy._path)


def path_of(proxy: ToolProxy) -> str:
    """The dotted name that a proxy stands for, which may be that of a group of tools."""
    return proxy._path


def proxy_of(tool: Tool) -> ToolProxy:
    return ToolProxy(tool.id, lambda _: tool)


def route_to_gate(tool: Tool) -> Route:
    """The route for direct calls of a tool's function."""
    return Route(awaited=proxy_of(tool), other=partial(_call_directly, tool))


def _call_directly(tool: Tool, /, *args: Any, **kwargs: Any) -> Any:
    """Passes the gate in a run. Outside any run, as in a unit test, it is an ordinary call."""
    scope = current_scope.get()
    if scope is None:
        _check_no_run_was_lost(tool)
        return tool.body(*args, **kwargs)
    call = proxy_of(tool)(*args, **kwargs)
    try:
        asyncio.get_running_loop()
    except RuntimeError:  # This is a sync tool's thread, which can wait for the gate.
        return asyncio.run_coroutine_threadsafe(call, scope.run.loop).result()
    return call


def _check_no_run_was_lost(tool: Tool) -> None:
    """Raises in a thread that a run may have started without its context, where a call would slip past the gate."""
    project = OpenProject.current
    if project is None or threading.current_thread() is threading.main_thread():
        return
    has_context = in_user_code.get() or current_identity.get() is not UNNAMED
    if not has_context and asyncio._get_running_loop() is not project.loop:
        raise ConfigError(
            f"{tool.name} is called in a thread that does not know its run, so no policy could be applied. "
            f"Pass the context on: pool.submit(contextvars.copy_context().run, {tool.name}, ...), or use "
            "asyncio.to_thread. Outside any run, put the call inside `with axon.acting_as_operator():`."
        )


def tool_globals(tools: Tools) -> dict[str, ToolProxy]:
    """A proxy for each name that may be a tool's, to give to scripts and tool files."""
    find = cache(tools.by_global)
    return {name: ToolProxy(name, find) for name in (*tools.candidates, *BUILT_IN)}


def proxy_for_prompt(tools: Tools, name: str) -> ToolProxy | None:
    """What a name in a prompt stands for, if it is a tool or a namespace of tools."""
    is_tool = name in tools.servers or name in tools.modules or tools.exported(name)
    return ToolProxy(name, tools.by_global, "prompt") if is_tool else None


def prepare_call(project: OpenProject, tool: Tool, given: Mapping[str, Any], thread: str | None = None) -> RunSpec:
    """The run for a call from outside any run."""

    async def body(run: Run) -> Any:
        earlier = next(iter(run.saved.records), None)
        return await project.gate.call(run.scope, tool, given, run.tree.launch.caller, earlier)

    return RunSpec(kind="tool", name=tool.id, body=body, args=dict(given), thread=thread)


async def _call(tool: Tool, given: Mapping[str, Any], caller: Caller) -> Any:
    scope = current_scope.get()
    project = current_project()
    if scope is None:
        result = await drain(project.start(prepare_call(project, tool, given)))
        return result.output
    project.check_loop()
    return await project.gate.call(scope, tool, given, "tool" if scope.call_id else caller)
