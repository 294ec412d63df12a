"""`call_agent`: a sub-agent's turn, as a tool. That turn is a run below its caller's, in a thread of its own."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from axon.contracts.tool import Contract, Tool
from axon.core import entries
from axon.core.errors import AxonError, BudgetExceeded, Cancelled, StoreError, ToolError
from axon.core.settings import Budget
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.turn.agent import LoadedAgent
from axon.turn.services import TurnServices


def tool(services: TurnServices, caller: LoadedAgent, prepare_turn: Callable[[LoadedAgent, str], RunSpec]) -> Tool:
    limit = Budget(max_seconds=caller.settings.sub_agents_config.timeout)

    async def call_agent(agent: str, task: str, context: str = "") -> str:
        scope = current_scope.get()
        assert scope and scope.call_id
        id, end = _earlier(scope.run, scope.call_id)
        if isinstance(end, entries.Complete):
            return str(end.output)
        if end and not end.cut:
            raise ToolError(f"The agent {agent!r} failed: {getattr(end, 'error', end.status)}")
        try:
            spec = prepare_turn(caller.sub_agents[agent], f"{task}\n\nContext:\n{context}" if context.strip() else task)
            run = services.start(replace(spec, budget=spec.budget.tightened(limit), resumes=id))
            return (await drain(run)).text
        except AxonError as error:
            shared = isinstance(error, BudgetExceeded) and any(meter.is_out for meter in scope.run.budgets)
            if shared or isinstance(error, StoreError) or (isinstance(error, Cancelled) and scope.run.tree.is_ending):
                raise
            raise ToolError(f"The agent {agent!r} failed: {error}") from None

    lines = [f"\n- {name}: {each.settings.description}".rstrip(": ") for name, each in caller.sub_agents.items()]
    call_agent.__doc__ = (
        f"Hand a task to another agent, and get its answer. It sees only what you pass.{''.join(lines)}"
    )
    call_agent.__annotations__["agent"] = Literal[tuple(caller.sub_agents)]
    # All that it does is done by the sub-agent's own calls, each of which passes the gate.
    return Tool("builtin.call_agent", "call_agent", call_agent, call_agent, Contract("none"), reentrant=True)


def _earlier(run: Run, call_id: str) -> tuple[str | None, entries.End | None]:
    """The turn that this call started in an earlier process, and how that ended."""
    for id in run.saved.records if call_id in run.saved.had_side_effect else ():
        if (saved := run.tree.saved_runs.get(id)) and saved.start and saved.start.within == call_id:
            return id, saved.end
    return None, None
