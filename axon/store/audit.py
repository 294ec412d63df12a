"""Checks the log's hash chains, and removes old threads."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from msgspec import Struct

from axon.core.ids import root_of
from axon.store import projections
from axon.store.log import Log
from axon.store.rows import chain
from axon.store.schema import TABLES


class Verdict(Struct):
    thread_id: str
    name: str | None
    entries: int
    head: str
    fault: str | None


def verify(log: Log) -> list[Verdict]:
    """Each thread, as one moment of the log holds it."""
    with log.snapshot():
        heads = {id: rest for id, *rest in log.query("SELECT id, name, seq, hash FROM threads")}
        ids = heads.keys() | {id for (id,) in log.query("SELECT DISTINCT thread_id FROM entries")}
        sql = (
            "SELECT thread_id, id, type, run_id, ms, seq, CAST(payload AS BLOB), hidden, hash, root_id, position,"
            " format FROM entries WHERE thread_id = ? AND seq > ? ORDER BY seq"
        )
        going = {id for (id,) in log.query("SELECT thread_id FROM runs WHERE ended_ms IS NULL AND status = 'running'")}
        rows = ((id, log.scan(sql, (id,), -1 << 62, at=5)) for id in sorted(ids, key=str))
        verdicts = {id: _check(id, each, heads.get(id), id in going) for id, each in rows}
        if not any(verdict.fault for verdict in verdicts.values()):
            for id, fault in _check_views(log):
                verdict = verdicts.setdefault(str(id), Verdict(str(id), None, 0, "", "its entries were removed"))
                verdict.fault = verdict.fault or fault
    return list(verdicts.values())


def _check(thread_id: str, rows: Iterator[Any], head: list[Any] | None, is_going: bool) -> Verdict:
    """While a run is going on, its thread may have entries past the end that the thread's own record names."""
    name, length, hash = head or (None, None, None)
    is_reached = False
    link, count, last, fault = b"", 0, 0, None
    for _, id, type, run_id, ms, seq, payload, hidden, stored, root_id, position, format in rows:
        count += 1
        link = chain(link, id, type, thread_id, run_id, ms, seq, payload, hidden, format)
        is_reached |= (count, link) == (length, hash)
        if fault:
            continue
        if seq != count:
            fault = f"entry {count} was removed or renumbered"
        elif link != stored or root_id != root_of(str(id)):
            fault = f"entry {seq} ({id}) was altered or moved"
        elif position < last:
            fault = f"entry {seq} ({id}) was reordered"
        last = position
    if head is None:
        fault = fault or "the thread's own record was removed"
    elif not is_reached or (length != count and not is_going):
        fault = fault or f"its end was removed or changed: {count} of {length} entries are there"
    return Verdict(thread_id, name, count, link.hex(), fault)


def _check_views(log: Log) -> Iterator[tuple[str, str]]:
    """Builds the tables that index the log anew, and gives the thread of each row that differs, with the fault."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(f"{TABLES} BEGIN;")
        for entry, position in log.read_all(projections.TYPES):
            projections.update(db.execute, entry, position)
        for table in ("runs", "waits"):
            thread = "thread_id" if table == "runs" else "(SELECT thread_id FROM runs WHERE runs.id = run_id)"
            sql = f"SELECT {thread}, * FROM {table}"
            for row in set(db.execute(sql)) ^ set(log.query(sql)):
                yield row[0], f"the table of {table} disagrees with the entries on {row[1]}"
    sql = "SELECT DISTINCT t.id FROM threads t JOIN runs r ON r.thread_id = t.id WHERE r.principal != t.principal"
    yield from ((id, "its principal was changed") for (id,) in log.query(sql))


_IDLE = """
SELECT id FROM threads t WHERE updated_ms < ?1 AND NOT EXISTS (
    SELECT 1 FROM runs r JOIN runs root ON root.id = r.root_id WHERE r.thread_id = t.id
    AND (root.ended_ms IS NULL OR EXISTS (SELECT 1 FROM waits a WHERE a.root_id = root.id AND open = 1))
)
"""
_JOINED = """
SELECT r.thread_id, root.thread_id FROM runs r JOIN runs root ON root.id = r.root_id
WHERE r.parent_id IS NOT NULL AND r.thread_id != root.thread_id
"""


def groups(log: Log) -> dict[str, list[str]]:
    """For each thread that shares a run with another: all that belong together."""
    found: dict[str, list[str]] = {}
    for pair in log.query(_JOINED):
        small, large = sorted((found.setdefault(id, [id]) for id in pair), key=len)
        if small is not large:
            large += small
            found.update(dict.fromkeys(small, large))
    return found


def prune(log: Log, before_ms: int, *, dry_run: bool) -> list[str]:
    """Removes the finished threads that have been idle since `before_ms`, and returns their ids.

    Threads that share a run go together or not at all: with a part of it missing, a resume would do that part again.
    """
    with log.snapshot():
        idle = {id: [id] for (id,) in log.query(_IDLE, before_ms)}
        together = idle | groups(log)
    whole = [group for id, group in together.items() if id == group[0] and all(each in idle for each in group)]
    if dry_run:
        return [id for group in whole for id in group]
    removed: list[str] = []
    for start in range(0, len(whole), 100):  # In short transactions, which hold up no running process for long.
        with log.transaction(*(id for group in whole[start : start + 100] for id in group)):
            for group in whole[start : start + 100]:
                if all(log.query(f"{_IDLE} AND id = ?2", before_ms, id) for id in group):
                    removed += (_remove(log, id) for id in group)
    return removed


def _remove(log: Log, thread_id: str) -> str:
    for table in ("waits", "inbox", "requests", "lock_holders"):
        log.write(f"DELETE FROM {table} WHERE run_id IN (SELECT id FROM runs WHERE thread_id = ?)", thread_id)
    for table, column in (("entries", "thread_id"), ("runs", "thread_id"), ("threads", "id")):
        log.write(f"DELETE FROM {table} WHERE {column} = ?", thread_id)
    return thread_id
