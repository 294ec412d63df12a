"""The commands that read or tidy the log: `approvals`, `events`, `runs`, `trace`, `cancel`, `verify` and `prune`."""

from argparse import Namespace
from pathlib import Path

from axon.cli.choose_project import choose_project
from axon.cli.reports.runs import list_runs
from axon.cli.reports.trace import show_trace
from axon.cli.reports.waiting import list_approvals, list_events
from axon.cli.terminal.host import user_name
from axon.cli.terminal.results import Result, run_and_print, table
from axon.contracts.duration import parse_duration
from axon.core.errors import ConfigError
from axon.core.ids import now_ms
from axon.core.secrets.masking import Secrets
from axon.core.terminal import one_line
from axon.runs.durable.recovery import recover
from axon.runtime.open_project import OpenProject
from axon.store import audit, queries
from axon.store.backends.connect import open_existing
from axon.store.log import Log
from axon.store.waiting.due import resolve_due


def main(options: Namespace) -> int:
    return run_and_print(options, _verify if options.command == "verify" else _execute)


async def _execute(options: Namespace) -> Result:
    writes = options.command == "cancel" or (options.command == "prune" and not options.dry_run)
    async with choose_project(options, code=False) as project:
        if project.log.is_migrated or writes:  # A read leaves an older log as it is.
            recover(project.log)
            if options.command != "prune":  # It would remove the expired events, which `prune` is to count.
                resolve_due(project.log)
        return await _COMMANDS[options.command](project, options)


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
    events = f"{removed.events:,} events that nobody took, and {removed.expired_events:,} that have expired"
    return Result(removed, [f"{verb} {len(removed.threads):,} threads, {events}."])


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


_COMMANDS = {
    "approvals": list_approvals,
    "events": list_events,
    "runs": list_runs,
    "trace": show_trace,
    "cancel": _cancel,
    "prune": _prune,
}
