"""Keeps the tables that index the log in step with it, in the transaction that stores each entry."""

from msgspec.structs import astuple

from axon.core import entries
from axon.core.entries import Entry, Payload, WaitSummary
from axon.core.ids import root_of
from axon.store import event_rows, inbox
from axon.store.backends.base import Execute
from axon.store.scheduling import ticks, waiting_messages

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
        entries.AnswerGiven,
        entries.Answer,
        entries.WaitStart,
        entries.SetAside,
        entries.WaitEnd,
        entries.Sent,
        entries.Progress,
        entries.Waiting,
        entries.Joined,
        entries.Rewound,
        entries.Forked,
    )
)
TYPES = frozenset(entries.TYPE_NAMES[payload] for payload in _PAYLOADS)
LONGEST_WAIT_NAME = 256
_IS_OPEN = "open + 0 = 1"  # The sum keeps Postgres, before it has statistics, from reading the index of all open waits.
_CLOSE_WAITS = (
    f"UPDATE waits SET open = 0, status = CASE status WHEN 'pending' THEN 'void' ELSE status END WHERE {_IS_OPEN}"
)


def affects_projections(payload: Payload) -> bool:
    """Whether `update` may have anything to do."""
    if type(payload) is entries.CallResult:
        return not payload.attempts
    if type(payload) is entries.UserMessage:
        return bool(payload.sent_by)
    return type(payload) in _PAYLOADS


def update(execute: Execute, entry: Entry, position: int) -> None:
    payload = entry.payload
    if isinstance(payload, entries.Start):
        _open_run(execute, entry, payload)
    elif isinstance(payload, entries.End):
        _close_run(execute, entry, payload)
    elif isinstance(payload, entries.Sent):
        event_rows.add_from_entry(execute, payload, entry.time.ms, position)
    elif isinstance(payload, entries.Progress):
        sql = "INSERT INTO progress VALUES (?1, ?2) ON CONFLICT (run_id) DO UPDATE SET position = ?2"
        execute(sql, (root_of(entry.run_id), position))
    elif isinstance(payload, entries.Forked):
        if payload.chat_id:
            execute("INSERT INTO versions VALUES (?, ?, ?)", (entry.thread_id, payload.chat_id, payload.version))
    elif isinstance(payload, entries.ApprovalRequested | entries.Question | entries.WaitStart):
        _open_wait(execute, entry, payload, position)
    elif isinstance(payload, entries.Decision | entries.AnswerGiven):
        _resolve_wait(execute, entry, payload, position)
    elif isinstance(payload, entries.SetAside):
        _wait_again(execute, payload, position)
    elif isinstance(payload, entries.Waiting | entries.Joined | entries.UserMessage | entries.Rewound):
        waiting_messages.update(execute, entry, position)
    else:
        _close_wait(execute, entry)


def note_locks(execute: Execute, entry: Entry) -> None:
    """A parked run has no process to hold its locks, so a table remembers them."""
    if entry.type == "pathway:start":
        for name in entry.payload.locks:
            execute("INSERT INTO lock_holders VALUES (?, ?) ON CONFLICT DO NOTHING", (name, entry.run_id))


def note_launch(execute: Execute, launch: entries.LaunchOptions, run_id: str) -> None:
    """Records that a run is the one for its launch's idempotency key and tick."""
    if launch.idempotency:
        execute("INSERT INTO requests VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (*launch.idempotency, run_id))
    if launch.tick:
        ticks.note(execute, launch.tick, run_id)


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
    if launch:
        note_launch(execute, launch, run_id)
    if launch and launch.evaluation:
        execute("INSERT INTO evals VALUES (?, ?) ON CONFLICT DO NOTHING", (run_id, launch.evaluation.part_of))
    if launch and launch.about:
        execute("INSERT INTO derived_runs VALUES (?, ?) ON CONFLICT DO NOTHING", (run_id, launch.about))


def _close_run(execute: Execute, entry: Entry, end: entries.End) -> None:
    run_id = entry.run_id
    ended_ms = None if isinstance(end, entries.Paused) else entry.time.ms
    execute("UPDATE runs SET status = ?, ended_ms = ? WHERE id = ?", (end.status, ended_ms, run_id))
    if end.status == "interrupted":
        execute("UPDATE runs SET status = 'queued', ended_ms = NULL WHERE id = ? AND requeues = 1", (run_id,))
    has_failed_by_itself = isinstance(end, entries.Error) and end.error_code != "diverged"
    if end.status == "cancelled" or has_failed_by_itself or not end.cut:
        execute("DELETE FROM lock_holders WHERE run_id = ?", (run_id,))
    if end.status == "cancelled":  # Consent does not outlive a cancel: a resume asks again.
        execute(f"UPDATE waits SET open = 0, status = 'void' WHERE run_id = ? AND {_IS_OPEN}", (run_id,))
    elif end.cut and isinstance(end, entries.Abort) and end.by:  # A cancel that was cut short: no timer may undo it.
        execute(f"{_CLOSE_WAITS} AND run_id = ? AND (durable = 0 OR kind != 'approval')", (run_id,))
    elif end.cut:
        execute(f"{_CLOSE_WAITS} AND run_id = ? AND durable = 0", (run_id,))
    else:
        execute(f"{_CLOSE_WAITS} AND run_id = ?", (run_id,))
    if not isinstance(end, entries.Complete):
        waiting_messages.on_run_stopped(execute, run_id, end)
    inbox.remove_spent(execute, run_id)
    event_rows.release_of_run(execute, run_id)


def _open_wait(
    execute: Execute,
    entry: Entry,
    opening: entries.ApprovalRequested | entries.Question | entries.WaitStart,
    position: int,
) -> None:
    owner = entry.id  # An approval belongs to its call, and any other wait to itself.
    if isinstance(opening, entries.WaitStart):
        wait = WaitSummary(entry.id, opening.kind, opening.name, opening.due_ms)
    elif isinstance(opening, entries.Question) and opening.waits:
        wait = WaitSummary(entry.id, "question", opening.message[:LONGEST_WAIT_NAME], opening.due_ms)
    elif isinstance(opening, entries.ApprovalRequested) and opening.approval_id:
        owner = opening.call_id
        _close_waits_of(execute, entry.run_id, owner)  # It takes the place of any earlier one.
        wait = WaitSummary(opening.approval_id, "approval", opening.tool, opening.expires_ms)
    else:
        return
    accepts = opening.accepts if isinstance(opening, entries.WaitStart) else ""
    execute(
        "INSERT INTO waits (id, kind, name, due_ms, call_id, durable, position, run_id, root_id, accepts, status, open)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending', 1)",
        (*astuple(wait), owner, opening.durable, position, entry.run_id, root_of(entry.run_id), accepts),
    )


def _resolve_wait(execute: Execute, entry: Entry, given: entries.Decision | entries.AnswerGiven, position: int) -> None:
    if isinstance(given, entries.Decision):
        status = "approved" if given.approved else "rejected"
        message = inbox.Message(given.approval_id, entry.run_id, "decision", "", entry.time.ms)
    else:
        status = "answered"
        message = inbox.Message(given.ask_id, entry.run_id, "answer", "", entry.time.ms)
    execute("UPDATE waits SET status = ?, resolution = ? WHERE id = ?", (status, position, message.id))
    inbox.add(execute, message)
    inbox.remove_spent(execute, entry.run_id)  # Its run may have stopped waiting a moment before.


def _wait_again(execute: Execute, set_aside: entries.SetAside, position: int) -> None:
    execute("UPDATE waits SET status = 'pending', resolution = ? WHERE id = ?", (position, set_aside.wait_id))
    execute("DELETE FROM inbox WHERE id = ?", (set_aside.wait_id,))
    if set_aside.event_id:
        event_rows.refuse(execute, set_aside.event_id, set_aside.wait_id, set_aside.reason)


def _close_wait(execute: Execute, entry: Entry) -> None:
    payload = entry.payload
    if isinstance(payload, entries.WaitEnd):
        _close_waits_of(execute, entry.run_id, payload.wait_id)
        event_rows.take_or_release(execute, entry.run_id, payload)
    elif isinstance(payload, entries.Answer):
        _close_waits_of(execute, entry.run_id, payload.ask_id)
    elif isinstance(payload, entries.CallStart | entries.Denied) or (
        isinstance(payload, entries.CallResult) and not payload.attempts and not payload.cut
    ):
        _close_waits_of(execute, entry.run_id, payload.call_id)


def _close_waits_of(execute: Execute, run_id: str, owner: str) -> None:
    execute(f"{_CLOSE_WAITS} AND run_id = ? AND call_id = ?", (run_id, owner))
    execute("DELETE FROM inbox WHERE id IN (SELECT id FROM waits WHERE run_id = ? AND call_id = ?)", (run_id, owner))
