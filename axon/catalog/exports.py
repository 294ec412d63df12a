"""Makes tools of what a Python tool file exports, and routes direct calls of their functions to the gate."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from axon.catalog.files import read_text
from axon.contracts import intercept
from axon.contracts.tool import Contract, Tool, contract_declared_at, declared_contract, gates_every_call
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten

RouteFactory = Callable[[Tool], intercept.Route]


class _Export(NamedTuple):
    """An exported function or method: the `attribute` of `owner`, which is the module or one of its objects."""

    id: str
    name: str
    owner: Any
    attribute: str


def exported_tools(file: str, module: ModuleType, make_route: RouteFactory) -> list[Tool]:
    """The tools of a module that was imported from the tool file named `file`."""
    awaited = _awaited_names(read_text(Path(str(module.__file__))))
    tools = []
    for export in _exports(file, module):
        function = getattr(export.owner, export.attribute)
        contract = _contract_of(export, function)
        tool = Tool(export.id, export.name, function=function, body=intercept.unwrap(function), contract=contract)
        if gates_every_call(function, contract):
            _intercept(module, export, make_route(tool))
        elif export.attribute in awaited:  # Any other sync function is left just as its author wrote it.
            _intercept(module, export, make_route(tool)._replace(other=None))
        tools.append(tool)
    return tools


def _exports(file: str, module: ModuleType) -> Iterator[_Export]:
    members = vars(module)
    for name in _exported_names(file, module):
        if name not in members:
            path = shorten(str(module.__file__))
            raise ConfigError(f"{path}: __all__ lists {name!r}, which the file does not define.")
        value = members[name]
        if _is_function(value):
            yield _Export(id=f"{file}.{name}", name=name, owner=module, attribute=name)
            continue
        namespace = file if name == file else f"{file}.{name}"
        for method in _methods(value):
            yield _Export(id=f"{namespace}.{method}", name=f"{name}.{method}", owner=value, attribute=method)


def _exported_names(file: str, module: ModuleType) -> list[str]:
    """Its `__all__`, or else the public functions that it defines and an object that is named like the file."""
    listed = getattr(module, "__all__", None)
    if listed is not None:
        return list(listed)

    def is_exported(name: str, value: object) -> bool:
        if _is_function(value):
            return getattr(value, "__module__", None) == module.__name__
        return name == file

    return [name for name, value in vars(module).items() if not name.startswith("_") and is_exported(name, value)]


def _contract_of(export: _Export, function: Callable[..., Any]) -> Contract:
    # A decorator above @axon.tool may have hidden the function, whose contract must hold all the same.
    if isinstance(export.owner, ModuleType):
        hidden = contract_declared_at(export.owner.__name__, export.attribute)
    else:
        kind = type(export.owner)
        hidden = contract_declared_at(kind.__module__, f"{kind.__qualname__}.{export.attribute}")
    return declared_contract(function) or hidden or Contract()


def _awaited_names(source: str) -> set[str]:
    """Each `f` of an `await f(...)` or an `await x.f(...)`."""
    if "await" not in source:
        return set()
    awaited = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Await))
    callees = [node.func for node in awaited if isinstance(node, ast.Call)]
    functions = {callee.id for callee in callees if isinstance(callee, ast.Name)}
    methods = {callee.attr for callee in callees if isinstance(callee, ast.Attribute)}
    return functions | methods


def _intercept(module: ModuleType, export: _Export, route: intercept.Route) -> None:
    """Sends an export's direct calls along a route. `@axon.tool` may have given it an interceptor already."""
    if not intercept.interceptor_of(getattr(export.owner, export.attribute)):
        _install_wrapper(module, export.owner, export.attribute)
    function = getattr(export.owner, export.attribute)
    if interceptor := intercept.interceptor_of(function):
        interceptor.add_route(function, route)


def _install_wrapper(module: ModuleType, owner: Any, attribute: str) -> None:
    """Puts a function behind an interceptor: on its class if the tool file defines that, or else on its owner."""
    function = getattr(owner, attribute)
    kind = type(owner)
    own_attributes = getattr(owner, "__dict__", {})
    if kind.__module__ != module.__name__ or attribute in own_attributes:
        own_attributes[attribute] = intercept.wrap(function)
    elif inspect.ismethod(function) and function.__self__ is owner:
        setattr(kind, attribute, intercept.wrap(function.__func__))
    elif inspect.ismethod(function) and function.__self__ is kind:
        setattr(kind, attribute, classmethod(intercept.wrap(function.__func__)))
    else:
        setattr(kind, attribute, staticmethod(intercept.wrap(function)))


def _is_function(value: Any) -> bool:
    """Whether it is a function, a method or a partial, under any decorators. A proxy of something is not."""
    if not callable(value) or inspect.isclass(value) or hasattr(type(value), "__getattr__"):
        return False
    inner = inspect.unwrap(value)
    return inspect.isfunction(inner) or inspect.ismethod(inner) or isinstance(inner, partial)


def _methods(value: Any) -> Iterator[str]:
    """An object's public methods. A module, a class or plain data that happens to have the file's name has none."""
    library = type(value).__module__.partition(".")[0]
    if library in sys.stdlib_module_names and not isinstance(value, SimpleNamespace):
        return
    for name in dir(value):
        member = inspect.getattr_static(value, name, None)  # This does not run a property.
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        defined_in = getattr(function, "__module__", None) or ""
        if not name.startswith("_") and _is_function(function) and not defined_in.startswith("pydantic"):
            yield name
