"""`axon runs`: the root runs, with what each waits for and how far its batch has got."""

from argparse import Namespace

from msgspec.structs import asdict, replace

from axon.cli.terminal.results import Result, format_time, table
from axon.core.entries import Progress, WaitSummary
from axon.core.ids import OPERATOR
from axon.core.terminal import one_line
from axon.runtime.open_project import OpenProject
from axon.store import inbox, queries
from axon.store.log import Log
from axon.store.queries import RunRow
from axon.store.waiting import stranded, waits
from axon.views.wording import describe_progress

MAX_WAITS = 20  # Of one run, in the JSON.
MAX_DESCRIBED = 2


class ListedRun(RunRow, frozen=True):
    """A root run, with the first of its waits and its latest batch. One that `is_due` has only to be resumed.

    One that `is_stranded` failed as it woke, and goes on once its code is put right.
    """

    waits: list[WaitSummary]
    is_due: bool
    is_stranded: bool
    progress: Progress | None


async def list_runs(project: OpenProject, options: Namespace) -> Result:
    log = project.log
    thread_id = queries.find_thread(log, options.thread, OPERATOR).id if options.thread else None
    page = queries.runs(log, max(options.limit, 1), evals=options.evals, status=options.status, thread_id=thread_id)
    runs = [_look_up(log, row) for row in page.items]
    if not runs:
        return Result(runs, ["No runs."])
    rows = [
        [run.id, format_time(run.started_ms), run.status, f"{run.kind} {run.name}", run.principal, _note(run)]
        for run in runs
    ]
    note_heading = "NOTE" if any(row[-1] for row in rows) else ""
    return Result(runs, table([["RUN", "STARTED", "STATUS", "WHAT", "BY", note_heading], *rows]))


def _look_up(log: Log, row: RunRow) -> ListedRun:
    progress = queries.progress(log, row.id)
    return ListedRun(
        **asdict(row),
        waits=waits.pending(log, row.id, MAX_WAITS),
        is_due=inbox.is_due(log, row.id),
        is_stranded=row.status == "failed" and stranded.is_stranded(log, row.id),
        progress=replace(progress, failures=()) if progress else None,
    )


def _note(run: ListedRun) -> str:
    parts = []
    if run.progress:
        parts.append(f"{run.progress.name}: {describe_progress(run.progress, is_running=run.status == 'running')}")
    if run.is_stranded:
        parts.append("could not wake with this code: see `axon resume --check`, then `axon resume --due`")
    elif run.is_due:
        parts.append("due to go on")
    elif run.waits:
        parts += [f"waits for {waits.describe(wait)}" for wait in run.waits[:MAX_DESCRIBED]]
        if run.waits[MAX_DESCRIBED:]:
            parts.append("and more")
    return one_line("; ".join(parts))
