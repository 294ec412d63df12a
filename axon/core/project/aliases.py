"""Lets a project and the program that embeds it each have a package named `src`, `server` or `modules`.

The program keeps the name. The project's package is loaded under an alias, such as `src._axon_project`, and the
`import` statements of the project's files are led there.
"""

import builtins
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_SUFFIX = "._axon_project"


def alias_of(package: str) -> str:
    return package + _SUFFIX


def without_alias(module: str) -> str:
    """A module's name as the project's files write it, which is the same in every process."""
    return module.replace(_SUFFIX, "", 1)


def with_alias(module: str) -> str:
    """The name under which a module is loaded, given the name that the project's files write."""
    top, _, rest = module.partition(".")
    package = sys.modules.get(alias_of(top))
    if package is None:
        return module
    if not rest:
        return package.__name__
    child = f"{package.__name__}.{rest.partition('.')[0]}"
    is_projects = child in sys.modules or PathFinder.find_spec(child, package.__path__)
    return f"{package.__name__}.{rest}" if is_projects else module


def _import_for_project(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """The `__import__` of the project's files."""
    package = sys.modules.get(alias_of(name.partition(".")[0]))
    if level or package is None:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(with_alias(name), globals, locals, fromlist or ("__name__",))
    return module if fromlist else package  # `import src.db` binds the name `src`.


def _attribute_of_host(top: str, name: str) -> Any:
    """What the program's package has under a name that the project's does not use."""
    module = f"{top}.{name}"
    if name.startswith("__") or with_alias(module) != module:
        raise AttributeError(f"module {top!r} has no attribute {name!r}", name=name)
    return getattr(builtins.__import__(top, fromlist=[name]), name)


def fall_back_to_host(package: ModuleType) -> None:
    """Has an aliased package offer the program's modules beside its own, as in `from src import db`."""
    vars(package)["__getattr__"] = lambda name: _attribute_of_host(without_alias(package.__name__), name)


class AliasLoader(SourceFileLoader):
    """Imports one of the project's files. Under an alias, it gives the file the project's `__import__`."""

    def exec_module(self, module: ModuleType) -> None:
        if _SUFFIX in self.name:
            vars(module).setdefault("__builtins__", vars(builtins) | {"__import__": _import_for_project})
        super().exec_module(module)


class _AliasFinder:
    """Finds the modules below an alias, and no others."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _SUFFIX in name else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = AliasLoader(name, spec.loader.path)
        return spec


@contextmanager
def leading_imports(injected: dict[str, Any]) -> Iterator[None]:
    """Leads the project's imports to the aliases. `injected` is the built-ins of its scripts, tools and routes."""
    finder = _AliasFinder()
    injected["__import__"] = _import_for_project
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
