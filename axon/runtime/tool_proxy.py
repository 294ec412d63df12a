"""Tools as scripts see them: callables that go through the gate."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import cache
from typing import Any, cast

from axon.catalog.tools import BUILT_IN, Tools
from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core.entries import Caller
from axon.core.errors import ConfigError, ToolError
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.open_project import OpenProject, current_project


class ToolProxy:
    """A dotted name that is looked up when it is called, so that no tool file loads before it is needed."""

    def __init__(self, path: str, find: Callable[[str], Tool], caller: Caller = "script") -> None:
        self.__path, self.__find, self.__caller = path, find, caller

    def __getattr__(self, name: str) -> "ToolProxy":
        # Libraries probe for these. A real tool of such a name is still reachable by subscript.
        if name.startswith("_") or name == "jinja_pass_arg":
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> "ToolProxy":
        if not isinstance(name, str):
            raise self.__not_a_value()
        return ToolProxy(f"{self.__path}.{name}" if self.__path else name, self.__find, self.__caller)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        tool = self.__axon_tool__()
        try:
            given = tool.parameters.name(args, kwargs)
        except ValidationError as error:
            raise ToolError(f"Bad call to {tool.name}: {error}") from None
        call: Any = _call(tool, given, self.__caller)
        call.__qualname__ = tool.name  # For Python's warning about a call that is never awaited.
        return cast(Coroutine[Any, Any, Any], call)

    def __axon_tool__(self) -> Tool:
        return self.__find(self.__path)

    def __repr__(self) -> str:
        return f"<tool {self.__path}>"

    def __str__(self) -> str:
        raise self.__not_a_value()  # A missing variable may share its name with a tool, and must not pass for it.

    def __bool__(self) -> bool:
        return self.__caller != "prompt" or bool(str(self))

    def __not_a_value(self) -> ConfigError:
        name = self.__path
        return ConfigError(f"{name!r} has no value here. Set that variable or, if you mean the tool, call {name}(...).")


def gated(tools: Tools, function: Any) -> Any:
    """A function of a tool file as its siblings await it: through the gate, if it is a tool."""
    file = getattr(function, "__module__", "").removeprefix("src.tools.").removeprefix("modules.").partition(".")[0]
    for tool in tools.load(file) if file in tools.loaded else ():
        if tool.function == function:
            return ToolProxy(tool.id, tools.by_id)
    return function


def route(tool: Tool, /, *args: Any, **kwargs: Any) -> Any:
    """A direct call to a tool's function. Outside any run, as in a unit test, it is only that."""
    scope = current_scope.get()
    if scope is None:
        return tool.body(*args, **kwargs)
    call = ToolProxy(tool.id, lambda _: tool)(*args, **kwargs)
    try:
        asyncio.get_running_loop()
    except RuntimeError:  # A sync tool's thread, which can wait for the gate.
        return asyncio.run_coroutine_threadsafe(call, scope.run.loop).result()
    return call


def tool_globals(tools: Tools) -> dict[str, ToolProxy]:
    find = cache(tools.by_global)
    return {name: ToolProxy(name, find) for name in (*tools.candidates, *BUILT_IN)}


def for_prompt(tools: Tools, name: str) -> ToolProxy | None:
    is_tool = name in tools.servers or name in tools.modules or tools.exported(name)
    return ToolProxy(name, tools.by_global, "prompt") if is_tool else None


def prepare_call(project: OpenProject, tool: Tool, given: Mapping[str, Any], thread: str | None = None) -> RunSpec:
    """A call from outside any run is a run of its own."""

    async def body(run: Run) -> Any:
        earlier = next(iter(run.saved.records), None)
        return await project.gate.call(run.scope, tool, given, run.tree.launch.caller, earlier)

    return RunSpec(kind="tool", name=tool.id, body=body, args=dict(given), thread=thread)


async def _call(tool: Tool, given: Mapping[str, Any], caller: Caller) -> Any:
    scope = current_scope.get()
    project = current_project()
    if scope is None:
        return (await drain(project.start(prepare_call(project, tool, given)))).output
    project.check_loop()
    return await project.gate.call(scope, tool, given, "tool" if scope.call_id else caller)
