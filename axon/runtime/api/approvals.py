"""`axon.approvals`: the current principal lists and decides approvals, in a route or an embedding program."""

from collections.abc import Mapping, Sequence
from functools import partial

from axon.core.errors import InputError, TooLarge, clip
from axon.core.ids import OPERATOR
from axon.core.states import ACTIVE
from axon.runs.run import BaseRun
from axon.runtime.caller import current_caller, keeps_caller
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.parked import waking
from axon.runtime.parked.approvals import (
    DecidedRun,
    check_outside_run,
    find_pending,
    obstacles_as_conflicts,
    record_all,
)
from axon.runtime.parked.continued import ContinuedStream
from axon.runtime.privacy import approval_as_seen_by
from axon.runtime.start_context import DEFAULT_CONTEXT
from axon.store import queries
from axon.store.waiting import approvals as stored
from axon.store.waiting.approvals import Approval, decision_of
from axon.store.waiting.due import resolve_due

LONGEST_REASON = 10_000

Reasons = Mapping[str, str | None]  # By the id of an approval.


class Approvals:
    """The approvals that the current principal may decide: any for the operator, and a user's own confirmations.

    Any other is not found. None of this works inside a run, so that no model can consent for a person.
    """

    @keeps_caller
    async def approve(self, id: str, reason: str | None = None) -> ContinuedStream:
        """Approves a call, and returns the stream of its run as that goes on."""
        return await _decide(approve={_checked_id(id): reason}, reject={})

    @keeps_caller
    async def reject(self, id: str, reason: str | None = None) -> ContinuedStream:
        """Rejects a call, and returns the stream of its run as that goes on. A model is told the reason."""
        return await _decide(approve={}, reject={_checked_id(id): reason})

    @keeps_caller
    async def decide(
        self, *, approve: Sequence[str] | Reasons = (), reject: Sequence[str] | Reasons = ()
    ) -> ContinuedStream:
        """Decides several approvals of one run, all or none. Each argument has ids, or maps them to reasons."""
        return await _decide(approve=_with_reasons(approve), reject=_with_reasons(reject))

    @keeps_caller
    async def list(self) -> list[Approval]:
        """Those that wait, the oldest first."""
        project, principal = _project_and_principal()
        resolve_due(project.log)
        return [approval_as_seen_by(principal, each) for each in stored.find(project.log, "pending", principal)]


approvals = Approvals()


def _project_and_principal() -> tuple[OpenProject, str]:
    check_outside_run("Using axon.approvals")
    project = current_project()
    project.check_loop()
    return project, current_caller().principal


async def _decide(*, approve: Reasons, reject: Reasons) -> ContinuedStream:
    project, principal = _project_and_principal()
    reasons = {**approve, **reject}
    if not reasons:
        raise InputError("There is nothing to decide. Give the id of an approval to approve or to reject.")
    if both := approve.keys() & reject.keys():
        raise InputError(f"The approval {clip(min(both), 80)!r} cannot be both approved and rejected. Choose one.")

    decided = []
    for approval in find_pending(project, list(reasons), principal):
        reason = await _accept_reason(project, principal, approval, reasons[approval.id])
        decided.append((approval, decision_of(principal, approval, approved=approval.id in approve, reason=reason)))
    if principal != OPERATOR and project.supervisor.status(decided[0][0].run_id) not in ACTIVE:
        project.supervisor.check_room(DEFAULT_CONTEXT)
    with obstacles_as_conflicts():
        run = record_all(project, decided)
    return await _follow(run, first_id=decided[0][0].id)


async def _follow(decided: DecidedRun, *, first_id: str) -> ContinuedStream:
    """Sees to it that the run acts on its decisions, here or in the process that has it."""
    project = decided.project
    carry_on = partial(decided.carry_on, force=False, context=DEFAULT_CONTEXT)
    if decided.release:
        run: BaseRun | None = await carry_on()
    else:
        run = await waking.carry_on(project, decided.id, DEFAULT_CONTEXT) or project.supervisor.live.get(decided.id)
    _, position = stored.decision_entry(project.log, first_id)
    return ContinuedStream(project.supervisor, decided.id, after=position - 1, run=run, read_back=carry_on)


async def _accept_reason(project: OpenProject, principal: str, approval: Approval, reason: object) -> str | None:
    """A reason as it may be stored. A user's is text that a model will read, so it passes `on_input`."""
    if reason is None or reason == "":
        return None
    if not isinstance(reason, str):
        raise InputError(f"A reason is text, not {clip(repr(reason), 80)}.")
    if len(reason) > LONGEST_REASON:
        raise TooLarge(f"The reason has {len(reason):,} characters, and the limit is {LONGEST_REASON:,}. Shorten it.")
    if principal == OPERATOR or not (hooks := project.turn_services.load_hooks()):
        return reason
    from axon.turn.hooks.turn_hooks import TurnHooks

    asker = queries.run(project.log, approval.run_id)
    return await TurnHooks(hooks, asker.name if asker.kind == "turn" else "", run=None).input_text(reason)


def _with_reasons(given: Sequence[str] | Reasons) -> Reasons:
    if not isinstance(given, Mapping | list | tuple):
        raise InputError(f"Give a list of approvals' ids, or a dict from id to reason, not {clip(repr(given), 80)}.")
    ids = [_checked_id(id) for id in given]
    return given if isinstance(given, Mapping) else dict.fromkeys(ids)


def _checked_id(id: object) -> str:
    if not isinstance(id, str) or not id.isprintable():
        raise InputError(f"An approval's id is text such as 'ap_1a2b', not {clip(repr(id), 80)}.")
    return id
