"""Which of a tool file's names are tools."""

import builtins
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

from axon.contracts import intercept
from axon.contracts.tool import DECLARED, Contract, Tool
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten


def exports(file: str, module: ModuleType, route: Callable[..., Any]) -> Iterator[Tool]:
    """`route(tool, *args, **kwargs)` is where direct calls to their functions go."""
    members, listed = vars(module), getattr(module, "__all__", None)
    if listed is None:
        listed = [
            name
            for name, value in members.items()
            if not name.startswith("_")
            and (getattr(value, "__module__", None) == module.__name__ if _is_function(value) else name == file)
        ]
    for name in listed:
        if name not in members:
            raise ConfigError(
                f"{shorten(str(module.__file__))}: __all__ lists {name!r}, which the file does not define."
            )
        value = members[name]
        if _is_function(value):
            yield _tool(f"{file}.{name}", name, module, name, (module.__name__, name), route)
            continue
        for method in _methods(value):
            id = f"{file}.{method}" if name == file else f"{file}.{name}.{method}"
            written_at = (type(value).__module__, f"{type(value).__qualname__}.{method}")
            yield _tool(id, f"{name}.{method}", value, method, written_at, route)


def _tool(id: str, name: str, owner: Any, attribute: str, written_at: tuple[str, str], route: Any) -> Tool:
    function = body = getattr(owner, attribute)
    # A decorator above @axon.tool may have hidden the contract, which must hold all the same.
    contract = getattr(function, "__axon_contract__", None) or DECLARED.get(written_at) or Contract()
    bound_to = function.__self__ if inspect.ismethod(function) else None
    door = intercept.door_of(function if bound_to is None else function.__func__)
    if door:
        body = door.function if bound_to is None else MethodType(door.function, bound_to)
    elif inspect.iscoroutinefunction(function) and hasattr(owner, "__dict__"):
        door, bound_to = intercept.door_of(fitted := intercept.fit(function)), None
        vars(owner)[attribute] = fitted
    tool = Tool(id, name, function, body, contract)
    if door:
        door.routes.setdefault(None if bound_to is None else builtins.id(bound_to), partial(route, tool))
    return tool


def _is_function(value: Any) -> bool:
    if not callable(value) or inspect.isclass(value) or hasattr(type(value), "__getattr__"):
        return False
    inner = inspect.unwrap(value)
    return inspect.isfunction(inner) or inspect.ismethod(inner) or isinstance(inner, partial)


def _methods(value: Any) -> Iterator[str]:
    """None for a module, a class or plain data that happens to have the file's name."""
    library = type(value).__module__.partition(".")[0]
    if library in sys.stdlib_module_names and not isinstance(value, SimpleNamespace):
        return
    for name in dir(value):
        member = inspect.getattr_static(value, name, None)  # Does not run a property.
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        home = getattr(function, "__module__", None) or ""
        if not name.startswith("_") and _is_function(function) and not home.startswith("pydantic"):
            yield name
