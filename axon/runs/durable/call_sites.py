"""What a script's source says about each call in it: which variables tell the iterations of its loops apart."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import NamedTuple

Names = tuple[str, ...]
_Position = tuple[int | None, int | None]  # The line and the column at which an expression ends.
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While, *_COMPREHENSIONS)


class CallSite(NamedTuple):
    """One place in the source at which a script calls or awaits something."""

    loops: tuple[Names, ...]  # For each loop around it, the variables that say which iteration this is.
    twins_before: int  # How many calls that read just the same come before it in its function.
    is_constant: bool  # It names no variable, so it asks for the same thing each time.


def find(code: CodeType, offset: int) -> CallSite | None:
    """The site of the instruction at that offset. None means that the source is gone, or has changed."""
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    try:
        return _sites_in(Path(code.co_filename).read_bytes()).get((line, column))
    except (OSError, SyntaxError, ValueError):
        return None


@lru_cache(maxsize=64)
def _sites_in(source: bytes) -> dict[_Position, CallSite]:
    tree = ast.parse(source)
    sites: dict[_Position, CallSite] = {}
    for node in ast.walk(tree):
        if node is tree or isinstance(node, _FUNCTIONS):
            _add_sites(sites, node)
    return sites


def _add_sites(sites: dict[_Position, CallSite], function: ast.AST) -> None:
    nodes = list(_with_loops(function, ()))
    # At the top level, a name that is set outside any loop is a constant.
    is_function = isinstance(function, _FUNCTIONS)
    variables = {node.arg for node, _ in nodes if isinstance(node, ast.arg)}
    variables.update(node.id for node, loops in nodes if _is_assigned(node) and (loops or is_function))  # type: ignore[attr-defined]
    seen: Counter[str] = Counter()
    for node, loops in nodes:
        if not isinstance(node, ast.expr | ast.AsyncFor | ast.AsyncWith):
            continue
        identifying = tuple(_identifying(loop, node) for loop in loops)
        site = CallSite(identifying, twins_before=0, is_constant=False)
        if isinstance(node, ast.Call):
            text = _text_of(node)
            site = CallSite((*identifying, *_repeated_over(node)), seen[text], variables.isdisjoint(_names([node])))
            seen[text] += 1
        # An `await` ends where its call does, and so has the call's site. So has an expression that ends with it.
        position = node.end_lineno, node.end_col_offset
        if isinstance(node, ast.Call) or position not in sites:
            sites[position] = site


def _with_loops(parent: ast.AST, loops: tuple[ast.AST, ...]) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    """The nodes of one function, each with the loops that repeat it."""
    for node in ast.iter_child_nodes(parent):
        is_repeated = isinstance(parent, _LOOPS) and not _runs_once(node, parent)
        around = (*loops, parent) if is_repeated else loops
        yield node, around
        if not isinstance(node, _FUNCTIONS):
            yield from _with_loops(node, around)


def _runs_once(part: ast.AST, loop: ast.AST) -> bool:
    return part is getattr(loop, "iter", None) or part in getattr(loop, "orelse", ())


def _identifying(loop: ast.AST, site: ast.expr | ast.stmt) -> Names:
    """The variables whose values say which iteration of the loop is at the site."""
    if isinstance(loop, ast.While):  # Such as `job` in `job = jobs.pop()`. With none, it is all that the loop uses.
        assignments = [node for node in ast.walk(loop) if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr)]
        earlier = [node for node in assignments if (node.end_lineno or 0) < site.lineno]
        return _names(earlier, assigned=True) or _names([loop])
    headers = loop.generators if isinstance(loop, _COMPREHENSIONS) else [loop]
    return tuple(name for header in headers for name in _of_header(header.target, header.iter))  # type: ignore[attr-defined]


def _of_header(target: ast.expr, iterable: ast.expr) -> Names:
    """A count says nothing by itself, since the items may have moved."""
    function = ast.unparse(iterable.func) if isinstance(iterable, ast.Call) else ""
    if function == "enumerate" and isinstance(target, ast.Tuple):
        return _names(target.elts[1:])
    return _names([target, iterable] if function == "range" else [target])


def _repeated_over(call: ast.Call) -> Iterator[Names]:
    """In `gather(*(ask() for _ in orders))` the tasks are all alike, and only `orders` says what each is for."""
    for argument in call.args:
        inner = argument.value if isinstance(argument, ast.Starred) else argument
        if isinstance(inner, ast.ListComp | ast.GeneratorExp):
            targets = _names(header.target for header in inner.generators)
            if set(targets).isdisjoint(_names([inner.elt])):
                yield _names(header.iter for header in inner.generators)


def _text_of(call: ast.Call) -> str:
    """A replay does not tell two sleeps apart by their lengths."""
    function = ast.unparse(call.func)
    return function if function == "axon.sleep" else ast.dump(call)


def _names(roots: Iterable[ast.AST], *, assigned: bool = False) -> Names:
    nodes = (node for root in roots for node in ast.walk(root) if isinstance(node, ast.Name))
    return tuple(dict.fromkeys(node.id for node in nodes if not assigned or _is_assigned(node)))


def _is_assigned(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
