"""The gate. A tool runs only here, whoever calls it, once its call is recorded, validated, judged and approved."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext, suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from axon.contracts.results import result_data
from axon.contracts.tool import Assessment, Tool
from axon.contracts.validator import ValidationError
from axon.core.entries import Call, Caller, CallResult, CallStart, Decision, Denied, ModelCall
from axon.core.errors import AxonError, BudgetExceeded, PolicyDenied, Rejected, ToolError, is_resumable
from axon.core.json import to_jsonable
from axon.core.settings import Retry
from axon.core.to_thread import in_thread
from axon.core.tracebacks import with_location
from axon.gate import access
from axon.gate.defaults import defaults_of, signature_of
from axon.gate.execute import Execution
from axon.gate.failures import stored_traceback
from axon.gate.judge import Judge, charge
from axon.policy.rules import PolicyVerdict
from axon.runs import durable
from axon.runs.call_state import UNKNOWN_OUTCOME
from axon.runs.durable.operation import Operation
from axon.runs.durable.records import OperationRecord
from axon.runs.run import Run
from axon.runs.scope import Scope

if TYPE_CHECKING:
    from axon.gate.file_guard import FileGuard


class Gate(Struct, frozen=True):
    """The way to call a tool."""

    judge: Judge
    retry: Retry
    files: "FileGuard | None" = None  # A turn sets it on its own copy, for its model's calls.
    # A turn sets this too, if there is an `on_result`. It takes a call and its outcome, and gives the one to store.
    check_result: Callable[[Call, CallResult], Awaitable[CallResult]] | None = None

    async def call(
        self,
        scope: Scope,
        tool: Tool,
        given: Mapping[str, Any],
        caller: Caller,
        call_id: str | None = None,
        within: str | None = None,
    ) -> Any:
        """The tool's own return value or, for a durable script or a model, what the call's record gives.

        A turn passes the `call_id` that its reply has, and `within` if the model's code makes the call.
        """
        if scope.replay:
            with suppress(Exception):  # It may run much later, and must get the arguments that it has now.
                given = deepcopy(dict(given))
        return await GatedCall(self, scope, tool, given, caller, call_id, within).perform()

    def refuse(self, run: Run, call: ModelCall, reason: str | PolicyVerdict) -> None:
        """Records a model's call that cannot be made. Providers reject a call that has no answer."""
        _record_without_tool(run, call)
        if isinstance(reason, str):
            run.emit(CallResult(call.call_id, ok=False, error=reason))
        else:
            run.emit(Denied(call.call_id, call.name, reason.layer, reason.rule))

    async def record(self, run: Run, call: ModelCall, answer: Callable[[], Awaitable[CallResult]]) -> None:
        """Records a call that the turn answers itself. That is `run_code`, which acts only through gated calls."""
        _record_without_tool(run, call)
        outcome = await answer()
        if self.check_result:
            outcome = await self.check_result(_entry_without_tool(call), outcome)
        run.emit(outcome)


def _record_without_tool(run: Run, call: ModelCall) -> None:
    if call.call_id not in run.saved.records:
        run.emit(_entry_without_tool(call))


def _entry_without_tool(call: ModelCall) -> Call:
    return Call(call.call_id, call.name, call.name, call.args, effect="none", caller="model")


class GatedCall(Operation[Any]):
    """One call on its way through the gate. `execute` lists the stages."""

    def __init__(
        self,
        gate: Gate,
        scope: Scope,
        tool: Tool,
        given: Mapping[str, Any],
        caller: Caller,
        call_id: str | None,
        within: str | None,
    ) -> None:
        super().__init__(scope, f"call {tool.id}", given, scope.run.saved.records.get(call_id or ""))
        self._gate = gate
        self._tool = tool
        self._given = given
        self._caller = caller
        self._call_id = call_id
        self._within = within or scope.within
        self._began = time.monotonic()
        self._entry: Call | None = None
        self._assessment: Assessment | None = None
        self._validated: dict[str, Any] = {}  # The arguments with their defaults, before paths are resolved.
        self._was_asked = False
        self._decision: Decision | None = None
        self._execution: Execution | None = None  # Set once nothing stands in the tool's way.
        self._value: Any = None
        self._has_stand_in = False
        self.is_stored_first = not tool.contract.repeatable  # The script may next block the loop, and then die.

    async def execute(self) -> CallResult | Denied:
        if self.key:
            self._codec.check_annotation(self.run)
        with self.scope.owning_current_task():
            args, call = await self._validate_and_record()
            verdict = await self._judge(args, call)
            if verdict and verdict.action == "deny":
                return _denial(call, verdict)
            if self.run.tree.is_eval and (stand_in := await self._stand_in(call, verdict)):
                return stand_in
            if verdict:
                verdict = await self._ask(args, call, verdict)
            if self._decision and self._decision.done:
                outcome = self._result(ok=True, data=self._decision.result)
                return await self._gate.check_result(call, outcome) if self._gate.check_result else outcome
            if verdict is None:
                verdict = charge(self.run, self._tool)
            if verdict:
                return _denial(call, verdict)
            execution = await self._commit_before_running(call)
            if self._gate.check_result:
                return await self._gate.check_result(call, await self._outcome_of_tool(execution, args, call))
            return await self._run_tool(execution, args, call)

    # The stages

    async def _validate_and_record(self) -> tuple[dict[str, Any], Call]:
        """The arguments as the tool will get them, and the call's entry. A bad call is recorded too."""
        self._began = time.monotonic()
        self._call_id = self._id()
        try:
            args = self._validate()
            if self._tool.assess:
                args = await self._assess(args)
        finally:
            call = self._record_call()
        return args, call

    async def _judge(self, args: dict[str, Any], call: Call) -> PolicyVerdict | None:
        """None allows the call."""
        verdict = await self._gate.judge.verdict(self.scope, self._tool, args, call, self._assessment)
        if self.run.tree.is_eval or (verdict and verdict.action == "deny"):  # An eval has no effect to repeat.
            return verdict
        return self._ask_again(verdict) or self._ask_if_unmatched() or verdict

    async def _stand_in(self, call: Call, consent: PolicyVerdict | None) -> CallResult | Denied | None:
        """In an eval, the outcome of a call whose tool does not run. None is for an allowed call that only reads."""
        from axon.gate.stand_in import as_return_value, find_stand_in

        found = find_stand_in(self.run, self._tool, call, consent)
        if not isinstance(found, CallResult):
            return found and replace(found, call_id=call.call_id)
        charge(self.run, self._tool)
        outcome = replace(found, call_id=call.call_id, duration_ms=0, attempts=1, exact=None)
        if outcome.ok and self._caller != "model":
            self._has_stand_in = True
            self._value = as_return_value(self.run, self._tool, call, found, self.namespace)
            if self.key:
                data, exact = self._codec.store(self._value)
                outcome = replace(outcome, data=data, exact=exact)
        if self._gate.check_result and outcome.stand_in == "fake":  # One from the log has passed the hook already.
            return await self._gate.check_result(call, outcome)
        return outcome

    async def _ask(self, args: dict[str, Any], call: Call, verdict: PolicyVerdict) -> PolicyVerdict | None:
        """None means approved. An approval covers the arguments and the edit that the approver saw, and no others."""
        from axon.gate import approval

        self._was_asked = True
        diff = await self._preview(args)
        parameters = self._tool.parameters
        shown = call.args | defaults_of(parameters, self._given, self._validated)
        subject = approval.Subject(call.call_id, call.tool, call.name, shown, diff, signature_of(parameters))
        with self.run.tree.idle(self):
            self._decision = await approval.request_approval(self.scope, subject, verdict, self.record)
        denial = approval.rejection(self._decision)
        if self._decision.done:
            return None
        if self._arguments_have_changed(args, call):
            raise ToolError(f"Not run: the arguments of {self._tool.name} changed while it waited for approval.")
        earlier = self.record.call.request if self.record else None
        if earlier and earlier.approval_id == self._decision.approval_id:
            diff = earlier.diff
        if diff and not denial and _changed_lines(diff) != _changed_lines(await self._preview(args) or ""):
            raise ToolError(
                "Not run: the file has changed, so this is no longer the edit that was approved. Read it again."
            )
        return denial

    async def _commit_before_running(self, call: Call) -> Execution:
        """A tool that may write starts only once its call is in the log. Most calls need no `capsule:start`."""
        contract = self._tool.contract
        if self._was_asked or self.record:
            self.run.emit(CallStart(call.call_id))
        execution = self._execution = Execution(self.scope, self._tool, call, self._assessment)
        if not contract.repeatable:
            self.scope.note_side_effect()
        if contract.writes or not contract.repeatable:
            if self._caller == "model":
                await self.run.log.join_commit(self.run)
            await self.run.flush(sync=call.effect == "write-external")
        return execution

    async def _run_tool(self, execution: Execution, args: dict[str, Any], call: Call) -> CallResult:
        files = self._gate.files
        with self.run.tree.idle(self):  # The tool's own scope keeps the tree busy, unless it only waits for a run.
            async with files.around(self._tool, args, call) if files else nullcontext():
                self._value = await execution.run(args, self._gate.retry)
        if self.key:
            data, exact = self._codec.store(self._value)
            return self._result(ok=True, data=data, exact=exact)
        return self._result(ok=True, data=result_data(self._value, consume=self._caller == "model"))

    async def _outcome_of_tool(self, execution: Execution, args: dict[str, Any], call: Call) -> CallResult:
        """As `_run_tool`, but a failure is an outcome too, so that its text can be checked before it is stored."""
        try:
            return await self._run_tool(execution, args, call)
        except AxonError as error:
            if isinstance(error, BudgetExceeded) or self.run.tree.is_stopped:
                raise
            return self.on_error(error)

    # Its outcome

    def on_error(self, error: BaseException) -> CallResult:
        if self._execution and self._attempts:
            outcome_unknown = self._execution.may_have_taken_effect
        else:
            outcome_unknown = self._was_cut_off
        return self._result(
            ok=False,
            error=str(error),
            traceback=stored_traceback(error, with_messages=not self._gate.check_result),
            exception=durable.dump_error(error, self.namespace) if self.key else None,
            resumable=is_resumable(error) and not self._attempts,
            outcome_unknown=outcome_unknown,
            cut=self._is_left_for_resume(error),
        )

    def _is_left_for_resume(self, error: BaseException) -> bool:
        """Whether it is a model's call that a spent budget has kept back. The turn ends, and a resume makes it."""
        is_direct = self._caller == "model" and self._within is None
        is_spent = isinstance(error, BudgetExceeded) and self.run.is_out_of_budget
        return is_direct and is_spent and (self._tool.reentrant or not self._attempts)

    def on_cancel(self, *, interrupted: bool) -> CallResult | None:
        is_waiting = self._was_asked and not self._execution
        earlier = None if self._execution else self.record
        if interrupted and (earlier or (is_waiting and self.scope.resumable)):
            return None  # It stays open, for the resume.
        self._record_call()
        if self._attempts or (earlier and self._was_cut_off):
            return self._result(
                ok=False, error=UNKNOWN_OUTCOME, outcome_unknown=True, cut=interrupted, cancelled=not interrupted
            )
        error = "Not run: it needs approval." if is_waiting else "Not run: the run stopped first."
        return self._result(ok=False, error=error, cut=interrupted, cancelled=not interrupted)

    def read(self, outcome: CallResult | Denied) -> Any:
        if isinstance(outcome, Denied):
            error_class = Rejected if outcome.rejected else PolicyDenied
            raise error_class(outcome.tool, outcome.layer, outcome.rule)
        if not outcome.ok:
            raise (
                durable.load_error(outcome.exception, self.namespace)
                if outcome.exception
                else ToolError(str(outcome.error))
            )
        if self.key:
            return self._codec.load(self.run, outcome.data, outcome.exact)
        has_value = self._has_stand_in or (self._execution and self._caller != "model")
        return self._value if has_value else outcome.data

    # Helpers

    def _id(self) -> str:
        return self.record.id if self.record else self._call_id or self.run.new_id()

    @property
    def _attempts(self) -> int:
        return self._execution.attempts if self._execution else 0

    @property
    def _was_cut_off(self) -> bool:
        """Whether an earlier attempt may have taken effect, and nobody has yet said what to do about that."""
        earlier = self.record.call if self.record else None
        return earlier is not None and (earlier.may_have_run or (earlier.is_repeat and earlier.request is not None))

    @property
    def _codec(self) -> "durable.Codec":
        return durable.Codec(
            f"The tool {self._tool.name}", lambda: self._tool.returns.kind, self._decode, self.namespace
        )

    def _validate(self) -> dict[str, Any]:
        tool = self._tool
        try:
            args = self._validated = self._with_approved_defaults(tool.parameters.validate(self._given))
        except ValidationError as error:
            raise ToolError(f"Bad call to {tool.name}: {error}") from None
        except Exception as error:  # From the author's own validator.
            raise ToolError(f"Bad call to {tool.name}: {with_location(error)}") from error
        return access.resolved(tool, args, self.run.file_policy) if tool.contract.access else args

    def _with_approved_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        """A call that has waited for approval keeps the defaults that the approver was shown."""
        request = self.record.call.request if self.record else None
        parameters = self._tool.parameters
        if request is None or request.signature != signature_of(parameters):
            return args
        changed = {
            name: shown
            for name, shown in request.args.items()
            if name not in self._given and (name not in args or to_jsonable(args[name]) != shown)
        }
        return parameters.validate({**self._given, **changed}) if changed else args

    async def _assess(self, args: dict[str, Any]) -> dict[str, Any]:
        """Finds this call's effect, for a tool whose effect varies."""
        tool = self._tool
        assert tool.assess
        with Scope(self.run, self.scope, call_id=self._call_id).entered():  # It is no step of a durable script.
            assessment = self._assessment = await tool.assess(self.run, args)
        self._tool = replace(tool, contract=replace(tool.contract, effect=assessment.effect))
        return args if assessment.arguments is None else assessment.arguments

    def _record_call(self) -> Call:
        """Emits `capsule:call`, unless this process or an earlier one has."""
        if self._entry is None:
            self._entry = Call(
                call_id=self._id(),
                tool=self._tool.id,
                name=self._tool.name,
                args=to_jsonable(self._given),
                effect=self._tool.contract.effect,
                caller=self._caller,
                within=self._within,
                operation=self.key,
            )
            if self.record is None:
                self.run.emit(self._entry)
        return self._entry

    def _ask_again(self, verdict: PolicyVerdict | None) -> PolicyVerdict | None:
        """A question that was put stands, and a call that may have taken effect is not simply made again."""
        if self.record is None:
            return None
        from axon.gate import approval

        earlier = self.record.call
        if earlier.request:
            return approval.standing_verdict(earlier.request, verdict)
        return approval.REPEAT if earlier.may_have_run and not self._tool.contract.repeatable else None

    def _ask_if_unmatched(self) -> PolicyVerdict | None:
        """After a rewind, a new call may be an earlier one over again, with other arguments."""
        if not self.run.tree.saved_runs or self._tool.contract.repeatable:
            return None
        earlier = self._unmatched_call()
        if earlier is None:
            return None
        rule = f"the run has already made this {earlier.describe()}, and has not asked for it again"
        return PolicyVerdict("ask", "a rewind", rule)

    def _unmatched_call(self) -> OperationRecord | None:
        if self.record:
            return self.scope.replay.released.fallback_for(self.record) if self.scope.replay else None
        found = (scope.replay.released.unmatched_call(self.name) for scope in self.scope.lineage() if scope.replay)
        return next(filter(None, found), None)

    def _arguments_have_changed(self, args: dict[str, Any], call: Call) -> bool:
        if to_jsonable(self._given) != call.args:
            return True
        return bool(self._tool.contract.access) and access.resolved(self._tool, args, self.run.file_policy) != args

    async def _preview(self, args: dict[str, Any]) -> str | None:
        """What an edit would change, for the person who is asked."""
        return await in_thread(self._tool.preview, **args) if self._tool.preview else None

    def _result(self, **outcome: Any) -> CallResult:
        duration_ms = round((time.monotonic() - self._began) * 1000)
        return CallResult(self._record_call().call_id, duration_ms=duration_ms, attempts=self._attempts, **outcome)

    def _decode(self, data: Any) -> Any:
        try:
            return self._tool.returns.decode(data)
        except ValidationError as error:
            raise ToolError(
                f"{self._tool.name} ran, but a durable script cannot get its result back from JSON: {error}. "
                "Give it a return type that JSON can hold."
            ) from None


def _denial(call: Call, verdict: PolicyVerdict) -> Denied:
    return Denied(call.call_id, call.tool, verdict.layer, verdict.rule, verdict.cause == "rejection")


def _changed_lines(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]
