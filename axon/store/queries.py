"""Looks up runs and threads in the tables that index the log."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from axon.core.entries import PAYLOADS, Call, LaunchOptions, Start, Streamed
from axon.core.errors import InputError, NotFound, clip
from axon.core.ids import root_of
from axon.store.log import Log


class RunRow(Struct, frozen=True):
    id: str
    thread_id: str
    parent_id: str | None
    principal: str
    kind: str
    name: str
    status: str
    started_ms: int
    ended_ms: int | None


class ThreadRow(Struct, frozen=True):
    id: str
    name: str | None
    principal: str
    created_ms: int
    updated_ms: int
    seq: int


T = TypeVar("T")
_THREADS = (
    "(SELECT id, name, principal, created_ms, updated_ms,"
    " coalesce((SELECT max(seq) FROM entries WHERE thread_id = t.id), 0) AS seq FROM threads t) AS threads"
)


class Page(Struct, Generic[T]):
    """Pass `next_cursor` as `cursor` to get the next page. It is null on the last."""

    items: list[T]
    next_cursor: str | None


def _select(log: Log, kind: type[T], table: str, condition: str, *values: object) -> list[T]:
    columns = ", ".join(kind.__struct_fields__)  # type: ignore[attr-defined]
    return [kind(*row) for row in log.query(f"SELECT {columns} FROM {table} WHERE {condition}", *values)]


def run(log: Log, id: str, principal: str | None = None) -> RunRow:
    """Another principal's run is as unknown as one that never was."""
    for row in _select(log, RunRow, "runs", "id = ?", id):
        if principal in (None, row.principal):
            return row
    raise NotFound(f"There is no run {clip(id, 80)!r}.")


def launch(log: Log, root_id: str) -> LaunchOptions:
    """How a run was started. An unknown one, or one that is below another, has the defaults."""
    first = start(log, root_id)
    return first.launch if first and first.launch else LaunchOptions()


def start(log: Log, run_id: str) -> Start | None:
    """The payload that opened a run."""
    first = next(log.read_tree(run_id), None)
    return first.payload if first and isinstance(first.payload, Start) else None


def streamed(log: Log, run_id: str) -> Streamed | None:
    """How a route sent the run to its principal, if one did. Only a root run can have been sent."""
    sql = "SELECT payload FROM entries WHERE root_id = ? AND type = 'stream:opened' ORDER BY position LIMIT 1"
    for (payload,) in log.query(sql, run_id):
        return msgspec.json.decode(payload, type=Streamed)
    return None


def run_ids(log: Log, thread_id: str, most: int | None = None) -> Iterator[str]:
    """The ids of a thread's turns and root runs, the newest first."""
    condition = "thread_id = ? AND (kind = 'turn' OR parent_id IS NULL) AND id < ? ORDER BY id DESC"
    rows = log.scan(f"SELECT id FROM runs WHERE {condition}", (thread_id,), "~", at=0)
    return (id for (id,) in islice(rows, most))


def knows_id(log: Log, id: str) -> bool:
    """Whether the log has a run or an approval of that id."""
    return any(log.query("SELECT 1 FROM runs WHERE id = ?1 UNION ALL SELECT 1 FROM waits WHERE id = ?1", root_of(id)))


def idempotent_run(log: Log, key_digest: str) -> tuple[str, str] | None:
    """The run that was started with that Idempotency-Key, and the digest of its request."""
    return next(iter(log.query("SELECT run_id, digest FROM requests WHERE key = ?", key_digest)), None)


def last_scheduled_runs(log: Log, job_digest: str) -> list[RunRow]:
    """The last run of each schedule that does this job or once did, the newest first."""
    return _select(log, RunRow, "runs", "id IN (SELECT run_id FROM ticks WHERE work = ?) ORDER BY id DESC", job_digest)


def tree(log: Log, id: str) -> list[RunRow]:
    """A run and all below it."""
    return _select(log, RunRow, "runs", "id = ?1 OR (id > ?1 || '.' AND id < ?1 || '/')", id)


def unfinished(log: Log, status: str, thread_id: str | None) -> list[str]:
    """The ids of the runs that are queued, running or parked."""
    sql = "SELECT id FROM runs WHERE ended_ms IS NULL AND status = ?"
    rows = log.query(f"{sql} AND thread_id = ?", status, thread_id) if thread_id else log.query(sql, status)
    return [id for (id,) in rows]


def roots_parked_in(log: Log, script: str, principal: str) -> list[str]:
    """The root runs that are parked in a run of that script, for that principal."""
    sql = (
        "SELECT root_id FROM runs WHERE ended_ms IS NULL AND status = 'awaiting_approval'"
        " AND kind = 'script' AND name = ? AND principal = ?"
    )
    return [root_id for (root_id,) in log.query(sql, script, principal)]


def thread(log: Log, id: str) -> ThreadRow | None:
    return next(iter(_select(log, ThreadRow, _THREADS, "id = ?", id)), None)


def find_thread(log: Log, name: str, asker: str, only: str | None = None) -> ThreadRow:
    """By its id, or by the asker's name for it. With `only`, another principal's is unknown."""
    for id in (name, log.thread(asker, name).id):
        if (row := thread(log, id)) and only in (None, row.principal):
            return row
    raise NotFound(f"There is no thread {clip(name, 80)!r}.")


def runs(log: Log, limit: int, cursor: str | None = None, **equal: str | None) -> Page[RunRow]:
    """Root runs, the newest first."""
    if cursor and not cursor.startswith("run_"):
        raise _bad_cursor(cursor)
    condition, values = _matching(equal)
    condition += " AND parent_id IS NULL AND id < ? ORDER BY id DESC LIMIT ?"
    rows = _select(log, RunRow, "runs", condition, *values, cursor or "~", limit + 1)
    return Page(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)


def threads(
    log: Log, limit: int, cursor: str | None = None, *, nested: bool = True, **equal: str | None
) -> Page[ThreadRow]:
    """The newest first. Without `nested`, it leaves out the fresh threads that runs made for the runs below them."""
    ms, _, id = (cursor or f"{10**17}:").partition(":")
    if not (ms.isascii() and ms.isdigit() and len(ms) <= 18):
        raise _bad_cursor(str(cursor))
    condition, values = _matching(equal)
    if not nested:
        has_root_run = "EXISTS (SELECT 1 FROM runs WHERE thread_id = threads.id AND parent_id IS NULL)"
        condition += f" AND (name IS NOT NULL OR {has_root_run})"
    condition += " AND (created_ms, id) < (?, ?) ORDER BY created_ms DESC, id DESC LIMIT ?"
    rows = _select(log, ThreadRow, _THREADS, condition, *values, int(ms), id, limit + 1)
    return Page(rows[:limit], f"{rows[limit - 1].created_ms}:{rows[limit - 1].id}" if len(rows) > limit else None)


def calls_before(log: Log, thread_id: str, call_id: str) -> Iterator[tuple[Call, float, bool]]:
    """Each earlier call in the thread that has not failed, the latest first.

    With it come the time that it ended, and whether a model has replied since.
    """
    sql = "SELECT type, payload, ms, seq FROM entries WHERE thread_id = ? AND type IN (?,?,?,?) AND seq < ?"
    ended: dict[str, float] = {}
    reached = replied = False
    types = "capsule:call", "capsule:result", "capsule:denied", "engine:reply"
    for type, json, ms, _ in log.scan(f"{sql} ORDER BY seq DESC", (thread_id, *types), 1 << 62, at=3):
        payload: Any = msgspec.json.decode(json, type=PAYLOADS[type])
        if type == "engine:reply":
            replied = reached
        elif not isinstance(payload, Call):
            ended[payload.call_id] = ms if getattr(payload, "ok", False) else 0
        elif not reached:
            reached = payload.call_id == call_id
        elif when := ended.get(payload.call_id, inf):
            yield payload, when, replied


def position(log: Log, entry_id: str) -> int:
    for (found,) in log.query("SELECT position FROM entries WHERE root_id = ? AND id = ?", root_of(entry_id), entry_id):
        return int(found)
    raise NotFound(f"There is no entry {clip(entry_id, 80)!r}.")


def _bad_cursor(cursor: str) -> InputError:
    return InputError(f"{clip(cursor, 60)!r} is not a cursor. Pass the next_cursor of an earlier page.")


def _matching(equal: dict[str, str | None]) -> tuple[str, list[Any]]:
    given = {column: value for column, value in equal.items() if value is not None}
    return " AND ".join(f"{column} = ?" for column in given) or "TRUE", list(given.values())
