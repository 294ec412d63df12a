"""Keeps the tables that index the log in step with it, in the transaction that stores each entry."""

from axon.core import entries
from axon.core.entries import Entry
from axon.core.ids import root_of
from axon.store.backends.base import Execute

TYPES = frozenset(
    (
        *("pathway:queued", "pathway:start", "pathway:complete", "pathway:paused", "pathway:abort", "pathway:error"),
        *("capsule:escalating", "capsule:decision", "capsule:start", "capsule:denied", "capsule:result"),
    )
)
_PAYLOADS = frozenset(entries.PAYLOADS[name] for name in TYPES)
_CLOSE = "UPDATE approvals SET open = 0, status = CASE status WHEN 'pending' THEN 'void' ELSE status END"


def concern(payload: entries.Payload) -> bool:
    """Whether `update` may have anything to do."""
    return type(payload) in _PAYLOADS and not (type(payload) is entries.CallResult and payload.attempts)


def update(execute: Execute, entry: Entry, position: int) -> None:
    payload, run_id, ms = entry.payload, entry.run_id, entry.time.ms
    if isinstance(payload, entries.Start):
        status = "queued" if entry.type == "pathway:queued" else "running"
        requeues = bool(payload.launch and payload.launch.queued and payload.resumable)
        facts = run_id, entry.thread_id, payload.parent_run_id, payload.principal, payload.kind, payload.name
        execute(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL, ?9, ?10)"
            " ON CONFLICT (id) DO UPDATE SET status = ?7, ended_ms = NULL, requeues = ?10",
            (*facts, status, ms, root_of(run_id), requeues),
        )
        note_locks(execute, entry)
        if payload.launch and payload.launch.once:
            execute("INSERT INTO requests VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (*payload.launch.once, run_id))
        if payload.launch and payload.launch.tick:
            note_tick(execute, payload.launch.tick, run_id)
    elif isinstance(payload, entries.End):
        ended = None if isinstance(payload, entries.Paused) else ms
        execute("UPDATE runs SET status = ?, ended_ms = ? WHERE id = ?", (payload.status, ended, run_id))
        if payload.status == "interrupted":
            execute("UPDATE runs SET status = 'queued', ended_ms = NULL WHERE id = ? AND requeues = 1", (run_id,))
        execute(
            "DELETE FROM cancels WHERE run_id = (SELECT id FROM runs WHERE id = ? AND status != 'queued')", (run_id,)
        )
        if payload.status == "cancelled" or not payload.cut:
            execute("DELETE FROM lock_holders WHERE run_id = ?", (run_id,))
        if payload.status == "cancelled":  # Consent does not outlive a cancel: a resume asks again.
            execute("UPDATE approvals SET open = 0, status = 'void' WHERE run_id = ? AND open = 1", (run_id,))
        else:
            execute(f"{_CLOSE} WHERE run_id = ? AND open = 1 {'AND lasts = 0' * payload.cut}", (run_id,))
    elif isinstance(payload, entries.ApprovalRequested) and payload.approval_id:
        row = (payload.approval_id, position, run_id, root_of(run_id), payload.call_id, payload.expires_ms)
        execute("INSERT INTO approvals VALUES (?,?,?,?,?,?,'pending',1,NULL,NULL,NULL,?)", (*row, payload.durable))
    elif isinstance(payload, entries.Decision):
        decided = ("approved" if payload.approved else "rejected", _text(payload.by), _text(payload.reason), position)
        execute(
            "UPDATE approvals SET status = ?, decided_by = ?, reason = ?, decision = ? WHERE id = ?",
            (*decided, payload.approval_id),
        )
    elif isinstance(payload, entries.CallStart | entries.Denied) or (
        isinstance(payload, entries.CallResult) and not payload.attempts and not payload.cut
    ):
        execute(f"{_CLOSE} WHERE run_id = ? AND call_id = ? AND open = 1", (run_id, payload.call_id))


def note_locks(execute: Execute, entry: Entry) -> None:
    """A parked run has no process to hold its locks, so this table remembers them."""
    if entry.type == "pathway:start":
        for name in entry.payload.locks:
            execute("INSERT INTO lock_holders VALUES (?, ?) ON CONFLICT DO NOTHING", (name, entry.run_id))


def note_tick(execute: Execute, tick: entries.Tick, run_id: str | None) -> None:
    execute(
        "INSERT INTO ticks VALUES (?1, ?2, ?3, ?4) ON CONFLICT (work, times)"
        " DO UPDATE SET ms = ?3, run_id = coalesce(?4, ticks.run_id) WHERE ticks.ms < ?3",
        (tick.work, tick.times, tick.ms, run_id),
    )


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "")  # Postgres cannot hold it.
