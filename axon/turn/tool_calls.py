"""Answers the calls of a model's reply: each through the gate, and side by side unless they share a file."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from axon.contracts.tool import Tool
from axon.core.entries import ModelCall
from axon.core.errors import AxonError, BudgetExceeded, ConfigError, ToolError, suggest
from axon.core.settings import Agent
from axon.gate.gate import Gate
from axon.policy.rules import PolicyVerdict
from axon.runs.run import Run
from axon.turn.call_order import CallOrder, path_uses
from axon.turn.context import agents_md
from axon.turn.context.history import History
from axon.turn.context.signatures import RUN_CODE
from axon.turn.context.toolset import Toolset

if TYPE_CHECKING:
    from axon.turn.code_mode import Interpreter
    from axon.turn.hooks.turn_hooks import TurnHooks

_HOOK_FAILED = "Not run: the turn ended first."


class ToolCallRunner:
    """Makes the calls of one turn's model, and records an answer to each."""

    def __init__(
        self,
        run: Run,
        gate: Gate,
        settings: Agent,
        toolset: Toolset,
        history: History,
        cleanup: AsyncExitStack,
        hooks: "TurnHooks | None",
    ) -> None:
        self._on_result = hooks.on_result if hooks else None
        if self._on_result:
            gate = replace(gate, check_result=self._on_result)
        self._run = run
        self._gate = _with_file_guard(gate, run, toolset) if toolset.touches_files else gate
        self._settings = settings
        self._toolset = toolset
        self._history = history
        self._cleanup = cleanup
        self._order = CallOrder()

    async def answer(self, calls: Sequence[ModelCall], text: str) -> None:
        """Answers the calls of a reply that said `text`. It raises if the reply or a call has spent the budget."""
        records = self._run.saved.records
        is_resumed = any(call.call_id in records for call in calls)
        pending = [call for call in calls if call.call_id not in records or not records[call.call_id].outcome]
        for budget in self._run.budgets:  # If one is spent, the calls stay unanswered, for a resume to make.
            budget.check(text=text)
        if self._toolset.touches_files and not is_resumed:
            pending = self._hold_for_agents_md(pending)
        for budget_error in await self._answer_all(pending):
            if budget_error:
                raise budget_error
        if self._hook_failure:
            raise self._hook_failure
        if calls and self._run.tree.is_eval:
            from axon.runs.eval_mode.case import check_not_refused

            check_not_refused()

    @property
    def _hook_failure(self) -> AxonError | None:
        """What `on_result` has raised. No call starts after that."""
        return self._on_result.failure if self._on_result else None

    def _hold_for_agents_md(self, calls: list[ModelCall]) -> list[ModelCall]:
        """The calls that may go ahead now. The others are refused, so that the model first reads an AGENTS.md."""
        tools = {} if self._toolset.in_code else self._toolset.tools
        accesses = [
            (call, kind, path)
            for call in calls
            if call.name in tools
            for kind, path in agents_md.touched_paths(self._run, tools[call.name], call.args)
        ]
        try:
            has_unseen = agents_md.show(self._run, self._history, [path for _, _, path in accesses])
        except ConfigError as error:
            self._refuse(calls, f"Not run: {error}")
            return []
        if has_unseen:
            self._refuse(calls, agents_md.READ_FIRST)
            return []
        for call, kind, path in accesses:
            if kind in ("write", "edit") and os.path.basename(path) == agents_md.NAME:
                others = [other for other in calls if other is not call]
                self._refuse(others, f"Not run: another call changes {agents_md.NAME}. Make this one again after that.")
                return [call]
        return calls

    def _refuse(self, calls: Sequence[ModelCall], reason: str) -> None:
        for call in calls:
            self._gate.refuse(self._run, call, reason)

    async def _answer_all(self, calls: list[ModelCall]) -> list[BudgetExceeded | None]:
        if len(calls) < 2 or self._toolset.in_code or not self._settings.sub_agents_config.parallel:
            return [await self._answer_one(call) for call in calls]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._answer_one(call)) for call in calls]
        return [task.result() for task in tasks]

    async def _answer_one(self, call: ModelCall) -> BudgetExceeded | None:
        """An error that ends the turn is returned and not raised, so that the other calls get their answers too."""
        try:
            if reason := self._check_call(call):
                self._gate.refuse(self._run, call, reason)
            elif self._is_code(call):
                await self._run_code(call.call_id, call.args["code"])
            else:
                await self._call_tool(self._toolset.tools[call.name], call.args, call.call_id)
        except BudgetExceeded as error:
            if self._run.is_out_of_budget:
                return error
        except AxonError as error:  # The gate has recorded it, and that is what the model reads.
            if isinstance(error, ConfigError) and self._is_code(call):
                raise  # The interpreter cannot start, which no model can mend.
        return None

    def _check_call(self, call: ModelCall) -> str | PolicyVerdict | None:
        """Why the call cannot be made at all, if it cannot."""
        if self._hook_failure:
            return _HOOK_FAILED
        offered = self._toolset.directly_callable
        if call.name not in offered:
            return PolicyVerdict("deny", "the agent's tools", f"it was not offered. {suggest(call.name, offered)}")
        if call.fault:
            return call.fault
        if self._is_code(call) and not isinstance(call.args.get("code"), str):
            return "Not run: run_code takes one argument, `code`, which is text."
        return None

    async def _call_tool(self, tool: Tool, given: dict[str, Any], call_id: str, within: str | None = None) -> Any:
        """Makes a call once no earlier one is in its way. `within` is the id of the code that made it, if any."""
        run = self._run
        if self._hook_failure:  # Only a model's code gets here.
            self._gate.refuse(run, ModelCall(call_id, tool.id, given), _HOOK_FAILED)
            raise ToolError(_HOOK_FAILED)
        if not tool.contract.access:
            return await self._gate.call(run.scope, tool, given, "model", call_id, within)
        touched = agents_md.touched_paths(run, tool, given)
        async with self._order.hold(path_uses(tool, touched, run.file_policy.workdir)):
            is_new_from_code = within is not None and call_id not in run.saved.records
            if is_new_from_code and agents_md.show(run, self._history, [path for _, path in touched]):
                self._gate.refuse(run, ModelCall(call_id, tool.id, given), agents_md.READ_FIRST)
                raise ToolError(agents_md.READ_FIRST)
            return await self._gate.call(run.scope, tool, given, "model", call_id, within)

    # Code mode

    def _is_code(self, call: ModelCall) -> bool:
        return self._toolset.in_code and call.name == RUN_CODE

    async def _run_code(self, call_id: str, code: str) -> None:
        interpreter = self._interpreter
        call = ModelCall(call_id, RUN_CODE, {"code": code})
        await self._gate.record(self._run, call, lambda: interpreter.execute(call_id, code))
        if interpreter.budget_error:
            raise interpreter.budget_error

    @cached_property
    def _interpreter(self) -> "Interpreter":
        from axon.turn.code_mode import Interpreter

        return Interpreter(self._run, self._toolset, self._settings.code, self._call_tool, self._cleanup)


def _with_file_guard(gate: Gate, run: Run, toolset: Toolset) -> Gate:
    from axon.gate.file_guard import FileGuard

    return replace(gate, files=FileGuard(run, toolset.chosen))
