"""A steer to a parked thread."""

from contextlib import suppress

from axon.core.errors import Conflict
from axon.core.ids import root_of
from axon.runs.durable.journal import Journal
from axon.store import queries
from axon.store.log import Log
from axon.store.scheduling.waiting_messages import Holder
from axon.store.waiting import approvals
from axon.turn.steering.terms import Terms, may_join, terms_of

REASON = "The user sent a new message instead."


def could_join(log: Log, steer: Terms, holders: list[Holder]) -> bool:
    """False if a turn is parked in the thread, and the steer asks for something else than that turn has."""
    for holder in holders:
        if not holder.is_parked or queries.run(log, holder.run_id).kind != "turn":
            continue
        root_id = root_of(holder.run_id)
        saved = Journal(log, root_id).read()[holder.run_id]
        if saved.start and saved.messages:
            return may_join(steer, terms_of(log, saved.start, queries.launch(log, root_id), saved.messages[0].schema))
    return True


def reject_approvals(log: Log, root_id: str, sender: str, sent_at: int) -> None:
    """Rejects a parked turn's approvals, if the steer at the position `sent_at` answers all that the turn waits for.

    It does not answer an approval that was asked for after it, nor the question whether a cut-off call took effect.
    """
    if queries.run(log, root_id).kind != "turn":
        return
    sql = "SELECT id, kind, position FROM waits WHERE root_id = ? AND open = 1 AND status || '' = 'pending'"
    pending = log.query(sql, root_id)
    if not all(kind == "approval" and position < sent_at for _, kind, position in pending):
        return
    asked = [approvals.get(log, id) for id, _, _ in pending]
    if any(approval.repeat or not approvals.may_decide(sender, approval) for approval in asked):
        return
    for approval in asked:
        with suppress(Conflict):  # Somebody else was quicker.
            approvals.record(log, [approvals.decision_of(sender, approval, approved=False, reason=REASON)])
