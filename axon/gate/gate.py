"""The gate. Every tool call, whoever makes it, is recorded, validated, judged, approved, counted and executed here."""

import asyncio
import inspect
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from axon.contracts.results import result_data
from axon.contracts.tool import Assessment, Tool
from axon.contracts.validator import ValidationError
from axon.core import entries
from axon.core.entries import Caller
from axon.core.errors import ToolError, clip, is_resumable
from axon.core.json import to_jsonable
from axon.core.settings import Retry, read_rate
from axon.core.to_thread import in_thread
from axon.core.tracebacks import with_location
from axon.gate import access, approval
from axon.gate.execute import Execution
from axon.gate.file_guard import FileGuard
from axon.policy import rules as policy
from axon.policy.rules import PolicyVerdict
from axon.runs.durable.journal import UNKNOWN_OUTCOME, OperationRecord
from axon.runs.durable.replay import Claim
from axon.runs.durable.stored_errors import dump_error, load_error
from axon.runs.run import Run
from axon.runs.scope import Scope, current_scope
from axon.store import rates

HOOK = "src/policy.py"


class Proposal(Struct, frozen=True):
    """What `decide` in src/policy.py is asked about. `args` are validated, and include the defaults."""

    tool: str
    name: str
    args: Mapping[str, Any]
    effect: str
    caller: Caller


Hook = Callable[[Proposal], object]
_deciding = ContextVar("axon.deciding", default=False)


class Gate(Struct):
    load_hook: Callable[[], Hook | None]
    retry: Retry
    disabled: Callable[[], frozenset[str]]
    files: FileGuard | None = None  # A turn sets it on its own copy, for its model's calls.

    async def call(
        self,
        scope: Scope,
        tool: Tool,
        given: Mapping[str, Any],
        caller: Caller,
        call_id: str | None = None,
        within: str | None = None,
    ) -> Any:
        """The tool's own return value or, for a durable script or a model, what its record gives."""
        await scope.checkpoint()
        run = scope.run

        def describe(id: str | None, mark: entries.OperationKey | None = None) -> entries.Call:
            facts = tool.id, tool.name, to_jsonable(given), tool.contract.effect, caller
            return entries.Call(id or run.new_id(), *facts, within=within or scope.within, mark=mark)

        async def act(op: Claim) -> Any:
            await scope.checkpoint()
            call = describe(op.record.id if op.record else None, op.mark)
            return await self._pass(scope, tool, given, call, op.record, op.cancelled)

        if scope.replay:
            with suppress(Exception):  # It may run much later, and must get the arguments that it has now.
                given = deepcopy(dict(given))
            return await scope.replay.perform(f"call {tool.id}", given, act, lambda end: _decode(tool, _recall(end)))
        record = run.saved.records.get(call_id or "")
        if record and record.outcome:
            return _recall(record.outcome)
        return await self._pass(scope, tool, given, describe(call_id), record)

    async def _pass(
        self,
        scope: Scope,
        tool: Tool,
        given: Mapping[str, Any],
        call: entries.Call,
        record: OperationRecord | None,
        cancelled: bool = False,
    ) -> Any:
        """`record` is what an earlier process got done of this same call."""
        run, began = scope.run, time.monotonic()
        execution = Execution(scope, tool, call.call_id, call.caller == "model" and not call.within)
        task, asking = asyncio.current_task(), False
        assert task
        borrowed = task not in scope.tasks
        scope.tasks.add(task)

        def close(**outcome: Any) -> None:
            took = round((time.monotonic() - began) * 1000)
            run.emit(
                entries.CallResult(call.call_id, duration_ms=took, attempts=execution.attempts, **outcome),
            )

        try:
            try:
                if cancelled:
                    raise asyncio.CancelledError
                args, assessment = await _examine(scope, tool, given, call.call_id)
                if assessment:
                    tool = replace(tool, contract=replace(tool.contract, effect=assessment.effect))
                    call, execution.reason = replace(call, effect=assessment.effect), assessment.reason
            finally:
                if record is None:
                    run.emit(call)
            objection = await self._judge(scope, tool, args, call, assessment)
            if not (objection and objection.action == "deny"):
                objection = _doubt(tool, record) or objection
            if asking := bool(objection and objection.action == "ask"):
                assert objection
                diff = await _preview(scope, tool, args)
                objection = await approval.obtain(scope, call.call_id, tool.id, call.args, objection, record, diff)
                if to_jsonable(given) != call.args or (
                    tool.contract.access and access.resolved(tool, args, run.file_policy) != args
                ):
                    raise ToolError(f"Not run: the arguments of {tool.name} changed while it waited for approval.")
                seen = record.asked.diff if record and record.asked else diff
                if seen and not objection and _changes(seen) != _changes(await _preview(scope, tool, args) or ""):
                    raise ToolError(
                        "Not run: the file has changed, so this is no longer the edit that was approved. Read it again."
                    )
            if not (objection := objection or _count(run, tool)):
                if asking or record:
                    run.emit(entries.CallStart(call.call_id))
                asking, record = False, None
                if not tool.contract.repeatable:
                    scope.note_side_effect()
                if tool.contract.writes or not tool.contract.repeatable:
                    await run.flush(sync=call.effect == "write-external")
                async with self.files.around(tool, args, call) if self.files else nullcontext():
                    value = await execution.run(args, self.retry)
                data, value = _record_and_value(tool, call, value)
                close(ok=True, data=data)
                if call.mark and not tool.contract.repeatable:  # The script may now block the loop, and then die.
                    run.log.flush()
                return value
        except asyncio.CancelledError:
            cut = run.tree.ending
            if not (cut and (record or (asking and scope.resumable))):  # Otherwise it stays open, for the resume.
                why = "Not run: it needs approval." if asking else "Not run: the run stopped first."
                began_once = execution.attempts or (record and record.started)
                error = UNKNOWN_OUTCOME if began_once else why
                close(ok=False, error=error, cut=cut, cancelled=not cut, outcome_unknown=bool(began_once))
            raise
        except BaseException as raised:
            if execution.attempts and run.root.stopped:  # That is how the tool took being cancelled.
                close(ok=False, error=UNKNOWN_OUTCOME, cut=True, outcome_unknown=True)
                raise asyncio.CancelledError from raised
            resumable = is_resumable(raised) and not execution.attempts
            close(ok=False, error=str(raised), fault=dump_error(raised) if call.mark else None, resumable=resumable)
            raise
        finally:
            if borrowed:
                scope.tasks.discard(task)
        denial = entries.Denied(call.call_id, tool.id, objection.layer, objection.rule, objection.cause == "rejection")
        run.emit(denial)
        raise approval.denied(denial)

    def refuse(self, run: Run, call: entries.ModelCall, reason: str | PolicyVerdict) -> None:
        """Records a model's call that cannot be made. Providers reject a call that has no answer."""
        if call.call_id not in run.saved.records:
            run.emit(entries.Call(call.call_id, call.name, call.name, call.args, "none", "model"))
        if isinstance(reason, str):
            run.emit(entries.CallResult(call.call_id, False, None, reason))
        else:
            run.emit(entries.Denied(call.call_id, call.name, reason.layer, reason.rule))

    async def _judge(
        self, scope: Scope, tool: Tool, args: dict[str, Any], call: entries.Call, assessment: Assessment | None
    ) -> PolicyVerdict | None:
        if tool.contract.lifecycle != "active" and not scope.run.tree.launch.any_lifecycle:
            rule = f"it is {tool.contract.lifecycle}, and only active tools run without --any-lifecycle"
            return PolicyVerdict("deny", "its lifecycle", rule)
        if tool.module and tool.module in self.disabled():
            return PolicyVerdict("deny", "the operator", f"the module {tool.module!r} is disabled")
        objection = policy.decide(scope.run.layers + scope.requires, tool)
        if objection and assessment and assessment.reason:
            objection = objection._replace(rule=f"{objection.rule}, and {assessment.reason}")
        if tool.contract.access:
            found = [objection, *access.objections(tool, args, scope.run), assessment and assessment.objection]
            objection = min(filter(None, found), key=lambda each: each.action != "deny", default=None)
        hook = self.load_hook()
        if hook is None or _deciding.get() or (objection and objection.action == "deny"):
            return objection
        # Like a tool's body, decide may make requests and calls. It is not asked about its own.
        tokens = current_scope.set(Scope(scope.run, scope, (), call.call_id)), _deciding.set(True)
        try:
            with scope.run.tree.busy(call.call_id):
                answer = hook(Proposal(tool.id, tool.name, dict(args), call.effect, call.caller))
                if inspect.isawaitable(answer):
                    answer = await answer
        except (Exception, SystemExit) as error:
            return PolicyVerdict("deny", HOOK, f"decide raised {with_location(error)}")
        finally:
            current_scope.reset(tokens[0])
            _deciding.reset(tokens[1])
        if answer is None or answer == "allow":
            return objection
        if answer == "ask":
            return PolicyVerdict("ask", HOOK, "decide returned 'ask'")
        advice = "" if answer == "deny" else ", where 'ask', 'deny' or None was expected"
        return PolicyVerdict("deny", HOOK, f"decide returned {clip(repr(answer))}{advice}")


async def _examine(
    scope: Scope, tool: Tool, given: Mapping[str, Any], call_id: str
) -> tuple[dict[str, Any], Assessment | None]:
    """The arguments as the body will get them and, where that varies, this call's effect."""
    run, args = scope.run, _validate(tool, given)
    if tool.contract.access:
        args = access.resolved(tool, args, run.file_policy)
    if not tool.assess:
        return args, None
    token = current_scope.set(Scope(run, scope, (), call_id))  # What it waits for is no step of a durable script.
    try:
        with run.tree.busy(object()):
            assessment = await tool.assess(run, args)
        return args if assessment.arguments is None else assessment.arguments, assessment
    finally:
        current_scope.reset(token)


async def _preview(scope: Scope, tool: Tool, args: dict[str, Any]) -> str | None:
    """What an edit would change, for the person who is asked."""
    if not (preview := getattr(tool.function, "__axon_preview__", None)):
        return None
    with scope.run.tree.busy(object()):
        return cast(str | None, await in_thread(preview, **args))


def _changes(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]


def _validate(tool: Tool, given: Mapping[str, Any]) -> dict[str, Any]:
    parameters = tool.parameters
    try:
        return parameters.validate(given)
    except ValidationError as error:
        raise ToolError(f"Bad call to {tool.name}: {error}") from None
    except Exception as error:  # From the author's own validator.
        raise ToolError(f"Bad call to {tool.name}: {with_location(error)}") from error


def _doubt(tool: Tool, record: OperationRecord | None) -> PolicyVerdict | None:
    """A question that was put stands, and a call that may have taken effect is not simply made again."""
    if record and (record.asked or (record.started and not tool.contract.repeatable)):
        return approval.CUT_SHORT
    return None


def _count(run: Run, tool: Tool) -> PolicyVerdict | None:
    """Charges the call to the budgets and the rates."""
    for meter in run.budgets:
        meter.check_call()
    for name, rules in run.layers:
        for rule, rate in rules.rate.items():
            if policy.matches(rule, tool, undeclared_as_write=True):
                if wait := rates.take(run.log, f"{name} {rule} {tool.id}", *read_rate(rate)):
                    return PolicyVerdict("deny", name, f"rate {rate!r}, which has room again in {wait:.0f} s")
    for meter in run.budgets:
        meter.count_call()
    return None


def _record_and_value(tool: Tool, call: entries.Call, value: Any) -> tuple[Any, Any]:
    """What the log gets of a result, and what the caller gets."""
    if call.mark:
        data = to_jsonable(value, labels=tool.returns.kind is Any)
        return data, _decode(tool, data)
    by_model = call.caller == "model"
    data = result_data(value, consume=by_model)
    return data, data if by_model else value


def _decode(tool: Tool, data: Any) -> Any:
    try:
        return tool.returns.decode(data)
    except ValidationError as error:
        raise ToolError(
            f"{tool.name} ran, but a durable script cannot get its result back from JSON: {error}. "
            "Give it a return type that JSON can hold."
        ) from None


def _recall(outcome: Any) -> Any:
    if isinstance(outcome, entries.Denied):
        raise approval.denied(outcome)
    if not outcome.ok:
        raise load_error(outcome.fault) if outcome.fault else ToolError(str(outcome.error))
    return outcome.data
