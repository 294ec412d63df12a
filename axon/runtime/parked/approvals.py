"""Approving and rejecting, and announcing that an approval waits."""

import sys
from collections.abc import Sequence
from contextvars import Context
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from axon.core.entries import ApprovalRequested
from axon.core.errors import AxonError, BudgetExceeded, InputError
from axon.core.ids import root_of
from axon.core.settings import Budget
from axon.core.terminal import escape_controls
from axon.core.tracebacks import with_location
from axon.runs.run import BaseRun, Run
from axon.runtime import resume
from axon.runtime.open_project import OpenProject
from axon.runtime.parked.done_calls import checked_result
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.unattended.due import expire
from axon.store import approvals

NOTIFY_SECONDS = 60


async def decide(
    project: OpenProject,
    ids: Sequence[str],
    *,
    approved: bool,
    by: str,
    reason: str | None,
    force: bool,
    done: bool = False,
    result: Any = UNSET,
    context: StartContext = DEFAULT_CONTEXT,
) -> BaseRun:
    """Records the same decision on approvals of one run, and returns that run as it goes on.

    With `done`, a call that was cut off counts as having returned `result`, and is not repeated.
    """
    log = project.log
    expire(log)
    pending = [approvals.get_pending(log, id) for id in ids]
    root_id, *other_roots = {root_of(approval.run_id) for approval in pending}
    if other_roots:
        raise InputError("These approvals belong to different runs. Decide those of one run at a time.")
    results = {approval.id: checked_result(project, approval, done=done, result=result) for approval in pending}
    # With the lock first, a server that looks for decided runs cannot take this one from under the caller.
    release = log.locks.attempt(root_id)
    try:
        if release:  # A decision that could not be acted on would be used up for nothing.
            resume.prepare(project, root_id, resume.read(project, root_id))
        for id, data in results.items():
            approvals.decide(log, id, approved, by, reason, done=done, result=data)
    except BaseException:
        if release:
            release()
        raise
    release = release or await log.locks.acquire(root_id)
    options = ResumeOptions(force=force, only_if_resolved=True, context=context)
    return resume.resume_or_release(project, root_id, release, options)


def notify(project: OpenProject, run: Run, request: ApprovalRequested) -> None:
    """Runs the notify script on its own, outside the run's thread, budget and policy layers."""
    name = project.settings.approvals.notify
    if name is None or (run.root.kind, run.root.name) == ("script", name):
        return
    offered = {
        "approval_id": request.approval_id,
        "run_id": run.root.id,
        "principal": run.thread.principal,
        "tool": request.tool,
        "args": approvals.get(project.log, str(request.approval_id)).args,
    }
    try:
        Context().run(_start_notify_script, project, name, offered)
    except AxonError as error:
        _report_notify_failure(project, error)


def _start_notify_script(project: OpenProject, name: str, offered: dict[str, object]) -> None:
    declared = project.scripts.parameters(project.scripts.get(name)).named
    spec = prepare_script(project, name, {key: value for key, value in offered.items() if key in declared}, None)
    launch = replace(project.launch, limits=Budget(max_seconds=NOTIFY_SECONDS))
    run = project.start(spec, StartContext(launch=launch, unlimited=True))
    project.background_runs.add(run.done)

    def on_done(_: object) -> None:
        project.background_runs.discard(run.done)
        if isinstance(run.stop_reason, BudgetExceeded):
            message = f"It was stopped after {NOTIFY_SECONDS} s, which is all that it may take. Make it do less."
            _report_notify_failure(project, AxonError(message))
        elif run.error:
            _report_notify_failure(project, run.error)

    run.done.add_done_callback(on_done)


def _report_notify_failure(project: OpenProject, error: BaseException) -> None:
    message = f"axon: The notify script failed: {with_location(error)}\n"
    sys.stderr.write(escape_controls(project.secrets.redact(message)))
