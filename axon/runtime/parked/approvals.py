"""Approving and rejecting."""

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET, Struct

from axon.core.errors import InputError
from axon.core.ids import root_of
from axon.runs.run import BaseRun
from axon.runtime import resume
from axon.runtime.open_project import OpenProject
from axon.runtime.parked.done_calls import checked_result
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.store import interruptions
from axon.store.backends.locks import Release
from axon.store.waiting import approvals
from axon.store.waiting.due import resolve_due


class DecidedRun(Struct, frozen=True):
    """A root run that has just had a decision. With `release`, the decider has its lock, and must carry it on."""

    project: OpenProject
    id: str
    release: Release | None

    @property
    def stays_elsewhere(self) -> bool:
        """Whether another process has the run, and will keep it through all of its waits."""
        start = None if self.release else interruptions.latest_start(self.project.log, self.id)
        return bool(start and start.launch and start.launch.stays)

    async def carry_on(self, *, force: bool, context: StartContext) -> BaseRun:
        """Returns the run as it goes on. If another process has it, that is once it has stopped there."""
        release = self.release or await self.project.log.locks.acquire(self.id)
        options = ResumeOptions(force=force, only_if_resolved=True, context=context)
        return resume.resume_or_release(self.project, self.id, release, options)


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
    """Records the same decision on approvals of one run, and returns that run as it goes on."""
    decided = record(project, ids, approved=approved, by=by, reason=reason, done=done, result=result)
    return await decided.carry_on(force=force, context=context)


def record(
    project: OpenProject, ids: Sequence[str], *, approved: bool, by: str, reason: str | None, done: bool, result: Any
) -> DecidedRun:
    """Records the same decision on approvals of one run.

    With `done`, a call that was cut off counts as having returned `result`, and is not repeated.
    """
    log = project.log
    resolve_due(log)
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
    return DecidedRun(project, root_id, release)
