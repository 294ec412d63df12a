"""Approving and rejecting, and what happens when nobody does."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context

from msgspec.structs import replace

from axon.core.entries import ApprovalRequested
from axon.core.errors import AxonError, BudgetExceeded, Conflict, InputError
from axon.core.ids import now_ms, root_of
from axon.core.settings import Budget
from axon.core.terminal import escape_controls
from axon.core.tracebacks import with_location
from axon.runs.run import BaseRun, Run
from axon.runtime import resume
from axon.runtime.error_log import log_error, report_failure
from axon.runtime.project import Project
from axon.runtime.start_script import prepare_script
from axon.runtime.supervisor import Origin, origin
from axon.store import approvals
from axon.store.log import Log

NOTIFY_SECONDS = 60


async def decide(
    project: Project, ids: Sequence[str], approved: bool, by: str, reason: str | None, force: bool
) -> BaseRun:
    """Records the decision, and returns the run as it goes on."""
    log = project.log
    expire(log)
    root_id, *others = {root_of(approvals.pending(log, id).run_id) for id in ids}
    if others:
        raise InputError("These approvals belong to different runs. Decide those of one run at a time.")
    # With the lock first, a server that looks for decided runs cannot take this one from under the caller.
    release = log.locks.attempt(root_id)
    try:
        if release:  # A decision that could not be acted on would be used up for nothing.
            resume.prepare(project, root_id, resume.read(project, root_id), force)
        for id in dict.fromkeys(ids):
            approvals.record(log, id, approved, by, reason)
    except BaseException:
        if release:
            release()
        raise
    release = release or await log.locks.acquire(root_id)
    return resume.resume_locked(project, root_id, release, force=force, if_decided=True)


def expire(log: Log) -> None:
    """Rejects what has waited too long. Its run is then due to be resumed."""
    log.flush()
    for approval in approvals.select(log, "status = 'pending' AND expires_ms <= ?", now_ms()):
        with suppress(Conflict):
            approvals.record(log, approval.id, False, "expiry", "Nobody decided in time.")


async def settle(project: Project, root_id: str) -> None:
    """Applies the expiries that are due. If that run then has a decision to act on, it goes on, to its next stop."""
    log = project.log
    expire(log)
    if not approvals.has_unused(log, root_id):
        return
    release = log.locks.attempt(root_id)
    if release is None:
        return

    def start() -> BaseRun:
        origin.set(Origin(on_start=report_failure))
        return resume.resume_locked(project, root_id, release, force=False, if_decided=True)

    try:
        await Context().run(start).wait()
    except AxonError as error:
        log_error(f"Resuming {root_id}", error)


def notify(project: Project, run: Run, asked: ApprovalRequested) -> None:
    """Runs the notify script on its own, outside the run's thread, budget and policy layers."""
    name = project.settings.approvals.notify
    if name is None or (run.root.kind, run.root.name) == ("script", name):
        return
    facts = {"approval_id": asked.approval_id, "run_id": run.root.id, "principal": run.thread.principal}
    facts |= {"tool": asked.tool, "args": approvals.get(project.log, str(asked.approval_id)).args}

    def report(error: BaseException | None) -> None:
        if error:
            sys.stderr.write(
                escape_controls(project.secrets.redact(f"axon: The notify script failed: {with_location(error)}\n"))
            )

    def ended(notice: BaseRun) -> None:
        late = AxonError(f"It was stopped after {NOTIFY_SECONDS} s, which is all that it may take. Make it do less.")
        report(late if isinstance(notice.stopped, BudgetExceeded) else notice.error)

    def start() -> None:
        declared = project.scripts.parameters(project.scripts.get(name)).named
        spec = prepare_script(project, name, {key: value for key, value in facts.items() if key in declared}, None)
        notice = project.runs.start(
            spec, replace(project.launch, limits=Budget(max_seconds=NOTIFY_SECONDS)), exempt=True
        )
        project.background_runs.add(notice.done)
        notice.done.add_done_callback(project.background_runs.discard)
        notice.done.add_done_callback(lambda _: ended(notice))

    try:
        Context().run(start)
    except AxonError as error:
        report(error)
