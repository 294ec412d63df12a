"""Reads how the runs directly below an eval began and ended, and none of what they did in between."""

from collections.abc import Iterator

from axon.core.entries import Entry
from axon.store.formats.rows import COLUMNS, POSITION, read_entry
from axon.store.log import Log

_HAS_ONE_DOT = "length(run_id) - length(replace(run_id, '.', '')) = 1"


def starts_and_ends(log: Log, root_id: str) -> Iterator[Entry]:
    """Those of the runs that a root run has started itself."""
    sql = (
        f"SELECT {COLUMNS} FROM entries WHERE root_id = ? AND {_HAS_ONE_DOT}"
        " AND type IN ('pathway:start', 'pathway:complete', 'pathway:error', 'pathway:abort')"
        " AND position > ? ORDER BY position"
    )
    return map(read_entry, log.scan(sql, (root_id,), 0, key_column=POSITION))
