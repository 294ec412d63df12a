"""A script's arguments, found by evaluating only the imports and definitions that their types name."""

import __future__

import ast
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from copy import copy
from typing import Any, NamedTuple, TypeVar

from axon.catalog.imports import Globals, compile_async, load_failure, module_for
from axon.catalog.script_source import Function, Script
from axon.contracts.parameters import Parameters
from axon.contracts.returns import Returns

T = TypeVar("T")
_TARGET = "__arguments__"  # The name that is given to the class or function whose signature is read.
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


class Computed(str):
    """The source text of a default, standing in for the value that only a run may compute."""


class _Definition(NamedTuple):
    """A statement that may bind a name. An optional one may fail to import, as those under `try` or `if` can."""

    statement: ast.stmt
    optional: bool = False


def read_parameters(script: Script, injected: Globals) -> Parameters:
    """The arguments that a script declares, with `define_args` or as the parameters of `main`."""
    if script.define_args and script.define_args.args:
        assignment = ast.Assign([ast.Name(_TARGET, ast.Store())], script.define_args.args[0])
        return _evaluate(script, injected, ast.copy_location(assignment, script.define_args), Parameters)
    if script.main:
        return _evaluate(script, injected, _signature_only(script.main), Parameters)
    return Parameters()


def read_returns(script: Script, injected: Globals) -> Returns:
    """The return type of a script's `main`."""
    if not (script.main and script.main.returns):
        return Returns(None)
    stub = ast.parse(f"def {_TARGET}() -> {ast.unparse(script.main.returns)}: ...").body[0]
    return _evaluate(script, injected, ast.increment_lineno(stub, script.main.lineno - 1), Returns)


class ScriptClasses(Mapping[str, type]):
    """The classes that a script's file defines, by name. One is evaluated only when it is looked up."""

    def __init__(self, script: Script, injected: Globals) -> None:
        self._script = script
        self._injected = injected
        self._found: dict[str, type] = {}

    def __getitem__(self, name: str) -> type:
        tree = self._script.tree
        if name not in self._found:
            if not any(isinstance(node, ast.ClassDef) and node.name == name for node in ast.walk(tree)):
                raise KeyError(name)
            target = ast.increment_lineno(ast.parse(f"{_TARGET} = {name}").body[0], tree.body[-1].end_lineno or 0)
            self._found[name] = _evaluate(self._script, self._injected, target, lambda kind: kind)
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __bool__(self) -> bool:
        return True


def _signature_only(main: Function) -> Function:
    """A copy of `main` with only its parameters and docstring, which runs nothing when it is defined."""
    stub = copy(main)
    stub.name = _TARGET
    stub.decorator_list = []
    stub.returns = None
    stub.body = [ast.Expr(ast.Constant(ast.get_docstring(main, clean=False)))]
    stub.args = copy(main.args)
    stub.args.defaults = [_inert(default) for default in main.args.defaults]
    stub.args.kw_defaults = [_inert(default) if default else None for default in main.args.kw_defaults]
    return stub


def _evaluate(script: Script, injected: Globals, target: ast.stmt, read: Callable[[Any], T]) -> T:
    """Runs `target` after the statements that it depends on, and gives `read` the value that it binds."""
    flags = script.code.co_flags & _LAZY_ANNOTATIONS
    with module_for(script.path, injected) as names, redirect_stdout(sys.stderr):
        names[Computed.__name__] = Computed
        try:
            for statement, optional in [*_dependencies(script.tree, target), _Definition(target)]:
                module = ast.fix_missing_locations(ast.Module([statement], []))
                try:
                    exec(compile_async(module, script.path, flags), names)
                except ImportError:
                    if not optional:
                        raise
            return read(names[_TARGET])
        except Exception as error:
            raise load_failure(script.path, error) from None


def _dependencies(tree: ast.Module, target: ast.stmt) -> list[_Definition]:
    """The definitions that `target` depends on, directly or not, in the file's order."""
    definitions = list(_definitions(tree.body, optional=False))
    statements = [definition.statement for definition in definitions]
    chosen: set[int] = set()
    seen: set[str] = set()
    pending = _names_read(target)
    while pending:
        name = pending.pop()
        seen.add(name)
        binders = [index for index, statement in enumerate(statements) if _binds(statement, name)]
        earlier = [index for index in binders if statements[index].lineno < target.lineno]
        # Only a quoted annotation can name what comes later, and then it is a class.
        classes = [index for index in binders if isinstance(statements[index], ast.ClassDef)]
        for index in earlier or classes:
            chosen.add(index)
            pending |= _names_read(statements[index]) - seen
    return [definitions[index] for index in sorted(chosen)]


def _definitions(body: list[Any], optional: bool) -> Iterator[_Definition]:
    """The statements of a block, with those under its `try`, `if` and `main`."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield _Definition(_without_defaults(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield _Definition(node, optional)
        elif isinstance(node, ast.Try | ast.If | ast.ExceptHandler):
            yield from _nested_definitions([*node.body, *getattr(node, "handlers", ()), *getattr(node, "orelse", ())])
        else:
            yield _Definition(node)
            if isinstance(node, Function) and node.name == "main":
                yield from _nested_definitions(node.body)


def _nested_definitions(body: list[Any]) -> Iterator[_Definition]:
    """The definitions of an inner block. Its assignments are the script's own work, so they are left out."""
    for definition in _definitions(body, optional=True):
        if not isinstance(definition.statement, ast.Assign):
            yield definition


def _binds(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return any((alias.asname or alias.name.partition(".")[0]) in (name, "*") for alias in node.names)
    if isinstance(node, Function | ast.ClassDef):
        return node.name == name
    parts = (part for target in _assignment_targets(node) for part in ast.walk(target))
    return any(isinstance(part, ast.Name) and part.id == name for part in parts)


def _assignment_targets(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    if isinstance(node, ast.AnnAssign):
        return [node.target]
    if sys.version_info >= (3, 12) and isinstance(node, ast.TypeAlias):
        return [node.name]
    return []


def _names_read(node: ast.AST) -> set[str]:
    """The names that defining it reads, quoted annotations included. A function's body runs only later."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, Function):
        children = [*node.decorator_list, node.args]
        if node.returns:
            children.append(node.returns)
    names = {name for child in children for name in _names_read(child)}
    if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation:
        text = ast.unparse(node.annotation)
        if "Literal" not in text and "Annotated" not in text:  # The strings in those are values, not names.
            names.update(re.findall(r"\w+", text))
    return names


def _without_defaults(node: ast.ClassDef) -> ast.ClassDef:
    """A copy of a class in which the defaults of the fields run nothing."""
    node = copy(node)
    node.body = list(map(copy, node.body))
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and field.value:
            field.value = _inert(field.value)
    return node


def _inert(default: ast.expr) -> ast.expr:
    """A default that runs nothing: a literal as it is, and any other expression as `Computed` text."""
    with suppress(ValueError, TypeError):
        ast.literal_eval(default)
        return default
    if isinstance(default, ast.Call) and ast.unparse(default.func).rpartition(".")[2] in ("field", "Field"):
        return _inert_field(default)
    return ast.Call(ast.Name(Computed.__name__, ast.Load()), [ast.Constant(ast.unparse(default))], [])


def _inert_field(call: ast.Call) -> ast.Call:
    """A copy of a `field(...)` or `Field(...)` that keeps its limits, but computes no default."""
    call = copy(call)
    call.args = [_inert(argument) for argument in call.args]
    call.keywords = list(map(copy, call.keywords))
    for keyword in call.keywords:
        if keyword.arg == "default":
            keyword.value = _inert(keyword.value)
        elif keyword.arg == "default_factory":
            keyword.value = ast.Name("list", ast.Load())
    return call
