"""What the log holds of one principal."""

from collections.abc import Iterable

from axon.store import event_rows
from axon.store.log import Log


def thread_ids(log: Log, principal: str) -> list[str]:
    return [id for (id,) in log.query("SELECT id FROM threads WHERE principal = ?", principal)]


def event_ids(log: Log, principal: str) -> set[str]:
    """The events that it has sent, and those that have gone to its runs. One that another's run has is that run's."""
    is_for_own_run = "(SELECT principal FROM runs WHERE runs.id = events.run_id) = ?1"
    sql = (
        "SELECT id FROM events WHERE CASE status"
        f" WHEN 'reserved' THEN sender = ?1 AND {is_for_own_run} ELSE sender = ?1 OR {is_for_own_run} END"
    )
    return {id for (id,) in log.query(sql, principal)}


def remove_events(log: Log, ids: Iterable[str]) -> None:
    """One that has been reserved meanwhile stays, since its run is about to read it."""
    with log.transaction(event_rows.LOCK):
        for id in ids:
            log.write("DELETE FROM events WHERE id = ? AND status != 'reserved'", id)
