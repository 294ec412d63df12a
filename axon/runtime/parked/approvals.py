"""Approving and rejecting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import UNSET, Struct

from axon.catalog.modules import Disabled
from axon.core.entries import Decision
from axon.core.errors import AxonError, ConfigError, Conflict, Diverged, Forbidden, InputError, Rejected
from axon.core.ids import OPERATOR, root_of
from axon.core.tracebacks import with_location
from axon.gate.approval import rejection
from axon.runs.durable.journal import Journal
from axon.runs.durable.recovery import close_abandoned, close_failed
from axon.runs.finished import FinishedRun
from axon.runs.run import BaseRun
from axon.runs.scope import current_scope
from axon.runtime import resume
from axon.runtime.open_project import OpenProject
from axon.runtime.parked.done_calls import checked_result
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.store import interruptions
from axon.store.backends.locks import Release
from axon.store.waiting import approvals
from axon.store.waiting.approvals import Approval
from axon.store.waiting.due import resolve_due


class DecidedRun(Struct, frozen=True):
    """A root run that has just had a decision. With `release`, the decider has its lock, and must carry it on.

    With an `ending`, the decision was a rejection, and the project can no longer run the run.
    """

    project: OpenProject
    id: str
    release: Release | None
    ending: AxonError | None = None

    @property
    def stays_elsewhere(self) -> bool:
        """Whether another process has the run, and will keep it through all of its waits."""
        start = None if self.release else interruptions.latest_start(self.project.log, self.id)
        return bool(start and start.launch and start.launch.stays)

    async def carry_on(self, *, force: bool, context: StartContext) -> BaseRun:
        """Returns the run as it goes on. If another process has it, that is once it has stopped there."""
        release = self.release or await self.project.log.locks.acquire(self.id)
        if self.ending:
            return self._end(self.ending, release)
        options = ResumeOptions(force=force, only_if_resolved=True, context=context)
        return resume.resume_or_release(self.project, self.id, release, options)

    def _end(self, error: AxonError, release: Release) -> BaseRun:
        log = self.project.log
        try:
            close_abandoned(Journal(log, self.id))
            close_failed(log, self.id, error)
        finally:
            release()
        run = FinishedRun(log, self.id, resume.read(self.project, self.id)[self.id])
        run.error = error
        return run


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
    project: OpenProject,
    ids: Sequence[str],
    *,
    approved: bool,
    by: str,
    reason: str | None,
    done: bool = False,
    result: Any = UNSET,
) -> DecidedRun:
    """Records the same decision of the operator's on approvals of one run.

    With `done`, a call that was cut off counts as having returned `result`, and is not repeated.
    """
    decided = []
    for approval in find_pending(project, ids, OPERATOR):
        data = checked_result(project, approval, done=done, result=result)
        decided.append((approval, Decision(approval.id, approval.call_id, approved, by, reason, done, data)))
    return record_all(project, decided)


def find_pending(project: OpenProject, ids: Sequence[str], principal: str) -> list[Approval]:
    """The approvals of those ids. Each must wait and be the principal's to decide, and all must be of one run."""
    resolve_due(project.log)
    pending = [approvals.get_pending(project.log, id, principal) for id in dict.fromkeys(ids)]
    if len({root_of(approval.run_id) for approval in pending}) > 1:
        raise InputError("These approvals belong to different runs. Decide those of one run at a time.")
    return pending


def record_all(project: OpenProject, decided: Sequence[tuple[Approval, Decision]]) -> DecidedRun:
    """Records decisions on what `find_pending` has given, all or none.

    Consent that could not be acted on would be used up for nothing, so that raises. A rejection always counts.
    """
    log = project.log
    consented = [approval for approval, decision in decided if decision.approved]
    for approval in consented:
        check_can_approve(project, approval)
    root_id = root_of(decided[0][0].run_id)
    ending = None
    # With the lock first, a server that looks for decided runs cannot take this one from under the caller.
    release = log.locks.attempt(root_id)
    try:
        if release and (obstacle := _obstacle(project, root_id)):
            if consented:
                raise obstacle
            ending = _ending(*decided[0], obstacle)
        approvals.record(log, [decision for _, decision in decided])
    except BaseException:
        if release:
            release()
        raise
    return DecidedRun(project, root_id, release, ending)


def check_can_approve(project: OpenProject, approval: Approval) -> None:
    """Raises if the present code may not give consent, or if the call's tool is switched off."""
    check_outside_run("Approving a call")
    try:
        project.tools.by_id(approval.tool)
    except Disabled:
        raise
    except ConfigError:  # It may be a step, or a tool that only a running turn has. The resume finds out.
        pass


def check_outside_run(action: str) -> None:
    """Consent comes from a person. Any code in a run may have been led there by a model."""
    if scope := current_scope.get():
        raise Forbidden(
            f"{action} is not possible in the {scope.run.kind} {scope.run.name!r}, since a run must not consent for "
            "a person. Do it in a route or in your own program, or allow the call in the policy."
        )


@contextmanager
def obstacles_as_conflicts() -> Iterator[None]:
    """For a caller that has found its approvals. What the project then lacks is no mistake of that caller's."""
    try:
        yield
    except InputError:
        raise
    except ConfigError as error:
        raise Conflict(
            f"The call cannot go ahead just now: {with_location(error)}",
            public="The call cannot go ahead just now. Try again later, or reject it.",
        ) from None


def _obstacle(project: OpenProject, root_id: str) -> ConfigError | None:
    """What the project lacks to carry the run on, if anything."""
    try:
        resume.prepare(project, root_id, resume.read(project, root_id))
    except InputError as error:  # It is the run's input that no longer fits, and not the decider's.
        return ConfigError(str(error))
    except ConfigError as error:
        return error
    return None


def _ending(approval: Approval, decision: Decision, obstacle: ConfigError) -> AxonError:
    """How a run ends that has a rejection, and cannot be told so. A lone call has nothing more to do."""
    denial = rejection(decision)
    if approval.run_kind == "tool" and denial:
        return Rejected(approval.tool, denial.layer, denial.rule)
    root_id = root_of(approval.run_id)
    return Diverged(
        f"The call is rejected, but the run {root_id} cannot go on: {with_location(obstacle)} "
        f"When that is put right: axon resume {root_id}"
    )
