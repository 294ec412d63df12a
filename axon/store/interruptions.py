"""Looks up the root runs that lost their process, and have not got past that."""

from collections.abc import Iterator

from axon.core.entries import Abort, End, Error, Start
from axon.core.states import PARKED
from axon.store.formats.rows import COLUMNS, POSITION, read_entry
from axon.store.log import Log
from axon.store.waiting import waits

_END_TYPES = "'pathway:complete', 'pathway:paused', 'pathway:abort', 'pathway:error'"
_AFTER_ALL_POSITIONS = 1 << 62


def interrupted_scripts(log: Log) -> list[tuple[str, int]]:
    """The id of each interrupted root script, and the time at which it was closed."""
    sql = "SELECT id, ended_ms FROM runs WHERE status = 'interrupted' AND parent_id IS NULL AND kind = 'script'"
    return log.query(sql)


def roots_with_lock(log: Log, lock_name: str) -> list[str]:
    """The root runs that were started with that lock, and have neither come to their own end nor parked."""
    sql = (
        "SELECT r.id FROM lock_holders h JOIN runs r ON r.id = h.run_id"
        f" WHERE h.name = ? AND r.parent_id IS NULL AND r.status NOT IN {PARKED}"
    )
    return [id for (id,) in log.query(sql, lock_name)]


def is_outstanding(log: Log, root_id: str) -> bool:
    """Whether a stopped run was interrupted, and all that has happened since is that resumes have diverged.

    An expiry or a rejection that it could not act on settles it too, so that it blocks nothing for good.
    """
    for end in _ends(log, root_id):
        if not (isinstance(end, Error) and end.error_code == "diverged"):
            return isinstance(end, Abort) and end.interrupted and end.cut and end.by is None
        if waits.any_rejected(log, root_id):
            return False
    return False


def crashes(log: Log, root_id: str) -> int:
    """How many crashes in a row a stopped run has been in."""
    end = next(_ends(log, root_id), None)
    return end.crashes if isinstance(end, Abort) else 0


def latest_start(log: Log, root_id: str) -> Start | None:
    condition = "root_id = ?1 AND run_id = ?1 AND type = 'pathway:start' ORDER BY position DESC"
    entry = log.first_entry(condition, root_id)
    return entry.payload if entry and isinstance(entry.payload, Start) else None


def _ends(log: Log, root_id: str) -> Iterator[End]:
    """The entries that have closed a root run, the latest first."""
    condition = f"root_id = ? AND run_id = ? AND type IN ({_END_TYPES}) AND position < ? ORDER BY position DESC"
    sql = f"SELECT {COLUMNS} FROM entries WHERE {condition}"
    for row in log.scan(sql, (root_id, root_id), _AFTER_ALL_POSITIONS, key_column=POSITION):
        payload = read_entry(row).payload
        assert isinstance(payload, End)
        yield payload
