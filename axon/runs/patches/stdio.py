"""Gives each run what its own code prints, and a durable one its recorded input, though all runs share `sys`."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from io import BytesIO, TextIOWrapper
from typing import Any, TextIO
from weakref import WeakKeyDictionary

from axon.runs.scope import current_scope
from axon.runs.tree import RunTree

_STANDARD_REDIRECT = contextlib.redirect_stdout
# The targets of the `redirect_stdout` blocks that the present code is in, the innermost last.
_redirects: ContextVar[tuple[Any, ...]] = ContextVar("axon.redirects", default=())


class _Stdout:
    """Stands in for `sys.stdout`, and sends what is written to the run that wrote it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        scope = current_scope.get()
        if scope is None or not isinstance(text, str):
            return self.stream.write(text)
        redirects = _redirects.get()
        if redirects and redirects[-1] is not self:
            if redirects[-1] is not None:
                redirects[-1].write(text)
        elif scope.replay:
            # Once it has been stopped, a durable script prints when it is resumed and gets here again.
            if not (scope.has_ended or scope.run.tree.is_stopped):
                scope.run.tree.print(scope, scope.replay.printed_before.without_repeats(text))
        elif scope.has_ended:  # A task or thread that has outlived its run.
            sys.stderr.write(text)
        else:
            scope.run.tree.print(scope, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _RedirectStdout(contextlib.redirect_stdout):  # type: ignore[type-arg]
    """Stands in for `contextlib.redirect_stdout`, which swaps the stream of the whole process.

    In a run, this one redirects only the code inside it, and so collects no other run's prints.
    """

    def __init__(self, new_target: Any) -> None:
        super().__init__(new_target)
        self._target = new_target

    def __enter__(self) -> Any:
        _redirects.set((*_redirects.get(), self._target))
        return self._target if current_scope.get() else super().__enter__()

    def __exit__(self, *failure: Any) -> None:
        _redirects.set(_redirects.get()[:-1])
        if not current_scope.get():
            super().__exit__(*failure)


class _Stdin:
    """Stands in for `sys.stdin`, and gives a run the input that was recorded for it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._recorded: WeakKeyDictionary[RunTree, TextIO] = WeakKeyDictionary()

    def _own(self) -> TextIO:
        scope = current_scope.get()
        if scope is None or scope.run.tree.launch.stdin is None:
            return self.stream
        tree = scope.run.tree
        if tree not in self._recorded:
            self._recorded[tree] = TextIOWrapper(BytesIO(scope.run.tree.launch.stdin.encode()), "utf-8")
        return self._recorded[tree]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own())

    def __next__(self) -> str:
        return next(self._own())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own(), name)


def install(tree: RunTree) -> None:
    """Puts the stand-ins in place. It is called for each root run, as test runners swap the streams between phases."""
    if not isinstance(sys.stdout, _Stdout):
        sys.stdout = _Stdout(sys.stdout)
        vars(contextlib)["redirect_stdout"] = _RedirectStdout
    if tree.launch.stdin is not None and not isinstance(sys.stdin, _Stdin):
        sys.stdin = _Stdin(sys.stdin)


def restore() -> None:
    vars(contextlib)["redirect_stdout"] = _STANDARD_REDIRECT
    if isinstance(sys.stdout, _Stdout):
        sys.stdout = sys.stdout.stream
    if isinstance(sys.stdin, _Stdin):
        sys.stdin = sys.stdin.stream
