"""`axon resume --check`: says whether stopped runs would go on with the present code, and changes nothing."""

from argparse import Namespace

from msgspec import Struct

from axon.cli.choose_project import choose_project
from axon.cli.terminal.results import Result, table
from axon.core.ids import root_of
from axon.core.states import PARKED
from axon.core.terminal import escape_controls, one_line
from axon.runtime.open_project import OpenProject
from axon.runtime.parked import rehearsal
from axon.store import queries
from axon.store.log import Log
from axon.store.queries import RunRow
from axon.store.waiting import stranded

_NO_LIMIT = 1 << 60


class Checked(Struct):
    """A run that was checked. It is `ok` if it would go on, and otherwise `error` says what would stop it."""

    run_id: str
    kind: str
    name: str
    ok: bool
    error: str | None


async def check_runs(options: Namespace) -> Result:
    project = choose_project(options)
    project.owns_process = True
    async with project:
        log = project.log
        rows = [queries.run(log, root_of(queries.run(log, options.run).id))] if options.run else _stopped_runs(log)
        checked = [await _check(project, row) for row in rows]
    exit_code = 0 if all(run.ok for run in checked) else 1
    return Result(checked, _lines(checked) or ["No run is parked or interrupted."], exit_code)


def _stopped_runs(log: Log) -> list[RunRow]:
    """The root runs that are parked or stranded, or were interrupted and can be resumed. The oldest is first."""

    def with_status(status: str) -> list[RunRow]:
        return queries.runs(log, _NO_LIMIT, status=status).items

    abandoned = [row for row in with_status("running") if not _has_owner(log, row.id)]
    interrupted = [row for row in with_status("interrupted") + abandoned if _is_resumable(log, row.id)]
    parked = [row for status in PARKED for row in with_status(status)]
    failed_on_waking = [queries.run(log, id) for id in stranded.roots(log)]
    return sorted(parked + failed_on_waking + interrupted, key=lambda row: row.id)


def _has_owner(log: Log, root_id: str) -> bool:
    release = log.locks.attempt(root_id)
    if release:
        release()
    return release is None


def _is_resumable(log: Log, root_id: str) -> bool:
    start = queries.start(log, root_id)
    return start is not None and start.resumable


async def _check(project: OpenProject, row: RunRow) -> Checked:
    error = await rehearsal.check(project, row.id)
    message = project.secrets.redact(str(error)) if error else None
    return Checked(run_id=row.id, kind=row.kind, name=row.name, ok=error is None, error=message)


def _lines(checked: list[Checked]) -> list[str]:
    """A line for each run. Below it, indented, is what would stop it."""
    rows = [
        [run.run_id, one_line(f"{run.kind} {run.name}"), "would go on" if run.ok else "would stop"] for run in checked
    ]
    lines = []
    for run, heading in zip(checked, table(rows), strict=True):
        lines.append(heading)
        lines += [f"  {line}" for line in escape_controls(run.error or "").splitlines()]
    return lines
