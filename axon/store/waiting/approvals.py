"""Approvals: looking them up, and recording a decision."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, cast

import msgspec
from msgspec import Struct

from axon.core.entries import Decider, Decision, Entry, Role, RunKind
from axon.core.errors import Conflict, NotFound, StoreError, clip
from axon.core.ids import OPERATOR
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log
from axon.store.queries import Page

_SELECT_WAITS = (
    "SELECT w.id, w.run_id, w.call_id, w.status, asked.ms, w.due_ms, asked.payload, decided.payload,"
    " root.kind, root.name, root.principal, root.thread_id FROM waits w JOIN runs root ON root.id = w.root_id"
    " JOIN entries asked ON asked.position = w.position LEFT JOIN entries decided ON decided.position = w.resolution"
)
_SELECT = f"{_SELECT_WAITS} WHERE w.kind = 'approval'"


class Approval(Struct, frozen=True):
    """A call that needs a person's consent. `status` is pending, approved, rejected, or void if it no longer waits.

    With `repeat`, the call was cut off and may have taken effect. With `done`, its approver said that it had.
    `decider` is who may decide it beside the operator, and `decided_as` by what right somebody did.
    `script` names the root run: a script, an agent or a tool, as `run_kind` says. `thread_id` is that run's too.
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
    name: str = ""
    decider: Decider = "operator"
    decided_as: Role | None = None
    run_kind: RunKind = "script"
    script: str = ""
    principal: str = OPERATOR
    thread_id: str = ""


def may_decide(principal: str, approval: Approval) -> bool:
    """Whether that principal has the right to decide the approval, and so to know of it.

    The operator may decide any. Anybody else may decide only a `confirm` in a run of their own.
    """
    return principal == OPERATOR or (approval.decider == "principal" and approval.principal == principal)


def decision_of(principal: str, approval: Approval, *, approved: bool, reason: str | None) -> Decision:
    """The entry for what a principal decides in their own name."""
    role: Role = "operator" if principal == OPERATOR else "principal"
    return Decision(approval.id, approval.call_id, approved, principal, reason, role=role)


def confirm_hint(principal: str) -> str:
    """Tells the operator that an approval does not wait for them alone."""
    return f"It is a confirmation, which the run's principal may decide: {principal}"


def done_hint(id: str) -> str:
    """Tells a person who is asked about a call that was cut off of the third answer."""
    return f"If it took effect, go on without repeating it: axon approve {id} --done [--result JSON]"


def get(log: Log, id: str, principal: str = OPERATOR) -> Approval:
    """Looks an approval up. One that `principal` may not decide is as unknown as one that never was."""
    for approval in map(_read, log.query(f"{_SELECT} AND w.id = ?", id)):
        if may_decide(principal, approval):
            return approval
    hint = " See `axon approvals`." if principal == OPERATOR else ""
    raise NotFound(f"There is no approval {clip(id, 80)!r}.{hint}")


def get_pending(log: Log, id: str, principal: str = OPERATOR) -> Approval:
    """An approval that waits for a decision. Raises `Conflict` if it can no longer be decided."""
    approval = get(log, id, principal)
    if approval.status == "void":
        raise Conflict(f"The approval {id} is void: its call no longer waits.")
    if approval.status != "pending":
        settled = f"The approval {id} was already {approval.status}"
        raise Conflict(f"{settled} by {approval.decided_by}.", public=f"{settled}.")
    return approval


def find(log: Log, status: str | None, principal: str = OPERATOR, after: str = "") -> Iterator[Approval]:
    """The approvals that `principal` may decide, the oldest first."""
    equal = {"w.status": status, "root.principal": None if principal == OPERATOR else principal}
    given = {column: value for column, value in equal.items() if value is not None}
    conditions = "".join(f" AND {column} = ?" for column in given)
    rows = log.scan(f"{_SELECT}{conditions} AND w.id > ? ORDER BY w.id", list(given.values()), after, key_column=0)
    return (approval for approval in map(_read, rows) if may_decide(principal, approval))


def page(
    log: Log, status: str | None, limit: int, cursor: str | None = None, principal: str = OPERATOR
) -> Page[Approval]:
    """A page of what `find` gives."""
    found = list(islice(find(log, status, principal, after=cursor or ""), limit + 1))
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


def of_run(log: Log, run_id: str) -> list[Approval]:
    """All that one run has asked for, without those of the runs below it."""
    # The `||` keeps the database from reading the index of all approvals.
    rows = log.query(f"{_SELECT_WAITS} WHERE w.kind || '' = 'approval' AND w.run_id = ?", run_id)
    return [_read(row) for row in rows]


def decide(log: Log, id: str, approved: bool, by: str, reason: str | None, *, role: Role = "operator") -> None:
    """Records one decision."""
    record(log, [Decision(id, get(log, id).call_id, approved, by, reason, role=role)])


def record(log: Log, decisions: Sequence[Decision]) -> None:
    """Records all of the decisions or none, and so puts them in the inbox. Of many deciders, one gets through."""
    log.migrate()
    with log.locks.blocking("decisions"):
        run_ids = [get_pending(log, decision.approval_id).run_id for decision in decisions]
        writers = {run_id: DetachedWriter.of(log, queries.run(log, run_id)) for run_id in set(run_ids)}
        for run_id, decision in zip(run_ids, decisions, strict=True):
            writers[run_id].emit(decision)
        for writer in writers.values():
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
    id, run_id, call_id, status, created_ms, expires_ms, asked_json, decided_json, *root = row
    run_kind, script, principal, thread_id = root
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
        name=asked.get("name") or asked["tool"],
        decider=asked.get("decider", "operator"),
        decided_as=decided.get("role", "operator") if decided else None,
        run_kind=run_kind,
        script=script,
        principal=principal,
        thread_id=thread_id,
    )
