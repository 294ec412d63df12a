"""Asking a person: the approval is stored, and the host decides it or the run parks."""

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import Any, NoReturn

from msgspec.structs import replace

from axon.core import entries
from axon.core.errors import ApprovalRequired, Conflict, PolicyDenied, Rejected, clip
from axon.core.ids import new_id, now_ms
from axon.core.json import as_text
from axon.policy.rules import PolicyVerdict
from axon.runs.durable.journal import OperationRecord
from axon.runs.scope import Scope
from axon.store import approvals

POLL_SECONDS = 0.1
CUT_SHORT = PolicyVerdict("ask", "an interruption", "it was cut short, and may already have taken effect", "repeat")


async def obtain(
    scope: Scope,
    call_id: str,
    tool: str,
    args: Any,
    objection: PolicyVerdict,
    record: OperationRecord | None,
    diff: str | None = None,
) -> PolicyVerdict | None:
    """None if this one call is approved, and otherwise the denial."""
    run, tree, durable = scope.run, scope.run.tree, scope.resumable
    asked = record.asked if record else None
    if asked:
        objection = PolicyVerdict("ask", asked.layer, asked.rule, "repeat" if asked.repeat else "rule")
    question = entries.ApprovalRequested(
        None, call_id, tool, args, objection.layer, objection.rule, None, diff, durable, objection.cause == "repeat"
    )
    if not durable and not tree.host:
        run.emit(question)
        await _halt(scope, question, objection)
    is_new = asked is None or approvals.get(run.log, str(asked.approval_id)).status == "void"
    if asked is None or is_new:
        expires_ms = now_ms() + round(tree.expires * 1000) if tree.expires else None
        run.emit(asked := replace(question, approval_id=new_id("ap"), expires_ms=expires_ms))
        await run.flush(sync=True)
    if (decision := approvals.decision(run.log, str(asked.approval_id))) is None:
        if (decision := await _from_host(scope, asked)) is None:
            if not durable:
                await _halt(scope, asked, objection)
            if is_new and tree.on_approval:
                tree.on_approval(run, asked)
            decision = await tree.await_decision(asked)
        run.tell(*approvals.decision_entry(run.log, decision.approval_id), 0)  # Another hand has written it.
    if decision.approved:
        return None
    return PolicyVerdict(
        "deny", f"a rejection from {decision.by}", decision.reason or "no reason was given", "rejection"
    )


async def _from_host(scope: Scope, asked: entries.ApprovalRequested) -> entries.Decision | None:
    """The host's decision, or that of whoever is quicker."""
    tree, log, id = scope.run.tree, scope.run.log, str(asked.approval_id)
    if tree.host is None:
        return None
    # In a context of its own, as it is no part of the run's code.
    asking = scope.run.loop.create_task(tree.host.decide(approvals.get(log, id), asked.durable), context=Context())
    try:
        with tree.busy(asking):
            while not asking.done() and not approvals.decision(log, id):
                await asyncio.tasks.wait([asking], timeout=POLL_SECONDS)
    finally:
        asking.cancel()
    if asking.done() and (verdict := asking.result()):
        with suppress(Conflict):
            approvals.record(log, id, *verdict)
    return approvals.decision(log, id)


async def _halt(scope: Scope, asked: entries.ApprovalRequested, objection: PolicyVerdict) -> NoReturn:
    """Stops the whole tree of runs, in a way that no script can catch."""
    allow = f"change that rule in {asked.layer}"
    if objection.cause == "default":
        allow = f'add allow = ["{asked.tool}"] under [policy] in axon.toml'
    to_jsonable = next(above for above in scope.lineage() if above.is_opaque)
    park = f"set DURABLE = True in the script {to_jsonable.run.name!r}"
    if to_jsonable.within:
        park = "make the call from a DURABLE script itself, not from inside a tool, a step or a prompt"
    scope.run.tree.halt = scope.run.tree.halt or ApprovalRequired(
        f"This call needs approval, so it did not run and the run stopped ({asked.layer}: {asked.rule}):\n"
        f"  {asked.tool} {clip(as_text(asked.args), 2000)}\n"
        f"To be asked, run it with -i.\nTo let it run unattended, {allow}.\n"
        f"To have the run wait for `axon approve`, {park}."
    )
    await scope.wait_for_stop()


async def before_repeating(scope: Scope, id: str, name: str, args: Any) -> None:
    """For a plain script or a step that was cut short. It can only start again from its top."""
    run = scope.run
    denial = await obtain(scope, id, name, args, CUT_SHORT, run.saved.records.get(id))
    run.emit(entries.CallStart(id))
    if denial:
        raise Rejected(name, denial.layer, denial.rule)
    await run.flush(sync=True)


def denied(entry: entries.Denied) -> PolicyDenied:
    """The error that a denial raises in the code that made the call."""
    error_class = Rejected if entry.rejected else PolicyDenied
    return error_class(entry.tool, entry.layer, entry.rule)
