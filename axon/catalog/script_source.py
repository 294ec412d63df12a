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
    def __init__(self, name: str, path: Path, source: str) -> None:
        self.name, self.path, self.source = name, path, source
        try:
            self.tree: ast.Module = compile_async(source, path, ast.PyCF_ONLY_AST)
            self.code: CodeType = compile_async(self.tree, path)
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise load_failure(path, error) from None
        self.description = ast.get_docstring(self.tree) or ""
        top = [node for node in self.tree.body if not isinstance(node, Function | ast.ClassDef)]
        guards = [node for node in top if isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)]
        mains = [node for node in self.tree.body if isinstance(node, Function) and node.name == "main"]
        if guards and not mains:
            raise ConfigError(
                f"{shorten(path)}:{guards[0].lineno}: a script is never '__main__', so this block would not run. "
                "Put its code in `async def main()`, or at the top level."
            )
        imported = [node for node in top if isinstance(node, ast.ImportFrom) and node is top[-1] and not mains]
        if any((alias.asname or alias.name) == "main" for node in imported for alias in node.names):
            raise ConfigError(
                f"{shorten(path)}:{top[-1].lineno}: an imported main is not run. Define main in this file."
            )
        self.digest = sha256(source.encode()).hexdigest()[:16]
        self.returns: Returns | None = None
        self.durable = "DURABLE" in source and _read_flag("DURABLE", path, self.tree)
        self.exclusive = "EXCLUSIVE" in source and _read_flag("EXCLUSIVE", path, self.tree)
        # A script that calls its own `main` must not have it called a second time.
        calls_main = any(any(_calls(node, "main")) for node in top if node not in guards)
        self.main = mains[-1] if mains and not calls_main else None
        self.define_args = next(_calls(self.tree, "define_args"), None) if "define_args" in source else None
        takes_any = self.define_args or (
            self.main and (any(ast.iter_child_nodes(self.main.args)) or not self.description)
        )
        self.parameters = None if takes_any else Parameters()  # The catalog reads the others when they are needed.

    @property
    def reads_input(self) -> bool:
        nodes = list(ast.walk(self.tree))
        aliases = [node for node in nodes if isinstance(node, ast.alias)]
        normal_forms = {f"{alias.asname or 'sys'}.stdin" for alias in aliases if alias.name == "sys"}
        named = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and node.attr == "stdin"}
        return (
            bool(named & normal_forms) or any(alias.name == "stdin" for alias in aliases) or "input" in self.free_names
        )

    @cached_property
    def free_names(self) -> set[str]:
        """The globals that it reads and never sets."""
        read, written, codes = set(), set(), [self.code]
        while codes:
            code = codes.pop()
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for step in dis.get_instructions(code):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    read.add(step.argval)
                elif step.opname in ("STORE_GLOBAL", "STORE_NAME"):
                    written.add(step.argval)
        return read - written


def _read_flag(name: str, path: Path, tree: ast.Module) -> bool:
    """The value of a top-level `NAME = True`."""
    for node in reversed(tree.body):
        if isinstance(node, ast.Assign | ast.AnnAssign) and re.match(rf"{name}\b", ast.unparse(node)):
            if not isinstance(node.value, ast.Constant) or not isinstance(node.value.value, bool):
                raise ConfigError(f"{shorten(path)}:{node.lineno}: write {name} = True, as it is read without running.")
            return node.value.value
    return False


def _calls(tree: ast.AST, name: str) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name:
            yield node
