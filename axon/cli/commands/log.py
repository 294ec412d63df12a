"""The commands that read or tidy the log: `approvals`, `runs`, `trace`, `cancel`, `verify` and `prune`."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from axon.cli.choose_project import choose_project
from axon.cli.terminal.host import user_name
from axon.cli.terminal.progress import format_usage
from axon.cli.terminal.results import Result, run_and_print, table
from axon.contracts.duration import parse_duration
from axon.core.errors import ConfigError, clip
from axon.core.ids import OPERATOR, now_ms, root_of
from axon.core.json import as_text
from axon.core.secrets.masking import Secrets
from axon.core.terminal import escape_invisible, one_line
from axon.runs.durable.recovery import recover
from axon.runtime.open_project import OpenProject
from axon.store import audit, inbox, queries
from axon.store.backends.connect import open_existing
from axon.store.log import Log
from axon.store.waiting import approvals
from axon.store.waiting.due import resolve_due
from axon.views.trace import Span, trace

_NO_LIMIT = 1 << 60


def main(options: Namespace) -> int:
    return run_and_print(options, _verify if options.command == "verify" else _execute)


async def _execute(options: Namespace) -> Result:
    writes = options.command == "cancel" or (options.command == "prune" and not options.dry_run)
    async with choose_project(options, code=False) as project:
        if project.log.is_migrated or writes:  # A read leaves an older log as it is.
            recover(project.log)
            resolve_due(project.log)
        return await _COMMANDS[options.command](project, options)


async def _approvals(project: OpenProject, options: Namespace) -> Result:
    found = approvals.page(project.log, None if options.all else "pending", _NO_LIMIT).items
    lines = [line for approval in found for line in _approval_lines(project.log, approval)]
    if due := inbox.due_roots(project.log):
        lines.append(f"Decided, but not yet carried on: {', '.join(due)}. Run `axon resume --due`.")
    return Result(found, lines or ["Nothing waits for approval."])


def _approval_lines(log: Log, approval: approvals.Approval) -> Iterator[str]:
    state = "marked as done" if approval.done else approval.status
    if approval.decided_by:
        state += f" by {approval.decided_by}"
    if approval.reason:
        state += f": {approval.reason}"
    if approval.expires_ms and approval.status == "pending":
        state += f", expires {_format_time(approval.expires_ms)}"
    yield f"{approval.id}  {one_line(state)}"

    # The call is shown whole and unambiguously, since it is what a person consents to.
    yield f"  {approval.tool} {escape_invisible(as_text(approval.args))}"
    for line in (approval.diff or "").split("\n")[2:]:  # The first two lines only name the file.
        yield f"    {escape_invisible(line.expandtabs(4))}"
    yield f"  {approval.layer}: {approval.rule}"
    if approval.repeat and approval.status == "pending":
        yield f"  {approvals.done_hint(approval.id)}"
    run = queries.run(log, root_of(approval.run_id))
    yield f"  {run.kind} {run.name} of {run.principal}, {_format_time(approval.created_ms)}, {run.id}"
    yield ""


async def _runs(project: OpenProject, options: Namespace) -> Result:
    thread_id = queries.find_thread(project.log, options.thread, OPERATOR).id if options.thread else None
    runs = queries.runs(project.log, max(options.limit, 1), status=options.status, thread_id=thread_id).items
    if not runs:
        return Result(runs, ["No runs."])
    rows = [[run.id, _format_time(run.started_ms), run.status, f"{run.kind} {run.name}", run.principal] for run in runs]
    return Result(runs, table([["RUN", "STARTED", "STATUS", "WHAT", "BY"], *rows]))


async def _trace(project: OpenProject, options: Namespace) -> Result:
    run = queries.run(project.log, options.run)
    root = trace(project.log.read_tree(run.id))
    return Result(root, table(list(_span_rows(root))))


def _span_rows(span: Span, branch: str = "", indent: str = "") -> Iterator[list[str]]:
    """Yields the rows of a span's tree. `branch` is drawn before the span itself, and `indent` before its children."""
    args = clip(as_text(span.args), 40) if span.args else ""
    duration = "" if span.duration_ms is None else f"{span.duration_ms:>5,} ms"
    yield [branch + one_line(f"{span.kind} {span.name} {args}"), duration, _span_outcome(span)]
    for child in span.children:
        if child is span.children[-1]:
            yield from _span_rows(child, indent + "└─ ", indent + "   ")
        else:
            yield from _span_rows(child, indent + "├─ ", indent + "│  ")


def _span_outcome(span: Span) -> str:
    status = "" if span.status == "succeeded" else span.status
    outcome = ": ".join(filter(None, [status, clip(span.note or "", 100)]))
    usage = format_usage(span.usage) if span.usage and span.usage.tokens else ""
    return "  ".join(filter(None, [usage, one_line(outcome)]))


async def _cancel(project: OpenProject, options: Namespace) -> Result:
    await project.supervisor.cancel(options.run, user_name())
    run = queries.run(project.log, options.run)
    if run.status == "running":
        line = f"The run {run.id} has been told to stop, and has not yet: its code is still working."
        return Result(run, [line], exit_code=1)
    return Result(run, [f"The run {run.id} is {run.status}."])


async def _prune(project: OpenProject, options: Namespace) -> Result:
    seconds = parse_duration(options.older_than)
    if seconds is None:
        raise ConfigError(f"--older-than cannot be {options.older_than!r}. Write it like 30d, 12h or 90m.")
    removed = audit.prune(project.log, now_ms() - round(seconds * 1000), dry_run=options.dry_run)
    verb = "Would remove" if options.dry_run else "Removed"
    return Result({"threads": removed}, [f"{verb} {len(removed):,} threads."])


async def _verify(options: Namespace) -> Result:
    """It opens the database by itself, since checking a log must not change it."""
    if options.file:
        source = open_existing("", Path(options.file).resolve(), is_backup=True)
    else:
        async with choose_project(options, code=False) as project:
            source = open_existing(project.database_url, project.state, is_backup=False)
    with source as database:
        threads = audit.verify(Log(database, Secrets()))

    rows = [[thread.thread_id, str(thread.entries), thread.head, one_line(thread.name or "")] for thread in threads]
    faults = [f"FAULT in {thread.thread_id}: {one_line(thread.fault)}" for thread in threads if thread.fault]
    total = f"{len(threads):,} threads, {sum(thread.entries for thread in threads):,} entries"
    ending = f"{total}: {len(faults):,} with a fault." if faults else f"{total}: every chain holds."
    return Result({"ok": not faults, "threads": threads}, [*table(rows), *faults, ending], exit_code=1 if faults else 0)


def _format_time(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ms / 1000))


_COMMANDS = {"approvals": _approvals, "runs": _runs, "trace": _trace, "cancel": _cancel, "prune": _prune}
