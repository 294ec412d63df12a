"""Finds the functions of `src/hooks.py` that look as if they were meant to be hooks, and never run."""

import ast
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from axon.catalog.files import read_text
from axon.core.errors import ConfigError
from axon.devtools.findings import Finding
from axon.turn.hooks.definitions import HOOKS, HOOKS_FILE

_LEAST_LIKENESS = 0.75


def find(root: Path) -> Iterator[Finding]:
    """Yields a finding for each public name that is no hook's, and that the file itself never uses.

    One that is close to a hook's is a fault, since the guard that its author relies on is not there.
    """
    try:
        tree = ast.parse(read_text(root / HOOKS_FILE))
    except (ConfigError, SyntaxError):  # There is no such file, or it is reported as broken.
        return
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    for statement in tree.body:
        for name in _names_defined(statement):
            if name in HOOKS or name in used or name.startswith("_"):
                continue
            problem = f"{HOOKS_FILE}:{statement.lineno}: {name} is not a hook, so it never runs."
            if nearest := get_close_matches(name.lower(), HOOKS, n=1, cutoff=_LEAST_LIKENESS):
                yield Finding("fault", f"hook {name}", f"{problem} Did you mean {nearest[0]!r}?")
            elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                remedy = f"Choose from: {', '.join(HOOKS)}. If it is a helper, start its name with _."
                yield Finding("warning", f"hook {name}", f"{problem} {remedy}")


def _names_defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return [statement.name]
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    if isinstance(statement, ast.Assign):
        return [target.id for target in statement.targets if isinstance(target, ast.Name)]
    return []
