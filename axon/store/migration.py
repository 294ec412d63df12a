"""Brings the tables of an older log up to the present format."""

import time

from axon.core.errors import StoreError
from axon.store import projections
from axon.store.backends.base import Database, Query
from axon.store.formats import format1, rows
from axon.store.formats.schema import FORMAT

PATIENCE_SECONDS = 5  # Another process may only be reading, and about to end.


def migrate(database: Database) -> None:
    """Migrates in one transaction, once no other process has the log open in the old format."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with database.migrating() as attempt:
        while not attempt(_change_tables):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The log {database.name} must be migrated to format {FORMAT} before it is written, and another "
                    "process has it open. Stop every older Axon that uses it, then try again. Nothing was changed."
                )
            time.sleep(0.05)


def _change_tables(query: Query) -> None:
    for statement in format1.MIGRATION:
        query(statement, ())
    starts_of_unended_runs = (
        f"SELECT {rows.COLUMNS} FROM entries WHERE type = 'pathway:start'"
        " AND root_id IN (SELECT root_id FROM waits WHERE open = 1) AND run_id = root_id"
    )
    for row in query(starts_of_unended_runs, ()):
        projections.note_locks(query, rows.read_entry(row))
