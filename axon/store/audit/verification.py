"""Verifies the log: each thread's hash chain, and the tables that index the entries."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct

from axon.core.ids import root_of
from axon.store import projections
from axon.store.audit.attachment_checks import check_attachments
from axon.store.formats.rows import MAX_SEQ, entry_hash
from axon.store.formats.schema import TABLES
from axon.store.log import Log

# No entry says that a wait has come due or has an event reserved for it, until its run acts on that.
_WAIT_STATUS = (
    "CASE WHEN kind = 'approval' OR status NOT IN ('due', 'ready') THEN status"
    " WHEN open = 1 THEN 'pending' ELSE 'void' END"
)
_WAIT_NAME = "CASE kind WHEN 'approval' THEN '' ELSE name END"  # An approval from format 1 has none in the table.
# Each query gives a thread's id, and then a whole row of the table.
_PROJECTED_ROWS = {
    "runs": "SELECT thread_id, * FROM runs",
    "versions": "SELECT thread_id, * FROM versions",
    "waits": (
        "SELECT (SELECT thread_id FROM runs WHERE runs.id = run_id), id, kind, position, run_id, root_id, call_id,"
        f" due_ms, {_WAIT_STATUS}, open, resolution, durable, {_WAIT_NAME} FROM waits"
    ),
}


class ThreadReport(Struct):
    """What verifying one thread found. `head` is its last hash, and `fault` the first thing that is wrong with it."""

    thread_id: str
    name: str | None
    entries: int
    head: str
    fault: str | None


class _ThreadRecord(NamedTuple):
    """What the table `threads` says of a thread."""

    name: str | None
    length: int
    hash: bytes


def verify(log: Log) -> list[ThreadReport]:
    """Verifies every thread, in one snapshot of the log."""
    with log.snapshot():
        reports = _check_chains(log)
        if not any(report.fault for report in reports.values()):
            for thread_id, fault in _check_projections(log):
                missing = ThreadReport(thread_id, name=None, entries=0, head="", fault="its entries were removed")
                report = reports.setdefault(thread_id, missing)
                report.fault = report.fault or fault
    return list(reports.values())


def _check_chains(log: Log) -> dict[str, ThreadReport]:
    rows = log.query("SELECT id, name, seq, hash FROM threads")
    records = {id: _ThreadRecord(name, length, hash) for id, name, length, hash in rows}
    with_entries = {id for (id,) in log.query("SELECT DISTINCT thread_id FROM entries")}
    running = {id for (id,) in log.query("SELECT thread_id FROM runs WHERE ended_ms IS NULL AND status = 'running'")}
    thread_ids = sorted(records.keys() | with_entries, key=str)  # A tampered id may not be text.
    return {id: _check_chain(log, id, records.get(id), is_running=id in running) for id in thread_ids}


def _check_chain(log: Log, thread_id: str, record: _ThreadRecord | None, *, is_running: bool) -> ThreadReport:
    """Computes a thread's hashes anew. While a run is going on, the entries may go past the end that `record` names."""
    sql = (
        "SELECT seq, id, type, run_id, ms, CAST(payload AS BLOB), hidden, hash, root_id, position, format"
        " FROM entries WHERE thread_id = ? AND seq > ? ORDER BY seq"
    )
    head = b""
    count = 0
    last_position = 0
    reached_recorded_end = False
    fault = None
    for row in log.scan(sql, (thread_id,), -MAX_SEQ, key_column=0):
        seq, id, type, run_id, ms, payload, hidden, stored_hash, root_id, position, format = row
        count += 1
        head = entry_hash(head, id, type, thread_id, run_id, ms, seq, payload, hidden, format)
        if record and count == record.length and head == record.hash:
            reached_recorded_end = True
        if fault:
            continue
        if seq != count:
            fault = f"entry {count} was removed or renumbered"
        elif head != stored_hash or root_id != root_of(str(id)):
            fault = f"entry {seq} ({id}) was altered or moved"
        elif position < last_position:
            fault = f"entry {seq} ({id}) was reordered"
        last_position = position

    if record is None:
        fault = fault or "the thread's own record was removed"
    elif not reached_recorded_end or (record.length != count and not is_running):
        fault = fault or f"its end was removed or changed: {count} of {record.length} entries are there"
    return ThreadReport(thread_id, name=record.name if record else None, entries=count, head=head.hex(), fault=fault)


def _check_projections(log: Log) -> Iterator[tuple[str, str]]:
    """Rebuilds the tables that index the log, and yields a thread's id and a fault for each row that differs."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as rebuilt:
        rebuilt.executescript(f"{TABLES} BEGIN;")
        for entry, position in log.read_all(projections.TYPES):
            projections.update(rebuilt.execute, entry, position)
        for table, sql in _PROJECTED_ROWS.items():
            for thread_id, row_id, *_ in set(rebuilt.execute(sql)) ^ set(log.query(sql)):
                yield str(thread_id), f"the table of {table} disagrees with the entries on {row_id}"
    sql = "SELECT DISTINCT t.id FROM threads t JOIN runs r ON r.thread_id = t.id WHERE r.principal != t.principal"
    for (thread_id,) in log.query(sql):
        yield str(thread_id), "its principal was changed"
    yield from check_attachments(log)
