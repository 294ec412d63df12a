"""Prints a command's results: as text, as one JSON object, or as JSON Lines."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from typing import TYPE_CHECKING, TextIO, cast

from msgspec import UNSET
from msgspec.structs import asdict

from axon.core import tracebacks
from axon.core.entries import Entry
from axon.core.errors import AxonError, BudgetExceeded, IncompleteReply, ScriptExit
from axon.core.json import as_text, to_json, to_jsonable
from axon.core.terminal import escape_controls, styled
from axon.views.resume_hint import resume_hint
from axon.views.summary import Report, Summary

if TYPE_CHECKING:
    from axon.cli.terminal.progress import Progress
    from axon.runs.run import BaseRun

BROKEN_PIPE = 141  # The exit code of a process that SIGPIPE ended.


def format_error(error: BaseException, prefix: str = "axon: ") -> str:
    """Returns what to print for an error: Axon's own message after `prefix`, or the author's traceback."""
    if isinstance(error, ScriptExit):
        return "" if error.silent else f"{error}\n"
    if not isinstance(error, AxonError):
        return tracebacks.author_traceback(error)
    text = f"{prefix}{error}\n"
    if place := tracebacks.place(error):
        text += f"  at {place}\n"
    return text


class Output:
    """The standard output and standard error of one command.

    Attributes:
        streams: Whether a turn's reply is printed as it arrives.
        redact: Removes secrets from an error. The command sets it once its project is open.
        extra_fields: Gives the fields that the command adds to the object of `--json`.
    """

    def __init__(self, options: Namespace) -> None:
        self.streams = False
        self.redact: Callable[[str], str] = str
        self.extra_fields: Callable[[], dict[str, object]] = dict
        self._options = options
        self._stdout: TextIO = sys.stdout
        self._on_terminal = sys.stdout.isatty()
        self._progress: Progress | None = None
        self._reports: dict[BaseRun, Report] = {}  # Of each run that is being watched.
        self._write_error: ScriptExit | None = None
        self._mid_line = False
        self._flush_due = False
        self._has_streamed = False
        # cron's locale is often ASCII, and a model's text is not.
        cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
        cast(TextIOWrapper, sys.stderr).reconfigure(encoding="utf-8", errors="replace")

    @property
    def is_json(self) -> bool:
        return bool(self._options.json or getattr(self._options, "jsonl", False))

    @property
    def is_broken(self) -> bool:
        """Whether standard output can no longer be written to."""
        return self._write_error is not None

    def watch(self, run: "BaseRun") -> None:
        """Subscribes to a run's entries, to print what the options ask for."""
        report = self._reports[run] = Report()
        if self.is_json:
            self._reserve_stdout()
        if self._options.json:
            _collect_report(run, report)
        if self._options.jsonl:
            run.listeners.append(self._print_entry)
        if run.kind == "turn":
            run.listeners.append(partial(self._print_turn, run.id))
        if self._options.verbose:
            from axon.cli.terminal.progress import print_verbose

            run.listeners.append(print_verbose)
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from axon.cli.terminal.progress import Progress
            from axon.runs.debugging.setup import setup as debugging

            if self._progress is None:
                self._progress = Progress(sys.stderr)
                sys.stderr = self._progress
                debugging.pause_screen = self.paused
            self._progress.watch(run)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Draws no progress for the length of a block, in which a person is asked something."""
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
        """Prints what a script prints."""
        if text and not self.is_json:
            self._mid_line = not text.endswith("\n")
            self._write(styled(text) if self._on_terminal else text)

    def show(self, text: str) -> None:
        """Prints the result of a command that starts no run."""
        if self._on_terminal and not self.is_json:
            text = escape_controls(text)
        self._write(f"{text}\n")
        self._flush()

    def note(self, text: str) -> None:
        """Prints a remark on standard error."""
        sys.stderr.write(escape_controls(self.redact(f"axon: {text}\n")))

    def show_outcome(self, text: str, tree: Iterable[Entry] = (), *, is_error: bool = False) -> None:
        """Says what a command did that has no run to follow. `--json` sums up the `tree` that it reached, if any."""
        if self.is_json or is_error:
            self.note(text)
        else:
            self.show(self.redact(text))
        if self._options.json:
            report = Report()
            for entry in tree:
                report.add(entry)
            summary = report.summary()
            self._close(summary if summary.run_id else None)

    def finish(self, run: "BaseRun", *, shown: str | None = None) -> int:
        """Prints a run's result or error, and returns the exit code. `shown` stands for the result, as text."""
        summary = self._reports.pop(run).summary()
        if self._progress:
            self._progress.forget(run)
        if run.error:
            return self._fail_run(run, run.error, summary)
        self._print_result(run.value if shown is None else shown)
        self._close(summary)
        return self.fail(self._write_error) if self._write_error else 0

    def fail(self, error: BaseException, summary: Summary | None = None) -> int:
        """Prints an error, and returns its exit code. `summary` is that of the run which it ended."""
        summary = summary or Summary()
        if summary.status in ("running", "succeeded"):
            summary.status = "failed"
            summary.error = self.redact(tracebacks.with_location(error))
        self._close(summary)
        sys.stderr.write(escape_controls(self.redact(format_error(error))))
        return error.exit_code if isinstance(error, AxonError) else 1

    def _fail_run(self, run: "BaseRun", error: BaseException, summary: Summary) -> int:
        if run.kind == "turn" and isinstance(error, IncompleteReply | BudgetExceeded):
            self._print_result(error.text or None)
        exit_code = self.fail(error, summary)
        if exit_code != BROKEN_PIPE:
            sys.stderr.write(resume_hint(run))
        return exit_code

    def _reserve_stdout(self) -> None:
        """Sends whatever else writes to descriptor 1, such as a child process, to standard error, out of the JSON."""
        if self._stdout.fileno() == 1:
            self._stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)

    def _print_entry(self, entry: Entry, position: int, size: int) -> None:
        self._write(f"{to_json(entry).decode()}\n")

    def _print_turn(self, run_id: str, entry: Entry, position: int, size: int) -> None:
        if entry.type == "thread:instructions":
            for note in entry.payload.notes:
                sys.stderr.write(escape_controls(f"axon: {note}\n"))
        elif self.streams and not self.is_json and entry.run_id == run_id:
            if entry.type == "axon:agent:message:delta":
                text = entry.payload.content
                self._mid_line = not text.endswith("\n")
                self._has_streamed = True
                self._write(escape_controls(text) if self._on_terminal else text)
            elif entry.type in ("engine:reply", "engine:retry") and self._mid_line:
                self.echo("\n")

    def _print_result(self, value: object) -> None:
        if value is None or self.is_json or self._has_streamed:
            return
        text = as_text(to_jsonable(value, labels=True))
        if not text.endswith("\n"):
            text += "\n"
        if self._mid_line:
            text = "\n" + text
        self._write(escape_controls(text) if self._on_terminal else text)

    def _close(self, summary: Summary | None) -> None:
        if self._options.json:
            fields = asdict(summary) if summary else {}
            fields = {name: value for name, value in fields.items() if value is not UNSET}
            self._write(f"{to_json(fields | self.extra_fields()).decode()}\n")
        self._flush()

    def _write(self, text: str) -> None:
        """Writes to standard output. During a run, it is flushed once in each pass of the event loop."""
        if self._progress and self._on_terminal:
            self._progress.wipe(text)
        try:
            self._stdout.write(text)
        except OSError as error:
            self._on_write_error(error)
        if not self._flush_due and (run := next(iter(self._reports), None)):
            self._flush_due = True
            run.loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        try:
            self._stdout.flush()
        except OSError as error:
            self._on_write_error(error)

    def _on_write_error(self, error: OSError) -> None:
        """Stops the run, as any Unix command would, when its reader has gone (as `head` does) or the disk is full."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stdout.fileno())
        if isinstance(error, BrokenPipeError):
            self._write_error = ScriptExit("", BROKEN_PIPE)
        else:
            self._write_error = ScriptExit("", f"axon: Cannot write to standard output: {error.strerror}.")
        for run in self._reports:
            run.loop.call_soon_threadsafe(run.stop, self._write_error)


def _collect_report(run: "BaseRun", report: Report) -> None:
    def add(entry: Entry, position: int, size: int) -> None:
        if position:  # An entry with no position is not stored.
            report.add(entry)

    if run.is_resumed:
        for entry in run.log.read_tree(run.id):
            report.add(entry)
    run.listeners.append(add)
