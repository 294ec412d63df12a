"""Gives each run what its own code prints, and a durable one its recorded input, though all share `sys`."""

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from io import BytesIO, TextIOWrapper
from typing import Any, TextIO
from weakref import WeakKeyDictionary

from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runs.tree import RunTree

BACKLOG = 10_000
_redirected: ContextVar[Any] = ContextVar("axon.redirected", default=None)
_STANDARD_REDIRECT = contextlib.redirect_stdout


class _Output:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._loop_thread = threading.get_ident()

    def write(self, text: str) -> int:
        scope = current_scope.get()
        if scope is None or not isinstance(text, str):
            return self.stream.write(text)
        if (target := _redirected.get()) is not None and target is not self:
            return int(target.write(text) or 0)
        if scope.closed and not scope.replay:  # A task or thread that outlived its run.
            return sys.stderr.write(text)
        run, tree = scope.run, scope.run.tree
        if scope.replay and (
            tree.root.stopped or scope.closed
        ):  # It will be printed when the script is resumed and gets here.
            return len(text)
        aside = bool(scope.within)  # A replay would not print this again.
        if not (new := text if aside or run.printed_before == (0, 0) else _unseen(run, text)):
            return len(text)
        # At once, since a script may block the loop that records it.
        if tree.echo and not any(above.call_id for above in scope.lineage()):
            tree.echo(new)
        tree.printed.append(((scope, aside), new))
        if len(tree.printed) == 1 or threading.get_ident() != self._loop_thread:
            run.loop.call_soon_threadsafe(tree.record_prints)
        elif len(tree.printed) > BACKLOG:
            tree.record_prints()
            tree.log.flush()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def _redirect(target: TextIO) -> Iterator[TextIO]:
    """`contextlib.redirect_stdout` swaps the stream for the whole process, and would collect other runs' prints."""
    token = _redirected.set(target)
    try:
        with contextlib.nullcontext() if current_scope.get() else _STANDARD_REDIRECT(target):
            yield target
    finally:
        _redirected.reset(token)


def _unseen(run: Run, text: str) -> str:
    """Drops what an earlier process printed. It goes by lines, so that a time in one does no harm."""
    lines, characters = run.printed_before
    *whole, rest = text.split("\n", lines)
    if lines := lines - len(whole):
        run.printed_before = lines, characters
        return ""
    skipped = min(characters, len(rest.partition("\n")[0]))
    run.printed_before = 0, 0 if "\n" in rest else characters - skipped
    return rest[skipped:]


class _Input:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._recorded: WeakKeyDictionary[RunTree, TextIO] = WeakKeyDictionary()

    def _own(self) -> TextIO:
        scope = current_scope.get()
        if scope is None or (text := scope.run.tree.launch.stdin) is None:
            return self.stream
        if scope.run.tree not in self._recorded:
            self._recorded[scope.run.tree] = TextIOWrapper(BytesIO(text.encode()), "utf-8")
        return self._recorded[scope.run.tree]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own())

    def __next__(self) -> str:
        return next(self._own())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own(), name)


def route(tree: RunTree) -> None:
    """Called for each root run, because test runners replace the streams between their phases."""
    if not isinstance(sys.stdout, _Output):
        sys.stdout = _Output(sys.stdout)
        vars(contextlib)["redirect_stdout"] = _redirect
    if tree.launch.stdin is not None and not isinstance(sys.stdin, _Input):
        sys.stdin = _Input(sys.stdin)


def restore() -> None:
    vars(contextlib)["redirect_stdout"] = _STANDARD_REDIRECT
    if isinstance(sys.stdout, _Output):
        sys.stdout = sys.stdout.stream
    if isinstance(sys.stdin, _Input):
        sys.stdin = sys.stdin.stream
