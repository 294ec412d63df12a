"""Looks up waits of any kind in the table that indexes them.

A wait is `pending` until it is resolved, or `void` if its run stopped waiting first. It is `open` until its run has
acted on it, and `durable` if it outlasts a stop of its run.
"""

from axon.core.ids import now_ms
from axon.store.log import Log


def is_open(log: Log, id: str) -> bool:
    return any(log.query("SELECT 1 FROM waits WHERE id = ? AND open = 1", id))


def any_open(log: Log, root_id: str) -> bool:
    return any(log.query("SELECT 1 FROM waits WHERE root_id = ? AND open = 1 LIMIT 1", root_id))


def any_rejected(log: Log, root_id: str) -> bool:
    """Whether the tree has a rejection or an expiry that it has not acted on."""
    return any(log.query("SELECT 1 FROM waits WHERE root_id = ? AND open = 1 AND status = 'rejected'", root_id))


def pending_ids(log: Log, root_id: str) -> list[str]:
    sql = "SELECT id FROM waits WHERE root_id = ? AND open = 1 AND status = 'pending' ORDER BY id"
    return [id for (id,) in log.query(sql, root_id)]


def overdue(log: Log) -> list[tuple[str, str]]:
    """The id and kind of each pending wait whose time has come."""
    return log.query("SELECT id, kind FROM waits WHERE status = 'pending' AND due_ms <= ?", now_ms())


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
