"""Finds the calls that a script makes outside its steps, and what each one calls.

It reads the script's syntax, and follows the calls that the script makes of its own functions. A function that is only
handed to something else, as to `axon.step`, is not followed.
"""

import ast
from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from axon.catalog.script_source import Function, Script

_PATH_MAKERS = ("axon.root", "axon.workdir", "pathlib.Path.home", "pathlib.Path.cwd")
_CALL_THEIR_ARGUMENT = ("asyncio.to_thread", "axon.map", "map", "filter", "sorted", "min", "max")


class Code(NamedTuple):
    """A piece of the script, with the names that it can see."""

    node: ast.AST
    names: "Names"


# A full name such as "time.time", a definition or expression of the script's own, or None if there is no telling.
Meaning = str | Code | None
Names = ChainMap[str, Meaning]


class Call(NamedTuple):
    """A call of something that is not the script's own. `meaning` is its full name, if there is any telling."""

    function: ast.expr
    meaning: str | None
    args: list[ast.expr]
    keywords: list[ast.keyword]
    names: Names


def calls_outside_steps(script: Script) -> list[Call]:
    reader = _Reader()
    names = _names_in(script.tree, ChainMap())
    reader.read(script.tree, names)
    if script.main:
        reader.follow(Code(script.main, names))
    return reader.calls


class _Reader:
    """Reads the code that runs outside a step."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._followed: set[ast.AST] = set()

    def read(self, body: ast.AST, names: Names) -> None:
        for node in _own_nodes(body):
            if not isinstance(node, ast.Call):
                continue
            self._note_call(node.func, names, node.args, node.keywords)
            if resolve(node.func, names) in _CALL_THEIR_ARGUMENT:
                keys = [keyword.value for keyword in node.keywords if keyword.arg == "key"]
                for function in node.args[:1] + keys:
                    if not isinstance(function, ast.Call):
                        self._note_call(function, names, node.args[1:], [])

    def follow(self, code: Code) -> None:
        """Reads the body of a function that is called, or the constructor of a class."""
        if code.node in self._followed:
            return
        self._followed.add(code.node)
        if isinstance(code.node, Function | ast.Lambda):
            self.read(code.node, _names_in(code.node, code.names))
        elif constructor := _method(code, "__init__"):
            self.follow(constructor)

    def _note_call(self, function: ast.expr, names: Names, args: list[ast.expr], keywords: list[ast.keyword]) -> None:
        meaning = resolve(function, names)
        if isinstance(meaning, Code):
            self.follow(meaning)
        else:
            self.calls.append(Call(function, meaning, args, keywords, names))


# What a name means


def resolve(node: ast.AST, names: Names, within: tuple[ast.AST, ...] = ()) -> Meaning:
    """What an expression stands for. An instance of one of the script's classes counts as that class."""
    if node in within:  # As in `path = path / name`.
        return None
    within = (*within, node)
    if isinstance(node, Function | ast.Lambda | ast.ClassDef):
        return Code(node, names)
    if isinstance(node, ast.Name):
        meaning = names.get(node.id, node.id)
        return resolve(meaning.node, meaning.names, within) if isinstance(meaning, Code) else meaning
    if isinstance(node, ast.Attribute):
        owner = resolve(node.value, names, within)
        if isinstance(owner, Code):
            return _method(owner, node.attr)
        return f"{owner}.{node.attr}" if owner else None
    if isinstance(node, ast.Call):
        return _result_of(resolve(node.func, names, within))
    if isinstance(node, ast.Await):
        awaited = resolve(node.value, names, within)
        return _result_of(awaited) if str(awaited).startswith("axon.resources.") else None
    if isinstance(node, ast.BinOp) and resolve(node.left, names, within) == "pathlib.Path()":
        return "pathlib.Path()"
    return None


def _result_of(function: Meaning) -> Meaning:
    if isinstance(function, Code):
        return function if isinstance(function.node, ast.ClassDef) else None
    if function is None or "()" in function:
        return None
    return "pathlib.Path()" if function in _PATH_MAKERS else f"{function}()"


def _method(owner: Code, name: str) -> Code | None:
    if not isinstance(owner.node, ast.ClassDef):
        return None
    for node in owner.node.body:
        if isinstance(node, Function) and node.name == name:
            return Code(node, owner.names.new_child({"self": owner, "cls": owner}))
    return None


def _names_in(body: ast.AST, outer: Names) -> Names:
    """The names that a module or function can see: those that it binds, and then the outer ones."""
    names = outer.new_child()
    for node in _own_nodes(body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.maps[0].setdefault(node.id, None)
        elif isinstance(node, ast.arg) and node.arg not in ("self", "cls"):
            names.maps[0].setdefault(node.arg, None)
        else:
            names.update(_bindings(node, names))
    return names


def _bindings(node: ast.AST, names: Names) -> Iterator[tuple[str, Meaning]]:
    if isinstance(node, Function | ast.ClassDef):
        yield node.name, Code(node, names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, f"{node.module}.{alias.name}"
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        yield node.targets[0].id, Code(node.value, names)
    elif isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
        yield node.optional_vars.id, Code(node.context_expr, names)


def _own_nodes(body: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a module or function, in order, without the insides of the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(body))[::-1]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Function | ast.Lambda | ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]
