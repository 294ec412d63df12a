"""Resolves the waits that need nobody to act: those that an event has come for, and those whose time has come."""

from contextlib import nullcontext, suppress

from axon.core.errors import Conflict
from axon.core.ids import now_ms, root_of
from axon.store import inbox
from axon.store.log import Log
from axon.store.waiting import approvals, events

WAITS_PER_TRANSACTION = 100
_OVERDUE = "SELECT id, run_id, kind, name, due_ms FROM waits WHERE status = 'pending' AND due_ms <= ? ORDER BY due_ms"
# With an ORDER BY, Postgres keeps to the index even when its statistics promise an early match in the table.
_ANYTHING_DUE = (
    "SELECT (SELECT ms FROM events WHERE status = 'new' ORDER BY ms LIMIT 1),"
    " (SELECT due_ms FROM waits WHERE status = 'pending' AND due_ms <= ? ORDER BY due_ms LIMIT 1),"
    f" ({inbox.SELECT_DUE} LIMIT 1)"
)


def resolve_due(log: Log) -> None:
    """Leaves each such wait's run a message. It reads only what is due, however many runs wait."""
    while resolve_some(log):
        pass
    events.remove_expired(log)


def is_anything_due(log: Log) -> bool:
    """Whether there may be a wait to resolve or a run to wake. It is one query, since an idle server asks all day."""
    (found,) = log.query(_ANYTHING_DUE, now_ms())
    return any(value is not None for value in found)


def resolve_some(log: Log) -> bool:
    """One transaction's worth of `resolve_due`. True means that there may be more."""
    log.flush()
    events.offer_new(log)
    overdue = log.query(f"{_OVERDUE} LIMIT {WAITS_PER_TRANSACTION}", now_ms())
    messages = []
    for id, run_id, kind, name, due_ms in overdue:
        if kind == "approval":
            with suppress(Conflict):
                approvals.decide(log, id, approved=False, by="expiry", reason="Nobody decided in time.", role="expiry")
            continue
        if kind == "event":  # One that came before the deadline wins.
            events.offer(log, name)
        messages.append(inbox.Message(id, run_id, "due", "", due_ms))
    if messages:
        _mark_due(log, messages, has_question=any(kind == "question" for _, _, kind, _, _ in overdue))
    return len(overdue) == WAITS_PER_TRANSACTION


def _mark_due(log: Log, messages: list[inbox.Message], *, has_question: bool) -> None:
    roots = [root_of(message.run_id) for message in messages]
    # With the lock, no answer is accepted for a question that times out before that answer is stored.
    with log.locks.blocking("decisions") if has_question else nullcontext(), log.transaction(*roots):
        marks = ",".join("?" * len(messages))
        sql = f"UPDATE waits SET status = 'due' WHERE id IN ({marks}) AND status = 'pending' RETURNING id"
        marked = {id for (id,) in log.query(sql, *(message.id for message in messages))}
        for message in messages:
            if message.id in marked:
                inbox.add(log.database.execute, message)
    log.on_message()
