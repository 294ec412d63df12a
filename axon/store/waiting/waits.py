"""Looks up waits of any kind in the table that indexes them.

A wait is `pending` until it is resolved, or `void` if its run stopped waiting first. It is `open` until its run has
acted on it, and `durable` if it outlasts a stop of its run.
"""

import time

from axon.core.entries import WaitSummary
from axon.core.errors import clip
from axon.core.ids import OPERATOR
from axon.store.log import Log


def is_open(log: Log, id: str) -> bool:
    return any(log.query("SELECT 1 FROM waits WHERE id = ? AND open = 1", id))


def any_open(log: Log, root_id: str) -> bool:
    return any(log.query("SELECT 1 FROM waits WHERE root_id = ? AND open = 1 LIMIT 1", root_id))


def any_beside_approvals(log: Log) -> bool:
    """Whether any run has had a timer, a wait for an event or a stored question."""
    sql = "SELECT 1 FROM waits WHERE kind IN ('timer', 'event') OR (kind = 'question' AND durable = 1) LIMIT 1"
    return any(log.query(sql))


def next_due_ms(log: Log) -> int | None:
    """The earliest deadline of all the waits that are not yet resolved."""
    rows = log.query("SELECT due_ms FROM waits WHERE status = 'pending' AND due_ms IS NOT NULL ORDER BY due_ms LIMIT 1")
    return rows[0][0] if rows else None


def any_rejected(log: Log, root_id: str) -> bool:
    """Whether the tree has a rejection or an expiry that it has not acted on."""
    return any(log.query("SELECT 1 FROM waits WHERE root_id = ? AND open = 1 AND status = 'rejected'", root_id))


def pending(log: Log, root_id: str, limit: int) -> list[WaitSummary]:
    """The first of the waits of a tree that nothing has resolved yet."""
    sql = "SELECT id, kind, name, due_ms FROM waits WHERE root_id = ? AND open = 1 AND status || '' = 'pending'"
    return [WaitSummary(*row) for row in log.query(f"{sql} ORDER BY position LIMIT ?", root_id, limit)]


def describe(wait: WaitSummary) -> str:
    """What is waited for, as a phrase: "the event 'reply/7', until 2027-01-05 17:00:00 UTC"."""
    subjects = {
        "approval": f"the approval {wait.id}",
        "question": f"an answer to {clip(wait.name, 200)!r}",
        "event": f"the event {wait.name!r}",
        "timer": "a timer",
        "thread": f"its thread, in which the run {wait.name} is parked",
    }
    if wait.due_ms is None:
        return subjects[wait.kind]
    return f"{subjects[wait.kind]}, until {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(wait.due_ms // 1000))} UTC"


def describe_tree(log: Log, root_id: str, *, reader: str = OPERATOR) -> str:
    """A phrase for what a tree waits for. It is empty if all of its waits have been resolved.

    A `reader` other than the operator is not told an event's name, a question's text or a deadline.
    """
    return "; ".join(map(describe if reader == OPERATOR else _describe_kind, pending(log, root_id, limit=5)))


def _describe_kind(wait: WaitSummary) -> str:
    subjects = {"approval": f"the approval {wait.id}", "question": "an answer", "event": "an event", "timer": "a timer"}
    return subjects[wait.kind]


def roots_holding(log: Log, lock_name: str) -> list[str]:
    """The root runs that have that lock, or have a run below them with it, and that a wait could carry on.

    One that has failed holds no lock, since nothing but a person would ever end it.
    """
    sql = (
        "SELECT DISTINCT w.root_id FROM lock_holders h JOIN runs r ON r.id = h.run_id"
        " JOIN runs root ON root.id = r.root_id JOIN waits w ON w.root_id = r.root_id"
        " WHERE h.name = ? AND w.open = 1 AND w.durable = 1 AND root.status != 'failed'"
    )
    return [root_id for (root_id,) in log.query(sql, lock_name)]
