"""Writes `__builtins__.pyi`, which gives editors and Pyright the types of the injected globals."""

import ast
import builtins
import inspect
import sys
from collections.abc import Iterator
from keyword import iskeyword
from pathlib import Path
from textwrap import indent
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from axon.catalog.tools import BUILT_IN
from axon.contracts.tool import Tool
from axon.core.errors import ConfigError
from axon.core.project.aliases import without_alias
from axon.core.tracebacks import shorten
from axon.devtools import ruff_settings
from axon.devtools.editing import read_if_present, rewrite
from axon.runtime.open_project import OpenProject
from axon.runtime.resources.registry import registry_of

FILE = "__builtins__.pyi"
_MARKER = "# Written by `axon prepare`"
_HEADER = f"""\
{_MARKER}, for editors and type checkers. Run it again when the tools or resources change.
# ruff: noqa
# fmt: off
import axon as axon
from axon import define_event_handler as define_event_handler
from axon import read_body as read_body
from axon import send_chat as send_chat
from axon import send_stream as send_stream
from axon.runtime.request_options import ToolGroup as _ToolGroup
from axon.runtime.start_script import define_args as define_args
"""
_VALUE_OF = """\
_T = _typing.TypeVar("_T")
def _value_of(
    opener: _typing.Callable[[], _typing.AsyncIterable[_T] | _contextlib.AbstractAsyncContextManager[_T]],
) -> _typing.Awaitable[_T]: ..."""
_INDENT = "    "

Namespace = dict[str, "Tool | Namespace"]  # Tools by the parts of their dotted names.


def prepare(project: OpenProject) -> list[str]:
    """Writes the stub and tells ruff of its names. Returns the names of the files that changed."""
    path = project.root / FILE
    text = _StubWriter(project).render()
    earlier = read_if_present(path)
    if earlier and not earlier.startswith(_MARKER):
        raise ConfigError(f"{shorten(path)} is not Axon's, and would be replaced. Move it away.")
    written = [FILE] if rewrite(path, text) else []
    return written + ruff_settings.declare_globals(project.root, _public_names(text), _public_names(earlier))


def is_stale(project: OpenProject) -> bool:
    text = read_if_present(project.root / FILE)
    return text.startswith(_MARKER) and text != _StubWriter(project).render()


def _public_names(stub: str) -> list[str]:
    try:
        statements = ast.parse(stub).body
    except SyntaxError:
        return []
    names = []
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names += [alias.asname for alias in node.names if alias.asname]
        elif isinstance(node, ast.AsyncFunctionDef | ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            names.append(node.target.id)
    return [name for name in names if not name.startswith("_")]


class _Verbatim(str):
    """Source text that `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


class _StubWriter:
    """Renders the stub for a project's tools and resources, and collects the imports that their types need."""

    def __init__(self, project: OpenProject) -> None:
        self._tools = project.tools
        self._resources = registry_of(project)
        self._imports: set[str] = set()
        self._member_names: set[str] = set()  # Inside a class, a member such as `list` hides that built-in.

    def render(self) -> str:
        """A name that a script cannot use bare is left out. One whose file does not load is there, with no type."""
        reserved = {*vars(builtins), *_public_names(_HEADER)}
        namespace: Namespace = {}
        untyped = set(self._tools.servers) - reserved
        for name in sorted({*self._tools.candidates, *BUILT_IN} - reserved):
            try:
                exported = self._tools.exported(name)
            except ConfigError:
                untyped.add(name)
                continue
            files = {tool.id.partition(".")[0] for tool in exported}
            if len(files) == 1:  # A name that two files export is ambiguous.
                for tool in exported:
                    self._insert(namespace, tool)

        declarations = list(self._declare_members(namespace))
        declarations += [self._declare_untyped(name) for name in sorted(untyped) if _is_identifier(name)]
        declarations += self._declare_resources()
        imports = "".join(f"import {module} as {_alias(module)}\n" for module in sorted(self._imports))
        return f"{_HEADER}{imports}\n" + "\n\n".join(declarations) + "\n"

    def _declare_resources(self) -> Iterator[str]:
        """Declares `_Resources`, which the package gives as the type of `axon.resources`.

        The type checker reads each value's type from the generator itself, so that needs no annotation.
        """
        try:
            names = list(self._resources.definitions.openers)
        except ConfigError:
            names = []
        if not names:  # There is nothing to tell a right name by.
            yield f"_Resources = {self._annotation(Any)}"
            return
        self._imports |= {"contextlib", "typing"}
        yield _VALUE_OF
        members = "\n".join(f"{name} = _value_of({self._qualify('src.resources', name)})" for name in names)
        yield f"class _Resources:\n{indent(members, _INDENT)}"

    def _insert(self, namespace: Namespace, tool: Tool) -> None:
        *parents, last = tool.name.split(".")
        if parents:
            self._member_names.update([*parents[1:], last])
        branch: Any = namespace
        for parent in parents:
            branch = branch.setdefault(parent, {})
        if isinstance(branch, dict):
            branch[last] = tool

    def _declare_members(self, namespace: Namespace, *, in_class: bool = False) -> Iterator[str]:
        for name, member in namespace.items():
            if not _is_identifier(name):
                continue
            if isinstance(member, dict):
                body = "\n".join(self._declare_members(member, in_class=True)) or "..."
                yield f"class _Tools_{name}(_ToolGroup):\n{indent(body, _INDENT)}\n{name}: _Tools_{name}"
                continue
            try:
                yield self._declare_function(name, member, in_class=in_class)
            except ConfigError:
                yield self._declare_untyped(name)

    def _declare_untyped(self, name: str) -> str:
        return f"{name}: {self._annotation(Any)}"

    def _declare_function(self, name: str, tool: Tool, *, in_class: bool) -> str:
        description = tool.parameters.docs[0].replace("\\", "\\\\").replace('"', '\\"')
        head = f"async def {name}{self._signature(tool)}:"
        if in_class:
            head = f"@staticmethod\n{head}"
        if not description:
            return f"{head} ..."
        return f"{head}\n" + indent(f'"""{description}"""', _INDENT)

    def _signature(self, tool: Tool) -> inspect.Signature:
        written = inspect.signature(tool.function).parameters.values()
        parameters = [self._parameter(tool, parameter) for parameter in written]
        try:
            return inspect.Signature(parameters, return_annotation=_Verbatim(self._annotation(tool.returns.kind)))
        except ValueError:  # pydantic's Field lets a required argument follow an optional one.
            raise ConfigError("Python cannot spell this signature.") from None

    def _parameter(self, tool: Tool, parameter: inspect.Parameter) -> inspect.Parameter:
        declared = tool.parameters.named.get(parameter.name)
        kind = declared.shape.kind if declared else Any
        default: object = parameter.empty
        if parameter.kind is parameter.VAR_POSITIONAL:
            kind = get_args(kind)[0]
        elif declared and not declared.required:
            default = _Verbatim("...")
        return parameter.replace(annotation=_Verbatim(self._annotation(kind, is_argument=True)), default=default)

    def _annotation(self, kind: Any, *, is_argument: bool = False) -> str:
        """Returns a type as source text. For an argument, a string is accepted wherever a path is."""
        origin = get_origin(kind)
        args = get_args(kind)
        if kind is ...:
            return "..."
        if kind in (None, NoneType):
            return "None"
        if origin is Annotated:
            return self._annotation(args[0], is_argument=is_argument)
        if origin in (Union, UnionType):
            return " | ".join(self._annotation(member, is_argument=is_argument) for member in args)
        if origin is Literal and all(type(value) in (str, int, bool, NoneType) for value in args):
            return f"{self._qualify('typing', 'Literal')}[{', '.join(map(repr, args))}]"
        if kind is Path and is_argument:
            return f"{self._qualify('pathlib', 'Path')} | {self._annotation(str)}"
        if kind is Path:
            return self._qualify("pathlib", "Path")
        return self._class_annotation(origin or kind, args, is_argument=is_argument)

    def _class_annotation(self, cls: Any, args: tuple[Any, ...], *, is_argument: bool) -> str:
        if is_argument and cls is list and args == (Path,):
            # A list is invariant, so `list[Path | str]` would refuse a `list[str]`.
            return f"{self._qualify('typing', 'Sequence')}[{self._annotation(Path, is_argument=True)}]"
        if not isinstance(cls, type) or not self._can_import(cls.__module__, cls.__qualname__):
            return self._qualify("typing", "Any")
        name = self._qualify(without_alias(cls.__module__), cls.__qualname__)
        if not args or any(isinstance(arg, list) for arg in args):  # A list holds the parameters of a Callable.
            return name
        return f"{name}[{', '.join(self._annotation(arg) for arg in args)}]"

    def _can_import(self, module: str, name: str) -> bool:
        """Whether a type checker can find a class. Of Axon's modules, it finds only those in the project's folder."""
        parts = module.split(".")
        if parts[0] == "modules" and getattr(self._tools.modules.get(parts[1]), "origin", None) != "project":
            return False
        is_spellable = all(map(_is_identifier, [*parts, *name.split(".")]))
        return is_spellable and hasattr(sys.modules.get(module), name.partition(".")[0])

    def _qualify(self, module: str, name: str) -> str:
        """Returns how the stub refers to a module's name, and notes the import."""
        if module == "builtins" and name not in self._member_names:
            return name
        self._imports.add(module)
        return f"{_alias(module)}.{name}"


def _alias(module: str) -> str:
    """Returns a private name for a module, so that importing it does not declare a global."""
    return f"_{module.replace('.', '_')}"


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name)
