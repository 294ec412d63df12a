"""Loads `src/resources.py`, and tells its resources from its other names."""

import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from axon.catalog.imports import load_failure
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.tracebacks import shorten
from axon.runtime.open_project import OpenProject

FILE = "src/resources.py"

Opener = Callable[[], Any]  # An async generator function, which may be under `@asynccontextmanager`.


class Definitions:
    """The public functions of `src/resources.py`: the resources, and why each of the others is not one."""

    def __init__(self, functions: dict[str, Opener]) -> None:
        self.openers: dict[str, Opener] = {}
        self.mistakes: dict[str, str] = {}
        self.helpers: set[str] = set()  # Those among the mistakes that were hardly meant to be resources.
        for name, function in functions.items():
            if remedy := _remedy(function):
                self.mistakes[name] = f"{place_of(function)}: {name} is not a resource. {remedy}"
            else:
                self.openers[name] = function
            if _required_parameters(function) and not is_async_generator(function):
                self.helpers.add(name)

    def find(self, name: str) -> Opener:
        if name in self.mistakes:
            raise ConfigError(self.mistakes[name])
        if name not in self.openers:
            remedy = suggest(name, self.openers) if self.openers else f"Add it with: axon new resource {clip(name)}"
            raise NotFound(f"No resource {clip(name)!r} in {FILE}. {remedy}")
        return self.openers[name]


def load(project: OpenProject) -> Definitions:
    """Imports the file, if there is one. A tool that imports a class from it gets the same module."""
    path = project.root / FILE
    if not (project.exists and project.has_code and path.exists()):
        return Definitions({})
    package = project.globals.package_of(path.parent)
    try:
        with redirect_stdout(sys.stderr):
            module = import_module(f"{package}.{path.stem}")
    except (Exception, SystemExit) as error:
        raise load_failure(path, error) from None
    if module.__file__ != str(path):
        raise ConfigError(f"{FILE} is hidden by {shorten(str(module.__file__))}. Rename that folder.")

    functions: dict[str, Opener] = {}
    for name, value in vars(module).items():
        if name.startswith("_") or not inspect.isfunction(value):
            continue
        is_imported_resource = str(value.__module__).startswith(f"{package}.") and not _remedy(value)
        if value.__module__ == module.__name__ or is_imported_resource:
            functions[name] = value
    return Definitions(functions)


def is_async_generator(function: Any) -> bool:
    return inspect.isfunction(function) and inspect.isasyncgenfunction(inspect.unwrap(function))


def place_of(function: Opener) -> str:
    """`file:line` of a function's definition."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{shorten(code.co_filename)}:{code.co_firstlineno}" if code else FILE


def _required_parameters(function: Opener) -> list[str]:
    return [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _remedy(function: Opener) -> str | None:
    """What would make a function a resource, or None if it is one."""
    if inspect.isgeneratorfunction(inspect.unwrap(function)):
        return "Define it with `async def`."
    if not is_async_generator(function):
        return "Define it with `async def`, and have it `yield` its value in place of `return`."
    if required := _required_parameters(function):
        return f"Remove its parameters. To use another resource, write `await axon.resources.{required[0]}` in it."
    return None
