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
from axon.gate.file_guard import FileGuard
from axon.gate.gate import Gate
from axon.policy.rules import PolicyVerdict
from axon.runs.run import Run
from axon.turn.call_order import CallOrder, claims_of
from axon.turn.context import agents_md
from axon.turn.context.history import History
from axon.turn.context.toolset import Toolset

if TYPE_CHECKING:
    from axon.turn.code_mode import Interpreter


class ToolCallRunner:
    """Makes the calls of one turn's model, and records an answer to each."""

    def __init__(
        self, run: Run, gate: Gate, settings: Agent, toolset: Toolset, history: History, cleanup: AsyncExitStack
    ) -> None:
        self._run, self._gate, self._history, self._cleanup = run, gate, history, cleanup
        self._settings, self._toolset = settings, toolset
        self._order = CallOrder()
        if toolset.touches_files:
            self._gate = replace(gate, files=FileGuard(run, toolset.chosen))

    async def answer(self, calls: Sequence[ModelCall], text: str) -> None:
        """A reply that passed the budget ends the turn, as does a call past it. `text` is what the reply said."""
        run, records = self._run, self._run.saved.records
        resumed = any(call.call_id in records for call in calls)
        calls = [call for call in calls if call.call_id not in records or not records[call.call_id].outcome]
        try:
            for meter in run.budgets:
                meter.check(text=text)
        except BudgetExceeded as error:
            self._refuse(calls, f"Not run: {error}")
            raise
        if self._toolset.touches_files and not resumed:
            calls = self._after_guidance(calls)
        if len(calls) < 2 or self._toolset.in_code or not self._settings.sub_agents_config.parallel:
            refusals = [await self._one(call) for call in calls]
        else:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._one(call)) for call in calls]
            refusals = [task.result() for task in tasks]
        for refusal in filter(None, refusals):
            raise refusal

    def _refuse(self, calls: Sequence[ModelCall], reason: str) -> list[ModelCall]:
        for call in calls:
            self._gate.refuse(self._run, call, reason)
        return []

    def _after_guidance(self, calls: list[ModelCall]) -> list[ModelCall]:
        """The calls that may go ahead now. None may, if one of them brings new instructions into scope."""
        tools = {} if self._toolset.in_code else self._toolset.tools
        touches = [(c, agents_md.touched(self._run, tools[c.name], c.args)) for c in calls if c.name in tools]
        try:
            if agents_md.show(self._run, self._history, (path for _, found in touches for _, path in found)):
                return self._refuse(calls, agents_md.WAIT)
        except ConfigError as error:
            return self._refuse(calls, f"Not run: {error}")
        for call, found in touches:
            if any(kind in ("write", "edit") and os.path.basename(path) == agents_md.NAME for kind, path in found):
                reason = f"Not run: another call changes {agents_md.NAME}. Make this one again after that."
                return [*self._refuse([other for other in calls if other is not call], reason), call]
        return calls

    async def _one(self, call: ModelCall) -> BudgetExceeded | None:
        run, gate, offered = self._run, self._gate, self._toolset.direct
        in_code = self._toolset.in_code and call.name == "run_code"
        try:
            if call.name not in offered:
                gate.refuse(
                    run,
                    call,
                    PolicyVerdict("deny", "the agent's tools", f"it was not offered. {suggest(call.name, offered)}"),
                )
            elif call.fault or (in_code and not isinstance(call.args.get("code"), str)):
                gate.refuse(run, call, call.fault or "Not run: run_code takes one argument, `code`, which is text.")
            elif in_code:
                await self._interpreter.answer(call.call_id, call.args["code"])
            else:
                await self._call(self._toolset.tools[call.name], call.args, call.call_id)
        except BudgetExceeded as error:
            return error if any(meter.is_out for meter in run.budgets) else None
        except AxonError:  # The gate has recorded it, and that is what the model reads.
            pass
        return None

    @cached_property
    def _interpreter(self) -> "Interpreter":
        from axon.turn.code_mode import Interpreter

        return Interpreter(self._run, self._toolset.tools, self._settings.code, self._call, self._cleanup)

    async def _call(self, tool: Tool, given: dict[str, Any], call_id: str, within: str | None = None) -> Any:
        """Makes a call when its turn comes. `within` is the id of the code that made it, if any."""
        run = self._run
        if not tool.contract.access:
            return await self._gate.call(run.scope, tool, given, "model", call_id, within)
        touched = agents_md.touched(run, tool, given)
        async with self._order.hold(claims_of(tool, touched, run.file_policy.workdir)):
            is_new_from_code = within is not None and call_id not in run.saved.records
            if is_new_from_code and agents_md.show(run, self._history, (path for _, path in touched)):
                self._gate.refuse(run, ModelCall(call_id, tool.id, given), agents_md.WAIT)
                raise ToolError(agents_md.WAIT)
            return await self._gate.call(run.scope, tool, given, "model", call_id, within)
