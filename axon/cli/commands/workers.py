"""`axon worker` and `axon schedule`."""

import asyncio
import shlex
import sys
from argparse import Namespace
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from axon.catalog.config import require_project
from axon.cli.commands.mcp import own_command
from axon.cli.parsing.script_flags import flag
from axon.cli.terminal.output import Output
from axon.cli.terminal.results import Answer, answer, table
from axon.core.errors import AxonError, ConfigError
from axon.core.ids import now_ms
from axon.core.json import as_text, to_jsonable
from axon.runtime.project import Project
from axon.store.queries import RunRow
from axon.workers import schedules
from axon.workers.queue import queue_of
from axon.workers.shutdown import exit_within, on_signals


class Row(Struct):
    name: str
    script: str
    cron: str
    timezone: str
    next: str | None
    last: RunRow | None
    crontab: str | None = None


def main(options: Namespace) -> int:
    if options.command == "schedule":
        return answer(options, _schedule)
    output = Output(options)
    try:
        with asyncio.Runner() as runner:
            runner.run(_work(options, output))
            exit_within(2, 0)
    except AxonError as error:
        return output.fail(error)
    return 0


async def _work(options: Namespace, output: Output) -> None:
    async with Project(require_project(options.project), model=options.model) as project:
        output.redact, settings = project.secrets.redact, project.settings.worker
        queue_of(project)
        from axon.workers.worker import Worker

        worker = Worker(project, concurrency := options.concurrency or settings.concurrency)
        stop, hurry = on_signals(settings.drain_seconds)
        print(f"Working for {project.root}, on {concurrency} runs at a time.", file=sys.stderr, flush=True)
        await worker.work(stop, hurry)


async def _schedule(options: Namespace) -> Answer:
    async with Project(require_project(options.project)) as project:
        rows, cells = [], []
        for each in schedules.read(project):
            last = next(iter(each.last_runs()), None)
            last = last and replace(last, status=project.supervisor.status(last.id))
            due = next((datetime.fromtimestamp(ms / 1000, each.zone) for ms in each.ticks(now_ms())), None)
            facts = each.name, each.settings.script, each.cron, each.settings.timezone
            rows.append(
                Row(
                    *facts, due.isoformat() if due else None, last, _crontab(project, each) if options.crontab else None
                )
            )
            began = last and f"{datetime.fromtimestamp(last.started_ms / 1000, each.zone):%Y-%m-%d %H:%M}"
            ran = f"{began} {last.status} {last.id}" if last else "never"
            cells.append([each.name, each.cron, each.settings.timezone, f"{due:%Y-%m-%d %H:%M}" if due else "", ran])
    if options.crontab:
        return rows, [_CRONTAB_NOTE, *(str(row.crontab) for row in rows)] if rows else [], 0
    lines = table([["SCHEDULE", "CRON", "TIMEZONE", "NEXT", "LAST"], *cells])
    return rows, lines if rows else ["No schedules. Add one to axon.toml, under [[schedules]]."], 0


_CRONTAB_NOTE = (
    "# Use these in place of `axon serve` and `axon worker`, which would fire them as well.\n"
    "# A cron that does not know CRON_TZ, such as Debian's, goes by the machine's time zone."
)


def _crontab(project: Project, schedule: schedules.CronJob) -> str:
    settings = schedule.settings
    words = [
        *own_command(),
        "run",
        f"--lock={settings.script}-{schedule.work[:8]}",
        *[f"--timeout={settings.timeout:g}"] * bool(settings.timeout),
    ]
    words += [
        *[f"--thread={settings.thread}"] * bool(settings.thread),
        "-s",
        settings.script,
        *["--"] * bool(settings.args),
    ]
    for name, value in to_jsonable(settings.args).items():
        words += [f"{flag(name)}={as_text(item)}" for item in (value if isinstance(value, list) else [value])]
    line = f"cd {shlex.quote(str(project.root))} && {shlex.join(words)}".replace("%", r"\%")
    if (
        len(schedule.cron.split()) != 5
        or "L" in schedule.cron.upper().replace("JUL", "")
        or "#" in schedule.cron
        or "\n" in line
        or [] in to_jsonable(settings.args).values()  # No flag says that.
    ):
        raise ConfigError(f"The system's cron cannot take the schedule {schedule.name!r}. Let `axon serve` fire it.")
    return f"CRON_TZ={settings.timezone}\n{schedule.cron} {line}"
