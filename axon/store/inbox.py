"""The inbox: the one route by which anything from outside reaches a run, from any process.

A message stays until its run has acted on it. The process that owns the run reads the inbox several times a second.
A user's message to a busy thread is here too, with a `thread_id`: see `scheduling/waiting_messages.py`.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

from axon.core.ids import now_ms, root_of
from axon.core.states import PARKED
from axon.store.backends.base import Execute
from axon.store.scheduling.waiting_messages import IS_ANSWERED, IS_NEXT

if TYPE_CHECKING:
    from axon.store.log import Log

_SELECT = "SELECT inbox.id, run_id, inbox.kind, value, ms FROM inbox"
# Whatever resolves a wait that is overdue counts as having happened when the wait was due.
_INSERT = (
    "INSERT INTO inbox (id, run_id, root_id, kind, value, ms) SELECT ?1, id, root_id, ?3, ?4,"
    " coalesce((SELECT due_ms FROM waits WHERE waits.id = ?1 AND due_ms < ?5), ?5) FROM runs WHERE id = ?2"
)
# Whether a row gives its run something to go on with.
_IS_RESOLUTION = (
    f"CASE inbox.kind WHEN 'cancel' THEN FALSE WHEN 'message' THEN {IS_NEXT} WHEN 'joined' THEN {IS_ANSWERED}"
    " ELSE TRUE END"
)
SELECT_DUE = (
    "SELECT root_id FROM inbox WHERE"
    f" (SELECT status FROM runs WHERE runs.id = inbox.root_id) IN {(*PARKED, 'interrupted')} AND {_IS_RESOLUTION}"
)


class Message(NamedTuple):
    """Something for a run. One that resolves a wait has that wait's id, so only the first of them gets in."""

    id: str
    run_id: str
    kind: Literal["cancel", "decision", "answer", "event", "due"]
    value: str  # Who cancels, or the event's id. A decision or an answer is read from its hash-chained entry.
    ms: int  # When it happened.


def cancel(log: "Log", run_id: str, by: str) -> None:
    """Leaves a cancel for a run, if that is running."""
    with log.transaction(run_id):
        message = Message(run_id, run_id, "cancel", by, now_ms())
        log.write(f"{_INSERT} AND status = 'running' ON CONFLICT DO NOTHING", *message)
    log.on_message()


def add(execute: Execute, message: Message) -> None:
    """Leaves a message, in the transaction that resolves its wait."""
    execute(f"{_INSERT} ON CONFLICT DO NOTHING", message)


def remove_spent(execute: Execute, run_id: str) -> None:
    """Removes a run's messages for waits that have closed, and a cancel unless the run will still go on by itself."""
    execute(
        "DELETE FROM inbox WHERE root_id = ?2 AND run_id = ?1 AND CASE kind"
        " WHEN 'cancel' THEN (SELECT status FROM runs WHERE id = ?1) NOT IN ('running', 'queued')"
        " WHEN 'joined' THEN (SELECT status FROM runs WHERE id = ?1) = 'succeeded'"
        " ELSE (SELECT open FROM waits WHERE waits.id = inbox.id) = 0 END",
        (run_id, root_of(run_id)),
    )


def get(log: "Log", id: str) -> Message | None:
    rows = log.query(f"{_SELECT} WHERE id = ?", id)
    return Message(*rows[0]) if rows else None


def for_running_runs(log: "Log") -> list[Message]:
    running = "SELECT id FROM runs WHERE ended_ms IS NULL AND status = 'running'"
    return [Message(*row) for row in log.query(f"{_SELECT} WHERE root_id IN ({running}) AND thread_id IS NULL")]


def has_resolution(log: "Log", root_id: str) -> bool:
    """Whether one of the tree's waits has been resolved, and the tree has not yet acted on that."""
    return any(log.query(f"SELECT 1 FROM inbox WHERE root_id = ? AND {_IS_RESOLUTION} LIMIT 1", root_id))


def due_roots(log: "Log") -> list[str]:
    """The stopped root runs that have such a resolution. The one that has had it longest comes first."""
    return [root_id for (root_id,) in log.query(f"{SELECT_DUE} GROUP BY root_id ORDER BY min(ms), root_id")]


def is_due(log: "Log", root_id: str) -> bool:
    return any(log.query(f"{SELECT_DUE} AND root_id = ? LIMIT 1", root_id))
