"""The inbox: the one route by which anything from outside reaches a run, from any process.

A message stays until its run has acted on it. The process that owns the run reads the inbox several times a second.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

from axon.store.backends.base import Execute

if TYPE_CHECKING:
    from axon.store.log import Log

_SELECT = "SELECT inbox.id, run_id, inbox.kind, value FROM inbox"
_INSERT = "INSERT INTO inbox SELECT ?, id, root_id, ?, ? FROM runs WHERE id = ?"
_DUE = (
    "SELECT DISTINCT root_id FROM inbox WHERE kind != 'cancel' AND"
    " (SELECT status FROM runs WHERE runs.id = inbox.root_id) IN ('awaiting_approval', 'interrupted')"
)


class Message(NamedTuple):
    """Something for a run. One that resolves a wait has that wait's id, so only the first of them gets in."""

    id: str
    run_id: str
    kind: Literal["cancel", "decision", "answer"]
    value: str = ""  # Who cancels, or what the answer is. A decision is read from its hash-chained entry.


def cancel(run_id: str, by: str) -> Message:
    return Message(run_id, run_id, "cancel", by)


def send(log: "Log", message: Message) -> bool:
    """Leaves a message for a running run. False means that it is not running, or has one with that id already."""
    sql = f"{_INSERT} AND status = 'running' ON CONFLICT DO NOTHING RETURNING 1"
    with log.transaction(message.run_id):
        is_sent = bool(log.query(sql, message.id, message.kind, message.value, message.run_id))
    log.on_message()
    return is_sent


def add(execute: Execute, message: Message) -> None:
    """Leaves a message in the transaction that stores the entry which it stands for."""
    execute(f"{_INSERT} ON CONFLICT DO NOTHING", (message.id, message.kind, message.value, message.run_id))


def remove_spent(execute: Execute, run_id: str) -> None:
    """Removes a run's messages for waits that have closed, and a cancel unless the run will still go on by itself."""
    execute(
        "DELETE FROM inbox WHERE run_id = ?1 AND CASE kind"
        " WHEN 'cancel' THEN (SELECT status FROM runs WHERE id = ?1) NOT IN ('running', 'queued')"
        " ELSE (SELECT open FROM waits WHERE waits.id = inbox.id) = 0 END",
        (run_id,),
    )


def get(log: "Log", id: str) -> Message | None:
    rows = log.query(f"{_SELECT} WHERE id = ?", id)
    return Message(*rows[0]) if rows else None


def for_running_runs(log: "Log") -> list[Message]:
    sql = f"{_SELECT} WHERE (SELECT status FROM runs WHERE runs.id = inbox.root_id) = 'running'"
    return [Message(*row) for row in log.query(sql)]


def has_resolution(log: "Log", root_id: str) -> bool:
    """Whether one of the tree's waits has been resolved, and the tree has not yet acted on that."""
    return any(log.query("SELECT 1 FROM inbox WHERE root_id = ? AND kind != 'cancel'", root_id))


def due_roots(log: "Log") -> list[str]:
    """The stopped root runs that have such a resolution."""
    return [root_id for (root_id,) in log.query(f"{_DUE} ORDER BY 1")]


def is_due(log: "Log", root_id: str) -> bool:
    return any(log.query(f"{_DUE} AND root_id = ?", root_id))
