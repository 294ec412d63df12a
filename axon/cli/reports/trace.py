"""`axon trace`: a run's spans, drawn as a tree."""

import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator

from axon.cli.terminal.progress import format_usage
from axon.cli.terminal.results import Result, format_time, table
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.terminal import escape_controls, one_line
from axon.runtime.open_project import OpenProject
from axon.store import queries
from axon.views.outline import has_failure, only_failures, summed_up
from axon.views.span import Span
from axon.views.trace import trace
from axon.views.wording import format_seconds

MAX_ITEMS = 5  # The failed items of a batch that are shown without --failed.
MAX_TRACEBACKS = 5  # The different ones that are shown without --failed.
_LONGEST_NOTE = 100
_LONGEST_FAILURE_NOTE = 1000
_LONGEST_IN_MS = 100_000


async def show_trace(project: OpenProject, options: Namespace) -> Result:
    run = queries.run(project.log, options.run)
    root = trace(project.log.read_tree(run.id), with_tracebacks=True)
    if options.failed:
        root = only_failures(root)
        if not has_failure(root):
            return Result(root, [f"Nothing has failed in the run {run.id}."])
    shown = root if options.all else summed_up(root, None if options.failed else MAX_ITEMS)
    longest_note = _LONGEST_FAILURE_NOTE if options.failed else _LONGEST_NOTE
    rows = [[branch + _title(span), _duration(span), _outcome(span, longest_note)] for branch, span in _branches(shown)]
    tracebacks = _tracebacks(root, None if options.failed or options.all else MAX_TRACEBACKS)
    return Result(root, [*table(rows), *tracebacks])


def _tracebacks(root: Span, limit: int | None) -> Iterator[str]:
    """The lines that follow the tree. Calls that failed in the same way share one traceback."""
    counts = Counter((span.name, span.traceback) for _, span in _branches(root) if span.traceback)
    for (name, text), count in list(counts.items())[:limit]:
        times = f" {count:,} times" if count > 1 else ""
        yield f"\n{one_line(name)} failed{times}:"
        yield textwrap.indent(escape_controls(text), "  ")
    if limit and len(counts) > limit:
        yield f"\nAnd {len(counts) - limit:,} more: see --failed."


def _branches(span: Span, branch: str = "", indent: str = "") -> Iterator[tuple[str, Span]]:
    """Yields each span of a tree, after the lines that lead to it. `indent` is drawn before the span's children."""
    yield branch, span
    for child in span.children:
        if child is span.children[-1]:
            yield from _branches(child, indent + "└─ ", indent + "   ")
        else:
            yield from _branches(child, indent + "├─ ", indent + "│  ")


def _title(span: Span) -> str:
    args = clip(as_text(span.args), 40) if span.args else ""
    return one_line(f"{span.kind} {span.name} {args}")


def _duration(span: Span) -> str:
    if span.duration_ms is None:
        return ""
    if span.duration_ms < _LONGEST_IN_MS:
        return f"{span.duration_ms:>5,} ms"
    return f"{format_seconds(span.duration_ms / 1000):>8}"


def _outcome(span: Span, longest_note: int) -> str:
    status = "" if span.status == "succeeded" else span.status
    if span.status == "waiting" and isinstance(span.due_ms, int):
        status += f" until {format_time(span.due_ms)}"
    result = span.result if span.kind == "wait" else None
    details = ": ".join(filter(None, [span.note, result]))
    outcome = ": ".join(filter(None, [status, clip(details, longest_note)]))
    usage = format_usage(span.usage) if span.usage and span.usage.tokens else ""
    return "  ".join(filter(None, [usage, one_line(outcome)]))
