"""The messages that wait for a busy thread.

Each is a `user:waiting` entry of the run that sent it, and a row of the inbox that points at that entry. The row is of
the kind `message` until a turn puts the message in the thread. If that is another run's turn, the row is `joined` from
then on, and its value is that turn's id. Both changes are made in the transaction that stores the `user:message`.
"""

from typing import TYPE_CHECKING, NamedTuple

from axon.core.entries import Abort, End, Entry, Error, Joined, Rewound, UserMessage, Waiting
from axon.core.errors import StoreError
from axon.core.ids import root_of
from axon.core.states import PARKED
from axon.store.backends.base import Execute

if TYPE_CHECKING:
    from axon.store.log import Log

_CAN_GO_ON = ("running", "interrupted", *PARKED)
_INSERT = (
    "INSERT INTO inbox (id, run_id, root_id, kind, value, ms, thread_id, position, durable)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
# The rows `m` of the messages that wait, with the run that sent each and that run's root.
_WAITING = (
    "FROM inbox m JOIN runs sender ON sender.id = m.run_id JOIN runs root ON root.id = m.root_id"
    " WHERE m.thread_id = {thread} AND m.kind = 'message'"
)
_HAS_SENDER = f"(sender.status = 'running' OR (m.durable = 1 AND root.status IN {_CAN_GO_ON}))"
_LAST_TURN = (
    "SELECT run_id FROM entries WHERE thread_id = {thread} AND +type = 'user:message' ORDER BY seq DESC LIMIT 1"
)
# The runs `r` that have a thread: the turn that is under way in it, and any that are parked in it. A tree that has
# parked with a message of its own waiting there is not in the way. Nor is one that has failed in its replay.
_HOLDERS = f"""FROM runs r JOIN runs root ON root.id = r.root_id
WHERE r.ended_ms IS NULL AND r.status IN {("running", *PARKED)} AND r.thread_id = {{thread}}
AND root.status != 'failed' AND r.root_id != {{own_root}} AND (
    r.id = ({_LAST_TURN})
    OR r.status != 'running'
    AND NOT EXISTS (SELECT 1 FROM inbox own WHERE own.root_id = r.root_id AND own.thread_id = r.thread_id)
)"""
# Of a row of `inbox`: its message is the next to have the thread, which is free.
IS_NEXT = f"""(inbox.durable = 1
AND NOT EXISTS (SELECT 1 {_WAITING.format(thread="inbox.thread_id")} AND m.position < inbox.position AND {_HAS_SENDER})
AND NOT EXISTS (SELECT 1 {_HOLDERS.format(thread="inbox.thread_id", own_root="''")}))"""
# Of a row of `inbox`: the turn that its message joined has ended.
IS_ANSWERED = "(inbox.durable = 1 AND (SELECT ended_ms FROM runs turn WHERE turn.id = inbox.value) IS NOT NULL)"

_SELECT_WAITING = (
    f"SELECT m.run_id, m.position, root.status, NOT {_HAS_SENDER} {_WAITING.format(thread='?')} ORDER BY m.position"
)
_SELECT_HOLDERS = f"SELECT r.id, r.status != 'running' {_HOLDERS.format(thread='?1', own_root='?2')} ORDER BY r.id"


class WaitingMessage(NamedTuple):
    """A message that is not yet in its thread. It is abandoned if nothing will carry on the run that sent it."""

    run_id: str
    position: int
    root_status: str
    is_abandoned: bool


class Holder(NamedTuple):
    """A run that keeps other turns out of a thread."""

    run_id: str
    is_parked: bool


def in_thread(log: "Log", thread_id: str) -> list[WaitingMessage]:
    """The messages that wait for a thread, in the order in which they were accepted."""
    return [WaitingMessage(*row) for row in log.query(_SELECT_WAITING, thread_id)]


def holders(log: "Log", thread_id: str, *, except_root: str = "") -> list[Holder]:
    return [Holder(*row) for row in log.query(_SELECT_HOLDERS, thread_id, except_root)]


def read(log: "Log", message: WaitingMessage) -> Waiting:
    """What was sent. It comes from the hash-chained entry, which the inbox only points to."""
    entry = log.at(message.position)
    if entry and entry.type == "user:waiting" and entry.run_id == message.run_id:
        return entry.payload
    raise StoreError(f"The inbox has a message of the run {message.run_id}, but the log does not. Run `axon verify`.")


def find_delivery(log: "Log", thread_id: str, run_id: str) -> Entry | None:
    """The `user:message` with which a turn has put that run's waiting message in the thread, if one has."""
    for entry in log.read_backwards(thread_id, ["user:message", "user:waiting"]):
        if entry.type == "user:message" and entry.payload.sent_by == run_id:
            return entry
        if entry.type == "user:waiting" and entry.run_id == run_id:
            break
    return None


# Keeping the inbox in step with the log


def update(execute: Execute, entry: Entry, position: int) -> None:
    payload = entry.payload
    if isinstance(payload, Waiting):
        _add(execute, entry, position, "message", "", durable=payload.durable)
    elif isinstance(payload, Joined):  # The row is there already, unless its run was cancelled and then resumed.
        _add(execute, entry, position, "joined", payload.turn_id, durable=payload.durable)
    elif isinstance(payload, UserMessage) and payload.sent_by:
        _deliver(execute, entry, payload.sent_by)
    elif isinstance(payload, Rewound):
        _release(execute, entry.run_id, payload)


def on_run_stopped(execute: Execute, run_id: str, end: End) -> None:
    """A cancel withdraws a run's message, and one that is too long would spoil the thread. Any other stays."""
    id = _row_id(run_id)
    is_cancelled = isinstance(end, Abort) and (not end.interrupted or end.by is not None)
    if is_cancelled or (isinstance(end, Error) and end.error_code == "context_overflow"):
        execute("DELETE FROM inbox WHERE id = ?", (id,))
        return
    if not end.cut:
        execute("UPDATE inbox SET durable = 0 WHERE id = ?", (id,))
    execute("DELETE FROM inbox WHERE id = ? AND kind = 'joined' AND durable = 0", (id,))


def _row_id(run_id: str) -> str:
    return f"{run_id}.message"


def _add(execute: Execute, entry: Entry, position: int, kind: str, value: str, *, durable: bool) -> None:
    run_id = entry.run_id
    row = (_row_id(run_id), run_id, root_of(run_id), kind, value, entry.time.ms, entry.thread_id, position, durable)
    execute(_INSERT, row)


def _deliver(execute: Execute, entry: Entry, sender_id: str) -> None:
    row = (_row_id(sender_id), entry.thread_id)
    if sender_id == entry.run_id:
        execute("DELETE FROM inbox WHERE id = ? AND thread_id = ?", row)
        return
    execute("DELETE FROM inbox WHERE id = ? AND thread_id = ? AND durable = 0", row)
    execute("UPDATE inbox SET kind = 'joined', value = ? WHERE id = ? AND thread_id = ?", (entry.run_id, *row))


def _release(execute: Execute, script_id: str, rewound: Rewound) -> None:
    """A rewound script may never ask for those requests again, so no other message may wait for them."""
    sql = (
        "UPDATE inbox SET durable = 0 WHERE root_id = ?1 AND thread_id IS NOT NULL"
        " AND (run_id = ?2 OR (run_id > ?2 || '.' AND run_id < ?2 || '/'))"
    )
    for id in rewound.released:
        execute(sql, (root_of(script_id), id))
