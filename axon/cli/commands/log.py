"""The commands that read or tidy the log: `approvals`, `runs`, `trace`, `cancel`, `verify` and `prune`."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from axon.cli.choose_project import choose
from axon.cli.terminal.host import user
from axon.cli.terminal.progress import spent
from axon.cli.terminal.results import Answer, answer, table
from axon.contracts.validator import ValidationError, Validator
from axon.core.errors import ConfigError, clip
from axon.core.ids import OPERATOR, now_ms, root_of
from axon.core.json import as_text
from axon.core.secrets.masking import Secrets
from axon.core.settings import Duration, read_duration
from axon.core.terminal import escape_invisible, one_line
from axon.runs.durable.recovery import recover
from axon.runtime.approvals import expire
from axon.runtime.open_project import OpenProject
from axon.store import approvals, audit, inbox, queries
from axon.store.backends.connect import open_existing
from axon.store.log import Log
from axon.views.trace import Span, trace


def main(options: Namespace) -> int:
    return answer(options, _execute)


async def _execute(options: Namespace) -> Answer:
    if options.command == "verify":
        return await _verify(options)
    async with choose(options, code=False) as project:
        if project.log.is_migrated or _writes(options):  # A read leaves an older log as it is.
            recover(project.log)
            expire(project.log)
        if options.command == "cancel":
            await project.supervisor.cancel(options.run, user())
        return _COMMANDS[options.command](project, options)


def _writes(options: Namespace) -> bool:
    return options.command == "cancel" or (options.command == "prune" and not options.dry_run)


def _approvals(project: OpenProject, options: Namespace) -> Answer:
    found = approvals.page(project.log, None if options.all else "pending", 1 << 60).items
    lines = []
    for each in found:
        run = queries.run(project.log, root_of(each.run_id))
        state = each.status + (f" by {each.decided_by}" if each.decided_by else "")
        state += f": {each.reason}" if each.reason else ""
        state += f", expires {_when(each.expires_ms)}" if each.expires_ms and each.status == "pending" else ""
        # Whole and unambiguous, since this is what a person consents to.
        lines += [f"{each.id}  {one_line(state)}", f"  {each.tool} {escape_invisible(as_text(each.args))}"]
        lines += [f"    {escape_invisible(line.expandtabs(4))}" for line in (each.diff or "").split("\n")[2:]]
        lines += [f"  {each.layer}: {each.rule}"]
        lines += [f"  {run.kind} {run.name} of {run.principal}, {_when(each.created_ms)}, {run.id}", ""]
    if due := inbox.due_roots(project.log):
        lines.append(f"Decided, but not yet carried on: {', '.join(due)}. Run `axon resume --due`.")
    return found, lines or ["Nothing waits for approval."], 0


def _runs(project: OpenProject, options: Namespace) -> Answer:
    thread = queries.find_thread(project.log, options.thread, OPERATOR).id if options.thread else None
    rows = queries.runs(project.log, max(options.limit, 1), status=options.status, thread_id=thread).items
    cells = [[row.id, _when(row.started_ms), row.status, f"{row.kind} {row.name}", row.principal] for row in rows]
    return rows, table([["RUN", "STARTED", "STATUS", "WHAT", "BY"], *cells]) if rows else ["No runs."], 0


def _trace(project: OpenProject, options: Namespace) -> Answer:
    root = trace(project.log.read_tree(queries.run(project.log, options.run).id))
    return root, table(list(_rows(root, "", ""))), 0


def _rows(span: Span, lead: str, below: str) -> Iterator[list[str]]:
    what = one_line(f"{span.kind} {span.name} {clip(as_text(span.args), 40) if span.args else ''}")
    took = "" if span.duration_ms is None else f"{span.duration_ms:>5,} ms"
    outcome = ": ".join(filter(None, ["" if span.status == "succeeded" else span.status, clip(span.note or "", 100)]))
    used = spent(span.usage) if span.usage and span.usage.tokens else ""
    yield [lead + what, took, "  ".join(filter(None, [used, one_line(outcome)]))]
    for child in span.children:
        last = child is span.children[-1]
        yield from _rows(child, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))


def _cancel(project: OpenProject, options: Namespace) -> Answer:
    row = queries.run(project.log, options.run)
    if row.status == "running":
        return row, [f"The run {row.id} has been told to stop, and has not yet: its code is still working."], 1
    return row, [f"The run {row.id} is {row.status}."], 0


async def _verify(options: Namespace) -> Answer:
    if options.file:
        source = open_existing("", Path(options.file).resolve(), is_backup=True)
    else:
        async with choose(options, code=False) as project:
            source = open_existing(project.database_url, project.state, is_backup=False)
    with source as database:
        verdicts = audit.verify(Log(database, Secrets()))
    faults = [f"FAULT in {each.thread_id}: {one_line(each.fault)}" for each in verdicts if each.fault]
    rows = [[each.thread_id, str(each.entries), each.head, one_line(each.name or "")] for each in verdicts]
    total = f"{len(verdicts):,} threads, {sum(each.entries for each in verdicts):,} entries"
    ending = f"{total}: {len(faults):,} with a fault." if faults else f"{total}: every chain holds."
    return {"ok": not faults, "threads": verdicts}, [*table(rows), *faults, ending], int(bool(faults))


def _prune(project: OpenProject, options: Namespace) -> Answer:
    try:
        seconds = read_duration(Validator(Duration).convert(options.older_than))
    except ValidationError:
        raise ConfigError(f"--older-than cannot be {options.older_than!r}. Write it like 30d, 12h or 90m.") from None
    removed = audit.prune(project.log, now_ms() - round(seconds * 1000), dry_run=options.dry_run)
    return {"threads": removed}, [f"{'Would remove' if options.dry_run else 'Removed'} {len(removed):,} threads."], 0


def _when(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ms / 1000))


_COMMANDS: dict[str, Callable[[OpenProject, Namespace], Answer]] = {
    "approvals": _approvals,
    "runs": _runs,
    "trace": _trace,
    "cancel": _cancel,
    "prune": _prune,
}
