"""Approvals: looking them up in the table that indexes them, and recording a decision."""

from typing import Any, cast

import msgspec
from msgspec import Struct

from axon.core.entries import Decision, Entry
from axon.core.errors import Conflict, NotFound, StoreError, clip
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log
from axon.store.queries import Page


class Approval(Struct, frozen=True):
    """`status` is pending, approved, rejected, or void if its call no longer waits."""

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


def select(log: Log, condition: str, *values: object) -> list[Approval]:
    sql = (
        "SELECT a.id, a.run_id, call_id, status, e.ms, expires_ms, decided_by, reason, payload"
        f" FROM approvals a JOIN entries e ON e.position = a.position WHERE {condition}"
    )
    found = []
    for *row, payload in log.query(sql, *values):
        asked = msgspec.json.decode(payload)  # What a person is shown comes from the hash-chained entry.
        found.append(Approval(*row, **{key: asked[key] for key in ("tool", "args", "layer", "rule", "diff")}))
    return found


def get(log: Log, id: str) -> Approval:
    for approval in select(log, "a.id = ?", id):
        return approval
    raise NotFound(f"There is no approval {clip(id, 80)!r}. See `axon approvals`.")


def decision(log: Log, id: str) -> Decision | None:
    """From the hash-chained entry, and not from the table that only points to it."""
    if get(log, id).status not in ("approved", "rejected"):
        return None
    return cast(Decision, decision_entry(log, id)[0].payload)


def decision_entry(log: Log, id: str) -> tuple[Entry, int]:
    """With its position."""
    ((position,),) = log.query("SELECT decision FROM approvals WHERE id = ?", id)
    if (entry := log.at(position)) and entry.type == "capsule:decision" and entry.payload.approval_id == id:
        return entry, position
    raise StoreError(f"The approval {id} is marked as decided, but the log holds no decision. Run `axon verify`.")


def page(log: Log, status: str | None, limit: int, cursor: str | None = None) -> Page[Approval]:
    """The oldest first."""
    condition = f"{'status = ?1' if status else '?1 IS NULL'} AND a.id > ?2 ORDER BY a.id LIMIT ?3"
    rows = select(log, condition, status, cursor or "", limit + 1)
    return Page(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)


def due(log: Log) -> list[str]:
    """The stopped root runs that have a decision which they have not yet acted on."""
    sql = (
        "SELECT DISTINCT a.root_id FROM approvals a JOIN runs r ON r.id = a.root_id"
        " WHERE open = 1 AND a.status != 'pending' AND r.status IN ('awaiting_approval', 'interrupted') ORDER BY 1"
    )
    return [root_id for (root_id,) in log.query(sql)]


def roots_holding(log: Log, lock_name: str) -> list[str]:
    """The root runs that have that lock, or have a run below them with it, and that an approval could carry on."""
    sql = (
        "SELECT DISTINCT a.root_id FROM lock_holders h JOIN runs r ON r.id = h.run_id"
        " JOIN approvals a ON a.root_id = r.root_id WHERE h.name = ? AND a.open = 1 AND a.lasts = 1"
    )
    return [root_id for (root_id,) in log.query(sql, lock_name)]


def has_unused(log: Log, root_id: str) -> bool:
    return any(log.query("SELECT 1 FROM approvals WHERE root_id = ? AND open = 1 AND status != 'pending'", root_id))


def record(log: Log, id: str, approved: bool, by: str, reason: str | None) -> None:
    """Of any number of deciders, in any processes, one gets through."""
    with log.locks.blocking("decisions"):
        approval = pending(log, id)
        writer = DetachedWriter.of(log, queries.run(log, approval.run_id))
        writer.emit(Decision(id, approval.call_id, approved, by, reason))
        writer.flush()


def pending(log: Log, id: str) -> Approval:
    approval = get(log, id)
    if approval.status == "void":
        raise Conflict(f"The approval {id} is void: its call no longer waits.")
    if approval.status != "pending":
        raise Conflict(f"The approval {id} was already {approval.status} by {approval.decided_by}.")
    return approval
