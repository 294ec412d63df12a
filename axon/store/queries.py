"""Looks up runs and threads in the tables that index the log."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import Any, Generic, TypeVar

from msgspec import Struct

from axon.core.entries import Call, CallResult, Denied, Entry, LaunchOptions, Progress, Start, Streamed
from axon.core.errors import InputError, NotFound, clip
from axon.core.ids import root_of
from axon.core.states import NON_TERMINAL, PARKED
from axon.store.formats.rows import AFTER_ALL_IDS, COLUMNS, SEQ, read_entry
from axon.store.log import Log, unknown_thread
from axon.store.scheduling import waiting_messages


class RunRow(Struct, frozen=True):
    """A run, as the table `runs` has it."""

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
    """A thread, as the table `threads` has it. `seq` is the number of its entries.

    `chat_id` is the id of its chat's first version, and `version` counts from 1.
    """

    id: str
    name: str | None
    principal: str
    created_ms: int
    updated_ms: int
    seq: int
    chat_id: str
    version: int


T = TypeVar("T")
_AFTER_ALL_TIMES = 10**17
# A root that fails in its replay never gets to the runs that are parked below it, so those keep their status.
_PARKED_ROOTS = (
    "SELECT DISTINCT r.root_id FROM runs r JOIN runs root ON root.id = r.root_id"
    f" WHERE r.status IN {PARKED} AND root.status != 'failed'"
)
_THREADS = (
    "(SELECT id, name, principal, created_ms, updated_ms,"
    " coalesce((SELECT max(seq) FROM entries WHERE thread_id = t.id), 0) AS seq,"
    " coalesce((SELECT chat_id FROM versions WHERE thread_id = t.id), id) AS chat_id,"
    " coalesce((SELECT number FROM versions WHERE thread_id = t.id), 1) AS version FROM threads t) AS threads"
)
_IS_NEWEST_VERSION = (
    "coalesce((SELECT thread_id FROM versions WHERE versions.chat_id = threads.chat_id"
    " ORDER BY number DESC, thread_id DESC LIMIT 1), id) = id"
)


class Page(Struct, Generic[T]):
    """One page of a list. Pass `next_cursor` as `cursor` to get the next page. It is null on the last."""

    items: list[T]
    next_cursor: str | None


def _select(log: Log, kind: type[T], table: str, condition: str, *values: object) -> list[T]:
    columns = ", ".join(kind.__struct_fields__)  # type: ignore[attr-defined]
    return [kind(*row) for row in log.query(f"SELECT {columns} FROM {table} WHERE {condition}", *values)]


def run(log: Log, id: str, principal: str | None = None) -> RunRow:
    """Looks up a run, or raises `NotFound`. With `principal`, another's run is as unknown as one that never was.

    So is an eval's, even if it went in that principal's name.
    """
    rows = _select(log, RunRow, "runs", "id = ?", id)
    if not rows or principal not in (None, rows[0].principal) or (principal and _is_evals(log, id)):
        raise NotFound(f"There is no run {clip(id, 80)!r}.")
    return rows[0]


def _is_evals(log: Log, run_id: str) -> bool:
    from axon.store.evals import has_run

    return has_run(log, run_id)


def launch(log: Log, root_id: str) -> LaunchOptions:
    """How a run was started. An unknown one, or one that is below another, has the defaults."""
    first = start(log, root_id)
    return first.launch if first and first.launch else LaunchOptions()


def start(log: Log, run_id: str) -> Start | None:
    """The payload that opened a run. One that has been deleted has none, even if runs below it remain."""
    first = next(log.read_tree(run_id), None)
    return first.payload if first and first.run_id == run_id and isinstance(first.payload, Start) else None


def streamed(log: Log, run_id: str) -> Streamed | None:
    """How a route sent the run to its principal, if one did. Only a root run can have been sent."""
    entry = log.first_entry("root_id = ? AND type = 'stream:opened' ORDER BY position", run_id)
    return entry.payload if entry and isinstance(entry.payload, Streamed) else None


def progress(log: Log, root_id: str) -> Progress | None:
    """How far the tree's latest batch has got, if it has had one."""
    entry = log.first_entry("position = (SELECT position FROM progress WHERE run_id = ?)", root_id)
    return entry.payload if entry and isinstance(entry.payload, Progress) else None


def run_ids(log: Log, thread_id: str, most: int | None = None) -> Iterator[str]:
    """The ids of a thread's turns and root runs, the newest first."""
    condition = "thread_id = ? AND (kind = 'turn' OR parent_id IS NULL) AND id < ? ORDER BY id DESC"
    rows = log.scan(f"SELECT id FROM runs WHERE {condition}", (thread_id,), AFTER_ALL_IDS, key_column=0)
    return (id for (id,) in islice(rows, most))


def knows_id(log: Log, id: str) -> bool:
    """Whether the log has a run or an approval of that id."""
    return any(log.query("SELECT 1 FROM runs WHERE id = ?1 UNION ALL SELECT 1 FROM waits WHERE id = ?1", root_of(id)))


def idempotent_run(log: Log, key_digest: str) -> tuple[str, str] | None:
    """The run that was started with that Idempotency-Key, and the digest of its request."""
    rows = log.query("SELECT run_id, digest FROM requests WHERE key = ?", key_digest)
    return rows[0] if rows else None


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


def unfinished_in_thread(log: Log, thread_id: str) -> list[str]:
    """The ids of a thread's runs that have not ended, whatever their status."""
    return [id for status in NON_TERMINAL for id in unfinished(log, status, thread_id)]


def roots_parked_in(log: Log, script: str, principal: str) -> list[str]:
    """The root runs that are parked in a run of that script, for that principal."""
    sql = f"{_PARKED_ROOTS} AND r.kind = 'script' AND r.name = ? AND r.principal = ?"
    return [root_id for (root_id,) in log.query(sql, script, principal)]


def roots_parked_in_thread(log: Log, thread_id: str) -> list[str]:
    """The root runs that keep a thread parked. One whose message only waits for the thread does not."""
    return sorted({root_of(holder.run_id) for holder in waiting_messages.holders(log, thread_id) if holder.is_parked})


def thread(log: Log, id: str) -> ThreadRow | None:
    rows = _select(log, ThreadRow, _THREADS, "id = ?", id)
    return rows[0] if rows else None


def find_thread(log: Log, name: str, asker: str, only: str | None = None) -> ThreadRow:
    """Looks up a thread by its id, or by the asker's name for it. With `only`, another principal's is unknown."""
    from axon.store.evals import has_thread

    row = thread(log, name)
    if row is None or only not in (None, row.principal):
        row = thread(log, log.thread(asker, name).id)
    if row is None or (only and has_thread(log, row.id, only)):
        raise unknown_thread(name)
    return row


def message_entries(log: Log, thread_id: str) -> Iterator[Entry]:
    """A thread's messages, the user's and the agent's, in order."""
    condition = "thread_id = ? AND +type IN ('user:message', 'axon:agent:message') AND seq > ? ORDER BY seq"
    return map(
        read_entry, log.scan(f"SELECT {COLUMNS} FROM entries WHERE {condition}", (thread_id,), 0, key_column=SEQ)
    )


def thread_groups(log: Log) -> dict[str, list[str]]:
    """For each thread that shares a run or a chat with another, the ids of all that belong together with it."""
    sql = (
        "SELECT r.thread_id, root.thread_id FROM runs r JOIN runs root ON root.id = r.root_id"
        " WHERE r.parent_id IS NOT NULL AND r.thread_id != root.thread_id"
        " UNION ALL SELECT thread_id, chat_id FROM versions"
    )
    group_of: dict[str, list[str]] = {}
    for pair in log.query(sql):
        groups = [group_of.setdefault(id, [id]) for id in pair]
        smaller, larger = sorted(groups, key=len)
        if smaller is not larger:
            larger.extend(smaller)
            for id in smaller:
                group_of[id] = larger
    return group_of


def runs(
    log: Log,
    limit: int,
    cursor: str | None = None,
    *,
    evals: bool = False,
    since_ms: int = 0,
    until_ms: int = 0,
    **equal: str | None,
) -> Page[RunRow]:
    """A page of root runs, the newest first. Each other keyword that is not None gives the value of a column.

    It has only real runs or, with `evals`, only evals. A time that is not 0 limits when they began.
    """
    from axon.store.evals import IS_EVAL_RUN, IS_WHOLE_EVAL

    if cursor and not cursor.startswith("run_"):
        raise _bad_cursor(cursor)
    condition, values = _matching(equal)
    condition += f" AND {IS_WHOLE_EVAL}" if evals else f" AND NOT {IS_EVAL_RUN}"
    if since_ms or until_ms:
        condition += " AND started_ms >= ? AND started_ms < ?"
        values += [since_ms, until_ms or _AFTER_ALL_TIMES]
    condition += " AND parent_id IS NULL AND id < ? ORDER BY id DESC LIMIT ?"
    rows = _select(log, RunRow, "runs", condition, *values, cursor or AFTER_ALL_IDS, limit + 1)
    next_cursor = rows[limit - 1].id if len(rows) > limit else None
    return Page(rows[:limit], next_cursor)


def threads(
    log: Log, limit: int, cursor: str | None = None, *, nested: bool = True, **equal: str | None
) -> Page[ThreadRow]:
    """A page of threads, the last active first. Of a chat, it has only the newest version.

    Without `nested`, it leaves out the fresh threads that runs made for the runs below them.
    """
    from axon.store.evals import IS_EVAL_THREAD

    before_ms, before_id = _read_thread_cursor(cursor) if cursor else (_AFTER_ALL_TIMES, "")
    condition, values = _matching(equal)
    condition += f" AND NOT {IS_EVAL_THREAD}"
    if not nested:
        has_root_run = "EXISTS (SELECT 1 FROM runs WHERE thread_id = threads.id AND parent_id IS NULL)"
        condition += f" AND (name IS NOT NULL OR {has_root_run})"
    condition += f" AND {_IS_NEWEST_VERSION} AND (updated_ms, id) < (?, ?) ORDER BY updated_ms DESC, id DESC LIMIT ?"
    rows = _select(log, ThreadRow, _THREADS, condition, *values, before_ms, before_id, limit + 1)
    if len(rows) <= limit:
        return Page(rows, None)
    return Page(rows[:limit], thread_cursor(rows[limit - 1]))


def thread_cursor(row: ThreadRow) -> str:
    """The cursor of the page that follows a thread."""
    return f"{row.updated_ms}:{row.id}"


def calls_before(log: Log, thread_id: str, call_id: str) -> Iterator[tuple[Call, float, bool]]:
    """Each earlier call in the thread that has not failed, the latest first.

    With it come the time that it ended, which is infinity if it has not, and whether a model has replied since.
    """
    ended_ms: dict[str, int | None] = {}  # None for a call that failed or was denied.
    is_earlier = False
    has_reply = False
    for entry in log.read_backwards(thread_id, ["capsule:call", "capsule:result", "capsule:denied", "engine:reply"]):
        payload = entry.payload
        if isinstance(payload, CallResult):
            ended_ms[payload.call_id] = entry.time.ms if payload.ok else None
        elif isinstance(payload, Denied):
            ended_ms[payload.call_id] = None
        elif not isinstance(payload, Call):
            has_reply = is_earlier
        elif not is_earlier:
            is_earlier = payload.call_id == call_id
        else:
            ended = ended_ms.get(payload.call_id, inf)
            if ended is not None:
                yield payload, ended, has_reply


def position(log: Log, entry_id: str) -> int:
    """An entry's place in the order of the whole log."""
    rows = log.query("SELECT position FROM entries WHERE root_id = ? AND id = ?", root_of(entry_id), entry_id)
    if not rows:
        raise NotFound(f"There is no entry {clip(entry_id, 80)!r}.")
    return int(rows[0][0])


def _read_thread_cursor(cursor: str) -> tuple[int, str]:
    """The time of last activity and the id of the last thread on the page before."""
    ms, _, id = str(cursor).partition(":")
    if not (ms.isascii() and ms.isdigit() and len(ms) <= 18):
        raise _bad_cursor(cursor)
    return int(ms), id


def _bad_cursor(cursor: str) -> InputError:
    return InputError(f"{clip(str(cursor), 60)!r} is not a cursor. Pass the next_cursor of an earlier page.")


def _matching(equal: dict[str, str | None]) -> tuple[str, list[Any]]:
    """An SQL condition that each column has its value, and those values. A value of None is left out."""
    given = {column: value for column, value in equal.items() if value is not None}
    condition = " AND ".join(f"{column} = ?" for column in given)
    return condition or "TRUE", list(given.values())
