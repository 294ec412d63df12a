"""The gate's two checks: whether the rules allow a call, and whether the budgets and rates have room for it."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from axon.contracts.tool import Assessment, Tool
from axon.core.entries import Call, Caller
from axon.core.errors import clip
from axon.core.ids import ANONYMOUS
from axon.core.settings import read_rate
from axon.core.tracebacks import with_location
from axon.gate import access
from axon.policy import rules
from axon.policy.rules import PolicyVerdict
from axon.runs.run import Run
from axon.runs.scope import Scope
from axon.store import rates

HOOK_FILE = "src/policy.py"


class Proposal(Struct, frozen=True):
    """What `decide` in src/policy.py is asked about. `args` are validated, and include the defaults."""

    tool: str
    name: str
    args: Mapping[str, Any]
    effect: str
    caller: Caller


Hook = Callable[[Proposal], object]
_in_hook = ContextVar("axon.in_policy_hook", default=False)


class Judge(Struct, frozen=True):
    """Gives the strictest verdict on a call: of the tool's availability, the rules, and the project's `decide`."""

    load_hook: Callable[[], Hook | None]
    disabled_modules: Callable[[], frozenset[str]]

    async def verdict(
        self, scope: Scope, tool: Tool, args: dict[str, Any], call: Call, assessment: Assessment | None
    ) -> PolicyVerdict | None:
        """None allows the call."""
        if unavailable := self._check_available(scope.run, tool):
            return unavailable
        verdict = _apply_rules(scope, tool, args, assessment)
        hook = self.load_hook()
        if verdict and verdict.action == "deny":
            return verdict
        if hook and not _in_hook.get():
            verdict = rules.strictest([await _ask_hook(hook, scope, args, call), verdict])
        if verdict and verdict.action == "confirm":
            return _ask_if_only_operator_may(verdict, scope.run, assessment)
        return verdict

    def _check_available(self, run: Run, tool: Tool) -> PolicyVerdict | None:
        if tool.contract.lifecycle != "active" and not run.tree.launch.any_lifecycle:
            rule = f"it is {tool.contract.lifecycle}, and only active tools run without --any-lifecycle"
            return PolicyVerdict("deny", "its lifecycle", rule)
        if tool.module and tool.module in self.disabled_modules():
            return PolicyVerdict("deny", "the operator", f"the module {tool.module!r} is disabled")
        return None


def _apply_rules(scope: Scope, tool: Tool, args: dict[str, Any], assessment: Assessment | None) -> PolicyVerdict | None:
    verdict = rules.decide(scope.run.layers + scope.requires, tool)
    if verdict and assessment and assessment.reason:
        verdict = verdict._replace(rule=f"{verdict.rule}, and {assessment.reason}")
    if not tool.contract.access:
        return verdict
    verdicts = [verdict, *access.verdicts(tool, args, scope.run), assessment.verdict if assessment else None]
    return rules.strictest(verdicts)


def _ask_if_only_operator_may(confirm: PolicyVerdict, run: Run, assessment: Assessment | None) -> PolicyVerdict:
    """The verdict `confirm`, or `ask` for a call that no user may consent to."""
    if assessment and assessment.unsandboxed:
        return confirm._replace(action="ask", rule=f"{confirm.rule}, but a command with no sandbox needs the operator")
    if run.thread.principal == ANONYMOUS:
        return confirm._replace(action="ask", rule=f"{confirm.rule}, but an anonymous run needs the operator")
    return confirm


async def _ask_hook(hook: Hook, scope: Scope, args: dict[str, Any], call: Call) -> PolicyVerdict | None:
    """Like a tool's body, `decide` may make requests and calls. It is not asked about its own."""
    token = _in_hook.set(True)
    try:
        with Scope(scope.run, scope, call_id=call.call_id).entered():
            answer = hook(Proposal(call.tool, call.name, dict(args), call.effect, call.caller))
            if inspect.isawaitable(answer):
                answer = await answer
    except (Exception, SystemExit) as error:
        return PolicyVerdict("deny", HOOK_FILE, f"decide raised {with_location(error)}")
    finally:
        _in_hook.reset(token)
    if answer is None or answer == "allow":
        return None
    if answer == "ask":
        return PolicyVerdict("ask", HOOK_FILE, "decide returned 'ask'")
    if answer == "confirm":
        return PolicyVerdict("confirm", HOOK_FILE, "decide returned 'confirm'")
    advice = "" if answer == "deny" else ", where 'confirm', 'ask', 'deny' or None was expected"
    return PolicyVerdict("deny", HOOK_FILE, f"decide returned {clip(repr(answer))}{advice}")


def charge(run: Run, tool: Tool) -> PolicyVerdict | None:
    """Counts a call against the budgets and the rates. A spent budget raises, and a passed rate denies.

    The rates belong to real runs, so an eval neither uses them up nor is held to them.
    """
    for budget in run.budgets:
        budget.check_call()
    for layer in () if run.tree.is_eval else run.layers:
        for rule, rate in layer.policy.rate.items():
            if not rules.matches(rule, tool, undeclared_as_write=True):
                continue
            if seconds := rates.take(run.log, f"{layer.name} {rule} {tool.id}", *read_rate(rate)):
                return PolicyVerdict("deny", layer.name, f"rate {rate!r}, which has room again in {seconds:.0f} s")
    for budget in run.budgets:
        budget.count_call()
    return None
