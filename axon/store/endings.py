"""Reads how root runs last stopped, and nothing else of them."""

from collections.abc import Iterator
from itertools import takewhile
from typing import cast

from axon.core.entries import End
from axon.store.evals import IS_EVAL_RUN
from axon.store.formats.rows import AFTER_ALL_IDS, COLUMNS, read_entry
from axon.store.log import Log

_ENDS = "('pathway:complete', 'pathway:paused', 'pathway:abort', 'pathway:error')"


def _last_position(root_id: str) -> str:
    """SQL for the position of a root run's last ending. `root_id` is an SQL expression."""
    return (
        f"(SELECT position FROM entries WHERE root_id = {root_id} AND run_id = {root_id} AND +type IN {_ENDS}"
        " ORDER BY position DESC LIMIT 1)"
    )


def last(log: Log, root_id: str) -> End | None:
    """The payload with which a root run last ended or parked. Its usage and its time include those of earlier stops."""
    entry = log.first_entry(f"position = {_last_position('?1')}", root_id)
    return cast(End, entry.payload) if entry else None


def since(log: Log, ms: int) -> Iterator[tuple[int, str, End | None]]:
    """When each real root run since then began, its status, and its last ending. The newest comes first."""
    columns = ", ".join(f"e.{column}" for column in COLUMNS.split(", "))
    sql = (
        f"SELECT runs.id, runs.started_ms, runs.status, {columns} FROM runs"
        f" LEFT JOIN entries e ON e.position = {_last_position('runs.id')}"
        f" WHERE runs.parent_id IS NULL AND runs.kind != 'fork' AND NOT {IS_EVAL_RUN}"
        " AND runs.id < ? ORDER BY runs.id DESC"
    )
    rows = takewhile(lambda row: row[1] >= ms, log.scan(sql, (), AFTER_ALL_IDS, key_column=0))
    for _, started_ms, status, *ending in rows:
        yield started_ms, status, None if ending[0] is None else cast(End, read_entry(ending).payload)
