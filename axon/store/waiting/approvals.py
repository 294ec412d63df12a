"""Approvals: looking them up, and recording a decision."""

from typing import Any, cast

import msgspec
from msgspec import Struct

from axon.core.entries import Decision, Entry
from axon.core.errors import Conflict, NotFound, StoreError, clip
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log
from axon.store.queries import Page

_SELECT = (
    "SELECT w.id, w.run_id, w.call_id, w.status, asked.ms, w.due_ms, asked.payload, decided.payload FROM waits w"
    " JOIN entries asked ON asked.position = w.position LEFT JOIN entries decided ON decided.position = w.resolution"
    " WHERE w.kind = 'approval'"
)


class Approval(Struct, frozen=True):
    """A call that needs a person's consent. `status` is pending, approved, rejected, or void if it no longer waits.

    With `repeat`, the call was cut off and may have taken effect. With `done`, its approver said that it had.
    """

    id: str
    run_id: str
    call_id: str
    status: str
    created_ms: int
    expires_ms: int | None
    decided_by: str | None
    reason: str | None
    tool: str
    args: Any
    layer: str
    rule: str
    diff: str | None
    repeat: bool = False
    done: bool = False


def done_hint(id: str) -> str:
    """Tells a person who is asked about a call that was cut off of the third answer."""
    return f"If it took effect, go on without repeating it: axon approve {id} --done [--result JSON]"


def get(log: Log, id: str) -> Approval:
    rows = log.query(f"{_SELECT} AND w.id = ?", id)
    if not rows:
        raise NotFound(f"There is no approval {clip(id, 80)!r}. See `axon approvals`.")
    return _read(rows[0])


def get_pending(log: Log, id: str) -> Approval:
    """An approval that waits for a decision. Raises `Conflict` if it can no longer be decided."""
    approval = get(log, id)
    if approval.status == "void":
        raise Conflict(f"The approval {id} is void: its call no longer waits.")
    if approval.status != "pending":
        raise Conflict(f"The approval {id} was already {approval.status} by {approval.decided_by}.")
    return approval


def page(log: Log, status: str | None, limit: int, cursor: str | None = None) -> Page[Approval]:
    """A page of approvals, the oldest first."""
    has_status = "w.status = ?1" if status else "?1 IS NULL"
    rows = log.query(
        f"{_SELECT} AND {has_status} AND w.id > ?2 ORDER BY w.id LIMIT ?3", status, cursor or "", limit + 1
    )
    found = [_read(row) for row in rows[:limit]]
    return Page(found, found[-1].id if len(rows) > limit else None)


def decide(
    log: Log, id: str, approved: bool, by: str, reason: str | None, *, done: bool = False, result: Any = None
) -> None:
    """Records a decision, which puts it in the run's inbox. Of any number of deciders, one gets through."""
    log.migrate()
    with log.locks.blocking("decisions"):
        approval = get_pending(log, id)
        writer = DetachedWriter.of(log, queries.run(log, approval.run_id))
        writer.emit(Decision(id, approval.call_id, approved, by, reason, done=done, result=result))
        writer.flush()
    log.on_message()


def decision(log: Log, id: str) -> Decision | None:
    """An approval's decision, if it has one. It comes from the hash-chained entry, which the table only points to."""
    if get(log, id).status not in ("approved", "rejected"):
        return None
    entry, _ = decision_entry(log, id)
    return cast(Decision, entry.payload)


def decision_entry(log: Log, id: str) -> tuple[Entry, int]:
    """The entry of an approval's decision, and its position."""
    ((position,),) = log.query("SELECT resolution FROM waits WHERE id = ?", id)
    entry = log.at(position)
    if entry and entry.type == "capsule:decision" and entry.payload.approval_id == id:
        return entry, position
    raise StoreError(f"The approval {id} is marked as decided, but the log holds no decision. Run `axon verify`.")


def _read(row: Any) -> Approval:
    """What a person is shown comes from the hash-chained entries."""
    id, run_id, call_id, status, created_ms, expires_ms, asked_json, decided_json = row
    asked = msgspec.json.decode(asked_json)
    decided = msgspec.json.decode(decided_json or "{}")
    return Approval(
        id=id,
        run_id=run_id,
        call_id=call_id,
        status=status,
        created_ms=created_ms,
        expires_ms=expires_ms,
        decided_by=decided.get("by"),
        reason=decided.get("reason"),
        tool=asked["tool"],
        args=asked["args"],
        layer=asked["layer"],
        rule=asked["rule"],
        diff=asked["diff"],
        repeat=asked.get("repeat", False),
        done=decided.get("done", False),
    )
