"""Where a command's results go: as text, as one JSON object, or as JSON Lines."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import TYPE_CHECKING, TextIO, cast

from axon.core import tracebacks
from axon.core.entries import Entry
from axon.core.errors import AxonError, BudgetExceeded, IncompleteReply, ScriptExit
from axon.core.json import as_text, to_json, to_jsonable
from axon.core.terminal import escape_controls, styled
from axon.views.summary import Report

if TYPE_CHECKING:
    from axon.cli.terminal.progress import Progress
    from axon.runs.run import BaseRun


def explain(error: BaseException) -> str:
    if isinstance(error, ScriptExit):
        return "" if error.silent else f"{error}\n"
    if isinstance(error, AxonError):
        where = tracebacks.place(error)
        return f"axon: {error}\n" + (f"  at {where}\n" if where else "")
    return tracebacks.author_traceback(error)


class Output:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._stdout: TextIO = sys.stdout
        self._on_terminal = sys.stdout.isatty()
        self._report = Report()
        self._progress: Progress | None = None
        self._run: BaseRun | None = None
        self._lost: ScriptExit | None = None
        self._mid_line = self._flush_due = False
        self.streams = self._streamed = False
        self.redact: Callable[[str], str] = str
        # cron's locale is often ASCII, and a model's text is not.
        cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
        cast(TextIOWrapper, sys.stderr).reconfigure(encoding="utf-8", errors="replace")

    @property
    def is_json(self) -> bool:
        return bool(self._options.json or getattr(self._options, "jsonl", False))

    def watch(self, run: "BaseRun") -> None:
        self._run = run
        options = self._options
        self._report = Report()
        if (
            self.is_json and self._stdout.fileno() == 1
        ):  # Whatever else writes to descriptor 1, such as a child process, must not break the JSON.
            self._stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)
        if options.json:
            for entry in run.log.read_tree(run.id) if run.is_resumed else ():
                self._report.add(entry)
            run.listeners.append(lambda entry, position, _: self._report.add(entry) if position else None)
        if options.jsonl:
            run.listeners.append(self._print_entry)
        if run.kind == "turn":
            run.listeners.append(self._follow_turn)
        if options.verbose:
            from axon.cli.terminal.progress import narrate

            run.listeners.append(lambda entry, *_: print(line, file=sys.stderr) if (line := narrate(entry)) else None)
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from axon.cli.terminal.progress import Progress

            sys.stderr = self._progress = progress = Progress(sys.stderr)
            run.listeners.append(lambda entry, *_: progress.add(entry))

    def _follow_turn(self, entry: Entry, position: int, size: int) -> None:
        if entry.type == "thread:instructions":
            for note in entry.payload.notes:
                sys.stderr.write(escape_controls(f"axon: {note}\n"))
        elif self.streams and not self.is_json and self._run and entry.run_id == self._run.id:
            if entry.type == "axon:agent:message:delta":
                self._mid_line, self._streamed = not (text := entry.payload.content).endswith("\n"), True
                self._write(escape_controls(text) if self._on_terminal else text)
            elif entry.type in ("engine:reply", "engine:retry"):
                self.echo("\n" * self._mid_line)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """While a person is being asked, no progress is drawn."""
        self._flush()
        if self._progress:
            self._progress.paused = True
            self._progress.wipe()
        try:
            yield
        finally:
            if self._progress:
                self._progress.paused = False

    def echo(self, text: str) -> None:
        """What a script prints."""
        if text and not self.is_json:
            self._mid_line = not text.endswith("\n")
            self._write(styled(text) if self._on_terminal else text)

    def show(self, text: str) -> None:
        """The answer of a command that starts no run."""
        self._write(f"{escape_controls(text) if self._on_terminal and not self.is_json else text}\n")
        self._flush()

    def finish(self, run: "BaseRun") -> int:
        if self._progress:
            self._progress.stop()
        if run.error:
            if run.kind == "turn" and isinstance(run.error, IncompleteReply | BudgetExceeded):
                self._print_result(run.error.text or None)
            code = self.fail(run.error)
            if run.kind == "script" and run.can_resume and code in (2, 3, 4, 130, 143):
                more = " --max-tokens N or --timeout SECONDS, or a larger [budget]" * (code == 4)
                sys.stderr.write(f"To go on from here: axon resume {run.id}{more and ' with'}{more}\n")
            return code
        self._print_result(run.value)
        self._close(0)
        return self.fail(self._lost) if self._lost else 0

    def fail(self, error: BaseException) -> int:
        summary = self._report.summary()
        if summary.status in ("running", "succeeded"):
            summary.status, summary.error = "failed", self.redact(tracebacks.with_location(error))
        code = self._close(error.exit_code if isinstance(error, AxonError) else 1)
        sys.stderr.write(escape_controls(self.redact(explain(error))))
        return code

    def _close(self, code: int) -> int:
        if self._options.json:
            self._write(f"{to_json(self._report.summary()).decode()}\n")
        self._flush()
        return code

    def _print_result(self, value: object) -> None:
        if value is not None and not self.is_json and not self._streamed:
            text = as_text(to_jsonable(value, labels=True))
            text = ("\n" if self._mid_line else "") + text + ("" if text.endswith("\n") else "\n")
            self._write(escape_controls(text) if self._on_terminal else text)

    def _print_entry(self, entry: Entry, position: int, size: int) -> None:
        self._write(f"{to_json(entry).decode()}\n")

    def _write(self, text: str) -> None:
        if self._progress and self._on_terminal:
            self._progress.wipe(text)
        try:
            self._stdout.write(text)
        except OSError as error:
            self._discard(error)
        if self._run and not self._flush_due and not self._run.done.done():
            self._flush_due = True
            self._run.loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        try:
            self._stdout.flush()
        except OSError as error:
            self._discard(error)

    def _discard(self, error: OSError) -> None:
        """The reader has gone, as `head` does, or the disk is full. The run stops, as any Unix command would."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stdout.fileno())
        quiet = isinstance(error, BrokenPipeError)
        self._lost = ScriptExit("", 141 if quiet else f"axon: Cannot write to standard output: {error.strerror}.")
        if self._run:
            self._run.loop.call_soon_threadsafe(self._run.stop, self._lost)
