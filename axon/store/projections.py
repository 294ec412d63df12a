"""Keeps the tables that index the log in step with it, in the transaction that stores each entry."""

from axon.core import entries
from axon.core.entries import Entry, Payload
from axon.core.ids import root_of
from axon.store import inbox
from axon.store.backends.base import Execute
from axon.store.scheduling import ticks

_PAYLOADS: frozenset[type[Payload]] = frozenset(
    (
        entries.Queued,
        entries.Start,
        entries.Complete,
        entries.Paused,
        entries.Abort,
        entries.Error,
        entries.ApprovalRequested,
        entries.Decision,
        entries.CallStart,
        entries.Denied,
        entries.CallResult,
        entries.Question,
        entries.Answer,
    )
)
TYPES = frozenset(entries.TYPE_NAMES[payload] for payload in _PAYLOADS)
_CLOSE_WAITS = "UPDATE waits SET open = 0, status = CASE status WHEN 'pending' THEN ? ELSE status END WHERE open = 1"


def affects_projections(payload: Payload) -> bool:
    """Whether `update` may have anything to do."""
    if type(payload) is entries.CallResult:
        return not payload.attempts
    return type(payload) in _PAYLOADS


def update(execute: Execute, entry: Entry, position: int) -> None:
    payload = entry.payload
    if isinstance(payload, entries.Start):
        _open_run(execute, entry, payload)
    elif isinstance(payload, entries.End):
        _close_run(execute, entry, payload)
    elif isinstance(payload, entries.ApprovalRequested) and payload.approval_id:
        _close_waits_of(execute, entry.run_id, payload.call_id, "void")  # It takes the place of any earlier one.
        row = payload.approval_id, "approval", payload.call_id, payload.expires_ms, payload.durable
        _open_wait(execute, entry, position, row)
    elif isinstance(payload, entries.Question) and payload.waits:
        _open_wait(execute, entry, position, (entry.id, "question", entry.id, None, False))
    elif isinstance(payload, entries.Decision):
        status = "approved" if payload.approved else "rejected"
        execute("UPDATE waits SET status = ?, resolution = ? WHERE id = ?", (status, position, payload.approval_id))
        inbox.add(execute, inbox.Message(payload.approval_id, entry.run_id, "decision"))
    elif isinstance(payload, entries.Answer):
        _close_waits_of(execute, entry.run_id, payload.ask_id, "void" if payload.selected is None else "answered")
    elif isinstance(payload, entries.CallStart | entries.Denied) or (
        isinstance(payload, entries.CallResult) and not payload.attempts and not payload.cut
    ):
        _close_waits_of(execute, entry.run_id, payload.call_id, "void")


def note_locks(execute: Execute, entry: Entry) -> None:
    """A parked run has no process to hold its locks, so a table remembers them."""
    if entry.type == "pathway:start":
        for name in entry.payload.locks:
            execute("INSERT INTO lock_holders VALUES (?, ?) ON CONFLICT DO NOTHING", (name, entry.run_id))


def _open_run(execute: Execute, entry: Entry, start: entries.Start) -> None:
    run_id = entry.run_id
    launch = start.launch
    status = "queued" if entry.type == "pathway:queued" else "running"
    requeues = bool(launch and launch.queued and start.resumable)
    identity = run_id, entry.thread_id, start.parent_run_id, start.principal, start.kind, start.name
    execute(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL, ?9, ?10)"
        " ON CONFLICT (id) DO UPDATE SET status = ?7, ended_ms = NULL, requeues = ?10",
        (*identity, status, entry.time.ms, root_of(run_id), requeues),
    )
    note_locks(execute, entry)
    if launch and launch.idempotency:
        execute("INSERT INTO requests VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (*launch.idempotency, run_id))
    if launch and launch.tick:
        ticks.note(execute, launch.tick, run_id)


def _close_run(execute: Execute, entry: Entry, end: entries.End) -> None:
    run_id = entry.run_id
    ended_ms = None if isinstance(end, entries.Paused) else entry.time.ms
    execute("UPDATE runs SET status = ?, ended_ms = ? WHERE id = ?", (end.status, ended_ms, run_id))
    if end.status == "interrupted":
        execute("UPDATE runs SET status = 'queued', ended_ms = NULL WHERE id = ? AND requeues = 1", (run_id,))
    if end.status == "cancelled" or not end.cut:
        execute("DELETE FROM lock_holders WHERE run_id = ?", (run_id,))
    if end.status == "cancelled":  # Consent does not outlive a cancel: a resume asks again.
        execute("UPDATE waits SET open = 0, status = 'void' WHERE run_id = ? AND open = 1", (run_id,))
    elif end.cut:
        execute(f"{_CLOSE_WAITS} AND run_id = ? AND durable = 0", ("void", run_id))
    else:
        execute(f"{_CLOSE_WAITS} AND run_id = ?", ("void", run_id))
    inbox.remove_spent(execute, run_id)


def _open_wait(execute: Execute, entry: Entry, position: int, row: tuple[str, str, str, int | None, bool]) -> None:
    execute(
        "INSERT INTO waits (id, kind, call_id, due_ms, durable, position, run_id, root_id, status, open)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'pending', 1)",
        (*row, position, entry.run_id, root_of(entry.run_id)),
    )


def _close_waits_of(execute: Execute, run_id: str, call_id: str, status_if_pending: str) -> None:
    execute(f"{_CLOSE_WAITS} AND run_id = ? AND call_id = ?", (status_if_pending, run_id, call_id))
    inbox.remove_spent(execute, run_id)
