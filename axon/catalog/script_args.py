"""A script's arguments, found by evaluating only the imports and definitions that their types name."""

import __future__

import ast
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from copy import copy
from typing import Any, TypeVar

from axon.catalog.imports import Globals, compile_async, load_failure, module_for
from axon.catalog.script_source import Function, Script
from axon.contracts.parameters import Parameters
from axon.contracts.returns import Returns

T = TypeVar("T")
_OWNER = "__arguments__"
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


class Computed(str):
    """The source text of a default, standing in for the value that only a run may compute."""


def declared(script: Script, injected: Globals) -> Parameters:
    wanted: ast.stmt
    if script.define_args and script.define_args.args:
        target = ast.Name(_OWNER, ast.Store())
        wanted = ast.copy_location(ast.Assign([target], script.define_args.args[0]), script.define_args)
    elif script.main:
        wanted = copy(script.main)
        wanted.args = copy(wanted.args)
        wanted.name, wanted.decorator_list, wanted.returns = _OWNER, [], None
        wanted.body = [ast.Expr(ast.Constant(ast.get_docstring(script.main, clean=False)))]
        wanted.args.defaults = [_inert(default) for default in wanted.args.defaults]
        wanted.args.kw_defaults = [default and _inert(default) for default in wanted.args.kw_defaults]
    else:
        return Parameters()
    return _evaluated(script, injected, wanted, Parameters)


def returned(script: Script, injected: Globals) -> Returns:
    """The return type of its `main`."""
    if not (script.main and script.main.returns):
        return Returns(None)
    wanted = ast.parse(f"def {_OWNER}() -> {ast.unparse(script.main.returns)}: ...").body[0]
    return _evaluated(script, injected, ast.increment_lineno(wanted, script.main.lineno - 1), Returns)


def _evaluated(script: Script, injected: Globals, wanted: ast.stmt, read: Callable[[Any], T]) -> T:
    with module_for(script.path, injected) as names, redirect_stdout(sys.stderr):
        names[Computed.__name__] = Computed
        try:
            for statement, optional in [*_needed(script.tree, wanted), (wanted, False)]:
                module = ast.fix_missing_locations(ast.Module([statement], []))
                with suppress(*([ImportError] if optional else [])):
                    exec(compile_async(module, script.path, script.code.co_flags & _LAZY_ANNOTATIONS), names)
            return read(names[_OWNER])
        except Exception as error:
            raise load_failure(script.path, error) from None


def _needed(tree: ast.Module, wanted: ast.stmt) -> list[tuple[ast.stmt, bool]]:
    """The statements that `wanted` depends on, in order, each with whether it may fail to import."""
    definitions = list(_definitions(tree.body, optional=False))
    chosen: set[int] = set()
    names, seen = _reads(wanted), set[str]()
    while names:
        seen.add(name := names.pop())
        binders = [number for number, (statement, _) in enumerate(definitions) if _binds(statement, name)]
        earlier = [number for number in binders if definitions[number][0].lineno < wanted.lineno]
        # Only a quoted annotation can name what comes later, and then it is a class.
        for number in earlier or [number for number in binders if isinstance(definitions[number][0], ast.ClassDef)]:
            chosen.add(number)
            names |= _reads(definitions[number][0]) - seen
    return [definitions[number] for number in sorted(chosen)]


def _definitions(body: list[Any], optional: bool) -> Iterator[tuple[ast.stmt, bool]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield _without_defaults(node), False
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield node, optional
        elif isinstance(node, ast.Try | ast.If | ast.ExceptHandler):
            inner = [*node.body, *getattr(node, "handlers", ()), *getattr(node, "orelse", ())]
            yield from (item for item in _definitions(inner, True) if not isinstance(item[0], ast.Assign))
        else:
            yield node, False
            if isinstance(node, Function) and node.name == "main":
                yield from (item for item in _definitions(node.body, True) if not isinstance(item[0], ast.Assign))


def _binds(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return any((alias.asname or alias.name.partition(".")[0]) in (name, "*") for alias in node.names)
    if isinstance(node, Function | ast.ClassDef):
        return node.name == name
    if type(node).__name__ not in ("Assign", "AnnAssign", "TypeAlias"):
        return False
    targets = getattr(node, "targets", None) or [getattr(node, "target", None) or getattr(node, "name", node)]
    return any(isinstance(part, ast.Name) and part.id == name for target in targets for part in ast.walk(target))


def _reads(node: ast.AST) -> set[str]:
    """The names that defining it reads, quoted annotations included. A function's body runs only later."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    parts = (
        [*node.decorator_list, node.args, *filter(None, [node.returns])]
        if isinstance(node, Function)
        else ast.iter_child_nodes(node)
    )
    names = set[str]().union(*map(_reads, parts))
    if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation:
        if "Literal" not in (text := ast.unparse(node.annotation)) and "Annotated" not in text:
            names.update(re.findall(r"\w+", text))
    return names


def _without_defaults(node: ast.ClassDef) -> ast.ClassDef:
    node = copy(node)
    node.body = list(map(copy, node.body))
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and field.value:
            field.value = _inert(field.value)
    return node


def _inert(default: ast.expr) -> ast.expr:
    with suppress(ValueError, TypeError):
        ast.literal_eval(default)
        return default
    if isinstance(default, ast.Call) and ast.unparse(default.func).rpartition(".")[2] in ("field", "Field"):
        default = copy(default)
        default.keywords = list(map(copy, default.keywords))
        default.args = [_inert(argument) for argument in default.args]
        for keyword in default.keywords:
            if keyword.arg == "default":
                keyword.value = _inert(keyword.value)
            elif keyword.arg == "default_factory":
                keyword.value = ast.Name("list", ast.Load())
        return default
    return ast.Call(ast.Name(Computed.__name__, ast.Load()), [ast.Constant(ast.unparse(default))], [])
