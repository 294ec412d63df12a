"""Approving and rejecting, and what happens when nobody does."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context

from msgspec.structs import replace

from axon.core.entries import ApprovalRequested
from axon.core.errors import AxonError, BudgetExceeded, Conflict, InputError
from axon.core.ids import root_of
from axon.core.settings import Budget
from axon.core.terminal import escape_controls
from axon.core.tracebacks import with_location
from axon.runs.run import BaseRun, Run
from axon.runtime import resume
from axon.runtime.error_log import log_error, report_failure
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.runtime.start_script import prepare_script
from axon.store import approvals, inbox, waits
from axon.store.log import Log

NOTIFY_SECONDS = 60
UNATTENDED = StartContext(on_start=report_failure, unlimited=True)  # For a run that nobody waits for.


async def decide(
    project: OpenProject,
    ids: Sequence[str],
    *,
    approved: bool,
    by: str,
    reason: str | None,
    force: bool,
    context: StartContext = DEFAULT_CONTEXT,
) -> BaseRun:
    """Records the same decision on approvals of one run, and returns that run as it goes on."""
    log = project.log
    expire(log)
    root_id, *other_roots = {root_of(approvals.get_pending(log, id).run_id) for id in ids}
    if other_roots:
        raise InputError("These approvals belong to different runs. Decide those of one run at a time.")
    # With the lock first, a server that looks for decided runs cannot take this one from under the caller.
    release = log.locks.attempt(root_id)
    try:
        if release:  # A decision that could not be acted on would be used up for nothing.
            resume.prepare(project, root_id, resume.read(project, root_id))
        for id in dict.fromkeys(ids):
            approvals.decide(log, id, approved, by, reason)
    except BaseException:
        if release:
            release()
        raise
    release = release or await log.locks.acquire(root_id)
    options = ResumeOptions(force=force, only_if_resolved=True, context=context)
    return resume.resume_or_release(project, root_id, release, options)


def expire(log: Log) -> None:
    """Resolves each wait whose time has come. Its run is then due to be resumed."""
    log.flush()
    for id, kind in waits.overdue(log):
        if kind == "approval":
            with suppress(Conflict):
                approvals.decide(log, id, approved=False, by="expiry", reason="Nobody decided in time.")


def resume_if_due(project: OpenProject, root_id: str) -> BaseRun | None:
    """Carries on a run that has a resolved wait to act on, unless another process has the run."""
    if not inbox.has_resolution(project.log, root_id):
        return None
    release = project.log.locks.attempt(root_id)
    if release is None:
        return None
    options = ResumeOptions(only_if_resolved=True, context=UNATTENDED)
    return Context().run(resume.resume_or_release, project, root_id, release, options)


async def settle(project: OpenProject, root_id: str) -> None:
    """Applies the expiries that are due. If that run then has a decision to act on, it goes on, to its next stop."""
    expire(project.log)
    try:
        if run := resume_if_due(project, root_id):
            await run.wait()
    except AxonError as error:
        log_error(f"Resuming {root_id}", error)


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
