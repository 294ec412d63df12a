"""Approvals: asking a person whether one call may go ahead. An approval is a kind of `Wait`."""

from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from axon.core.entries import ApprovalRequested, CallStart, Decision, WaitSummary
from axon.core.errors import ApprovalRequired, Conflict, Rejected, clip
from axon.core.ids import new_id, now_ms
from axon.core.json import as_text
from axon.policy.rules import PolicyVerdict, strictest
from axon.runs.durable.records import OperationRecord
from axon.runs.host import Host
from axon.runs.run import Run
from axon.runs.scope import Scope
from axon.runs.waits.base import Wait
from axon.store.waiting import approvals

REPEAT = PolicyVerdict("ask", "an interruption", "it was cut short, and may already have taken effect", "repeat")
LONGEST_SHOWN = 2000  # Characters of a call's arguments, in a message.


class ApprovalWait(Wait[Decision]):
    """A stored approval that a call waits for. It `is_new` unless an earlier process stored it."""

    def __init__(self, run: Run, request: ApprovalRequested, *, can_park: bool, is_new: bool) -> None:
        assert request.approval_id
        self.summary = WaitSummary(request.approval_id, "approval", request.tool, request.expires_ms)
        self.can_park = can_park
        self._run = run
        self._request = request
        self._is_new = is_new

    def resolution(self) -> Decision | None:
        return approvals.decision(self._run.log, self.id)

    async def ask_host(self, host: Host) -> None:
        log = self._run.log
        if verdict := await host.decide(approvals.get(log, self.id), self.can_park):
            with suppress(Conflict):  # Somebody else was quicker.
                approvals.decide(log, self.id, *verdict)

    def announce(self) -> None:
        if self._is_new:
            self._run.tree.services.announce(self._run, self.summary)

    def describe(self) -> list[str]:
        request = self._request
        lines = [
            f"  {request.tool} {clip(as_text(request.args), LONGEST_SHOWN)}",
            f"    {request.layer}: {request.rule}",
            f"    axon approve {self.id}, or axon reject {self.id} --reason TEXT",
        ]
        if request.decider == "principal":
            lines.append(f"    {approvals.confirm_hint(self._run.thread.principal)}")
        if request.repeat:
            lines.append(f"    {approvals.done_hint(self.id)}")
        return lines

    @property
    def order(self) -> tuple[int, str]:
        """As the calls were made, not as their approvals were stored."""
        return len(self._request.call_id), self._request.call_id


class Subject(NamedTuple):
    """What a person is asked about. `signature` is a digest of a tool's parameters."""

    call_id: str
    tool: str
    name: str
    args: Any
    diff: str | None = None
    signature: str | None = None


async def request_approval(
    scope: Scope, subject: Subject, verdict: PolicyVerdict, record: OperationRecord | None
) -> Decision:
    """The decision on this one call. With nobody to ask, the tree parks or halts."""
    run = scope.run
    earlier = record.call.request if record else None
    request = ApprovalRequested(
        approval_id=None,
        **subject._asdict(),
        layer=verdict.layer,
        rule=verdict.rule,
        durable=scope.resumable,
        repeat=verdict.cause == "repeat",
        decider="principal" if verdict.action == "confirm" else "operator",
    )
    if not request.durable and not run.tree.host:
        run.emit(request)
        await _halt(scope, request, verdict)
    if earlier and _still_holds(run, earlier, request):
        wait = ApprovalWait(run, earlier, can_park=request.durable, is_new=False)
    else:
        wait = ApprovalWait(run, await _store(run, request), can_park=request.durable, is_new=True)
    decision = await run.tree.waits.wait(wait)
    if decision is None:
        await _halt(scope, request, verdict)
    entry, position = approvals.decision_entry(run.log, wait.id)
    run.notify(entry, position, 0)  # Its decider wrote it, so the run's listeners have not had it.
    return decision


def standing_verdict(earlier: ApprovalRequested, present: PolicyVerdict | None) -> PolicyVerdict | None:
    """The verdict on a resumed call that was asked about: the same as then, unless the `present` one is stricter."""
    standing = PolicyVerdict(
        action="confirm" if earlier.decider == "principal" else "ask",
        layer=earlier.layer,
        rule=earlier.rule,
        cause="repeat" if earlier.repeat else "rule",
    )
    return strictest([standing, present])


def _still_holds(run: Run, earlier: ApprovalRequested, request: ApprovalRequested) -> bool:
    """Whether the approval that an earlier process stored, and any decision on it, can stand for `request`.

    Consent lapses when the tool's signature changes, and a principal's when the call has come to need the operator.
    A rejection does not lapse, nor word that the call was done.
    """
    id = str(earlier.approval_id)
    if approvals.get(run.log, id).status == "void":
        return False
    decision = approvals.decision(run.log, id)
    if decision and (decision.done or not decision.approved):
        return True
    if request.decider != earlier.decider and (decision is None or decision.role != "operator"):
        return False
    return earlier.signature in (None, request.signature)


def rejection(decision: Decision) -> PolicyVerdict | None:
    """The denial that a decision amounts to, if it is no approval."""
    if decision.approved:
        return None
    reason = decision.reason or "no reason was given"
    return PolicyVerdict("deny", f"a rejection from {decision.by}", reason, "rejection")


async def before_repeating(scope: Scope, id: str, name: str, args: Any) -> Decision:
    """Asks before a plain script or a step that was interrupted runs again. It can only start from its top.

    If the decision says `done`, the caller takes its `result` and runs nothing.
    """
    run = scope.run
    if run.tree.is_eval:  # None of its calls has written anything.
        return Decision(approval_id="", call_id=id, approved=True, by="the eval", reason=None)
    decision = await request_approval(scope, Subject(id, name, name, args), REPEAT, run.saved.records.get(id))
    run.emit(CallStart(id))
    if denial := rejection(decision):
        raise Rejected(name, denial.layer, denial.rule)
    await run.flush(sync=True)
    return decision


async def _store(run: Run, request: ApprovalRequested) -> ApprovalRequested:
    seconds = run.tree.services.approval_seconds
    request = replace(
        request, approval_id=new_id("ap"), expires_ms=now_ms() + round(seconds * 1000) if seconds else None
    )
    run.emit(request)
    await run.flush(sync=True)
    return request


async def _halt(scope: Scope, request: ApprovalRequested, verdict: PolicyVerdict) -> NoReturn:
    """Stops the whole tree of runs, in a way that no script can catch."""
    if verdict.cause == "default":
        to_allow = f'add allow = ["{request.tool}"] under [policy] in axon.toml'
    else:
        to_allow = f"change that rule in {request.layer}"
    blocker = next(above for above in scope.lineage() if above.blocks_resume)
    if blocker.within:
        to_park = "make the call from a DURABLE script itself, not from inside a tool, a step or a prompt"
    else:
        to_park = f"set DURABLE = True in the script {blocker.run.name!r}"
    scope.run.tree.halt(
        ApprovalRequired(
            f"This call needs approval, so it did not run and the run stopped ({request.layer}: {request.rule}):\n"
            f"  {request.tool} {clip(as_text(request.args), LONGEST_SHOWN)}\n"
            f"To be asked, run it with -i.\nTo let it run unattended, {to_allow}.\n"
            f"To have the run wait for `axon approve`, {to_park}."
        )
    )
    await scope.wait_for_stop()
