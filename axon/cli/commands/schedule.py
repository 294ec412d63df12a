"""`axon schedule`: lists the schedules, as a table or as lines for the system's cron."""

import shlex
from argparse import Namespace
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from axon.catalog.config import require_project
from axon.cli.own_command import own_command
from axon.cli.parsing.flag_schema import flag_name
from axon.cli.terminal.results import Result, run_and_print, table
from axon.core.errors import ConfigError
from axon.core.ids import now_ms
from axon.core.json import as_text, to_jsonable
from axon.runtime.project import Project
from axon.store.queries import RunRow
from axon.workers import schedules
from axon.workers.schedules import CronJob

_CRONTAB_NOTE = (
    "# Use these in place of `axon serve` and `axon worker`, which would fire them as well.\n"
    "# A cron that does not know CRON_TZ, such as Debian's, goes by the machine's time zone."
)
_TIME_FORMAT = "%Y-%m-%d %H:%M"


class ScheduleStatus(Struct):
    """A schedule, with its next time and its last run, as --json prints it."""

    name: str
    script: str
    cron: str
    timezone: str
    next: str | None
    last: RunRow | None
    crontab: str | None = None


def main(options: Namespace) -> int:
    return run_and_print(options, _list_schedules)


async def _list_schedules(options: Namespace) -> Result:
    statuses = []
    rows = []
    async with Project(require_project(options.project)) as project:
        for job in schedules.read(project):
            status = _status(project, job)
            if options.crontab:
                status.crontab = _crontab_entry(project, job)
            statuses.append(status)
            rows.append(_table_row(job, status))

    if options.crontab:
        entries = [str(status.crontab) for status in statuses]
        return Result(statuses, [_CRONTAB_NOTE, *entries] if entries else [])
    if not statuses:
        return Result(statuses, ["No schedules. Add one to axon.toml, under [[schedules]]."])
    return Result(statuses, table([["SCHEDULE", "CRON", "TIMEZONE", "NEXT", "LAST"], *rows]))


def _status(project: Project, job: CronJob) -> ScheduleStatus:
    last = next(iter(job.last_runs()), None)
    if last:
        last = replace(last, status=project.supervisor.status(last.id))
    next_ms = next(iter(job.ticks(now_ms())), None)
    return ScheduleStatus(
        name=job.name,
        script=job.settings.script,
        cron=job.cron,
        timezone=job.settings.timezone,
        next=None if next_ms is None else datetime.fromtimestamp(next_ms / 1000, job.zone).isoformat(),
        last=last,
    )


def _table_row(job: CronJob, status: ScheduleStatus) -> list[str]:
    next_time = datetime.fromisoformat(status.next).strftime(_TIME_FORMAT) if status.next else ""
    last_run = "never"
    if status.last:
        started = datetime.fromtimestamp(status.last.started_ms / 1000, job.zone)
        last_run = f"{started.strftime(_TIME_FORMAT)} {status.last.status} {status.last.id}"
    return [status.name, status.cron, status.timezone, next_time, last_run]


def _crontab_entry(project: Project, job: CronJob) -> str:
    command = f"cd {shlex.quote(str(project.root))} && {shlex.join(_run_command(job))}"
    command = command.replace("%", r"\%")  # To cron, a bare % ends the command.
    has_empty_list = [] in to_jsonable(job.settings.args).values()  # No flag can pass an empty list.
    if not _is_standard_cron(job.cron) or "\n" in command or has_empty_list:
        raise ConfigError(f"The system's cron cannot take the schedule {job.name!r}. Let `axon serve` fire it.")
    return f"CRON_TZ={job.settings.timezone}\n{job.cron} {command}"


def _run_command(job: CronJob) -> list[str]:
    settings = job.settings
    words = [*own_command(), "run", f"--lock={settings.script}-{job.work[:8]}"]
    if settings.timeout:
        words.append(f"--timeout={settings.timeout:g}")
    if settings.thread:
        words.append(f"--thread={settings.thread}")
    if settings.principal:
        words.append(f"--as={settings.principal}")
    if settings.context:
        words.append(f"--as-context={as_text(settings.context)}")
    words += ["-s", settings.script]
    if settings.args:
        words.append("--")
    for name, value in to_jsonable(settings.args).items():
        items = value if isinstance(value, list) else [value]
        words += [f"{flag_name(name)}={as_text(item)}" for item in items]
    return words


def _is_standard_cron(expression: str) -> bool:
    """Whether it has five fields, and uses neither L (the last day) nor # (the nth weekday)."""
    uses_last = "L" in expression.upper().replace("JUL", "")
    return len(expression.split()) == 5 and not uses_last and "#" not in expression
