"""A script's source, and what its syntax tells without running it."""

import ast
import dis
import re
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from types import CodeType

from axon.catalog.imports import compile_async, load_failure
from axon.contracts.parameters import Parameters
from axon.contracts.returns import Returns
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Script:
    """One version of a script's file, compiled."""

    def __init__(self, name: str, path: Path, source: str) -> None:
        self.name = name
        self.path = path
        self.source = source
        try:
            self.tree: ast.Module = compile_async(source, path, ast.PyCF_ONLY_AST)
            self.code: CodeType = compile_async(self.tree, path)
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise load_failure(path, error) from None
        self.description = ast.get_docstring(self.tree) or ""
        self.digest = sha256(source.encode()).hexdigest()[:16]
        self.main = _main_to_call(path, self.tree)
        # The tests of the text spare most scripts a walk of the tree.
        self.durable = "DURABLE" in source and _read_flag("DURABLE", path, self.tree)
        self.exclusive = "EXCLUSIVE" in source and _read_flag("EXCLUSIVE", path, self.tree)
        self.define_args = next(_calls(self.tree, "define_args"), None) if "define_args" in source else None
        # `Scripts` fills these in when they are first needed, since that runs some of the script's imports.
        self.parameters = None if self._needs_signature() else Parameters()
        self.returns: Returns | None = None

    def _needs_signature(self) -> bool:
        """Whether it declares arguments, or takes its description from `main`."""
        if self.define_args:
            return True
        if self.main is None:
            return False
        return any(ast.iter_child_nodes(self.main.args)) or not self.description

    @property
    def reads_input(self) -> bool:
        """Whether it uses `sys.stdin` or `input`."""
        nodes = list(ast.walk(self.tree))
        imports = [node for node in nodes if isinstance(node, ast.alias)]
        if any(alias.name == "stdin" for alias in imports) or "input" in self.free_names:
            return True
        spellings = {f"{alias.asname or 'sys'}.stdin" for alias in imports if alias.name == "sys"}
        used = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and node.attr == "stdin"}
        return bool(used & spellings)

    @cached_property
    def free_names(self) -> set[str]:
        """The globals that it reads and never sets."""
        read = set()
        written = set()
        pending = [self.code]
        while pending:
            code = pending.pop()
            pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    read.add(instruction.argval)
                elif instruction.opname in ("STORE_GLOBAL", "STORE_NAME"):
                    written.add(instruction.argval)
        return read - written


def _main_to_call(path: Path, tree: ast.Module) -> Function | None:
    """The `main` that Axon must call. There is none if the script calls it itself."""
    statements = [node for node in tree.body if not isinstance(node, Function | ast.ClassDef)]
    mains = [node for node in tree.body if isinstance(node, Function) and node.name == "main"]
    if not mains:
        _check_runs_without_main(path, statements)
        return None
    calls_main = any(any(_calls(node, "main")) for node in statements if not _is_main_guard(node))
    return None if calls_main else mains[-1]


def _check_runs_without_main(path: Path, statements: list[ast.stmt]) -> None:
    """Raises `ConfigError` if the author expects something to run that would not."""
    if guard := next(filter(_is_main_guard, statements), None):
        raise ConfigError(
            f"{shorten(path)}:{guard.lineno}: a script is never '__main__', so this block would not run. "
            "Put its code in `async def main()`, or at the top level."
        )
    last = statements[-1] if statements else None
    if isinstance(last, ast.ImportFrom) and any((alias.asname or alias.name) == "main" for alias in last.names):
        raise ConfigError(f"{shorten(path)}:{last.lineno}: an imported main is not run. Define main in this file.")


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)


def _read_flag(name: str, path: Path, tree: ast.Module) -> bool:
    """The value of a top-level `NAME = True`."""
    for node in reversed(tree.body):
        if isinstance(node, ast.Assign | ast.AnnAssign) and re.match(rf"{name}\b", ast.unparse(node)):
            if not isinstance(node.value, ast.Constant) or not isinstance(node.value.value, bool):
                raise ConfigError(f"{shorten(path)}:{node.lineno}: write {name} = True, as it is read without running.")
            return node.value.value
    return False


def _calls(tree: ast.AST, name: str) -> Iterator[ast.Call]:
    """The calls of a bare name, anywhere below a node."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name:
            yield node
