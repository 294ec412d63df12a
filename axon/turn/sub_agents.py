"""`call_agent`: a sub-agent's turn, as a tool. That turn is a run below its caller's, in a thread of its own."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from axon.contracts.tool import Contract, Tool
from axon.core.entries import Complete, End, Error
from axon.core.errors import AxonError, BudgetExceeded, Cancelled, StoreError, ToolError
from axon.core.settings import Budget
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.turn.agent import LoadedAgent
from axon.turn.services import TurnServices

if TYPE_CHECKING:
    from axon.turn.hooks.results import ResultHook


def call_agent_tool(
    services: TurnServices,
    caller: LoadedAgent,
    prepare_turn: Callable[[LoadedAgent, str], RunSpec],
    on_result: "ResultHook | None",
) -> Tool:
    """The tool that lets `caller` hand a task to one of its sub-agents. `on_result` is the caller's hook."""
    time_limit = Budget(max_seconds=caller.settings.sub_agents_config.timeout)

    async def call_agent(agent: str, task: str, context: str = "") -> str:
        scope = current_scope.get()
        assert scope and scope.call_id
        earlier_id, end = _earlier_turn(scope.run, scope.call_id)
        if isinstance(end, Complete):
            return str(end.output)
        if end and not end.cut:
            reason = end.error if isinstance(end, Error) else end.status
            raise ToolError(f"The agent {agent!r} failed: {reason}")
        prompt = f"{task}\n\nContext:\n{context}" if context.strip() else task
        try:
            spec = prepare_turn(caller.sub_agents[agent], prompt)
            if on_result:
                from axon.turn.hooks.results import FinishedCall

                args = {"agent": agent, "task": task} | ({"context": context} if context else {})
                call = FinishedCall(tool.id, tool.name, args, tool.contract.effect, ok=True)
                spec.screen_answer = partial(on_result.screen_answer, scope.call_id, call)
            run = services.start(replace(spec, budget=spec.budget.tightened(time_limit), resumes=earlier_id))
            return (await drain(run)).text
        except AxonError as error:
            if _ends_caller_too(error, scope.run):
                raise
            raise ToolError(f"The agent {agent!r} failed: {error}") from None

    # A tool's description and schema are read from its function.
    call_agent.__doc__ = _description(caller)
    call_agent.__annotations__["agent"] = Literal[tuple(caller.sub_agents)]
    tool = Tool(
        id="builtin.call_agent",
        name="call_agent",
        function=call_agent,
        body=call_agent,
        contract=Contract("none"),  # All that it does is done by the sub-agent's calls, each of which passes the gate.
        reentrant=True,
        is_part_of_agent=True,
    )
    return tool


def _description(caller: LoadedAgent) -> str:
    lines = ["Hand a task to another agent, and get its answer. It sees only what you pass."]
    for name, agent in caller.sub_agents.items():
        lines.append(f"- {name}: {agent.settings.description}".rstrip(": "))
    return "\n".join(lines)


def _earlier_turn(run: Run, call_id: str) -> tuple[str | None, End | None]:
    """The id of the turn that this call started in an earlier process, if it did, and how that turn ended."""
    if call_id in run.saved.had_side_effect:
        for record_id in run.saved.records:
            saved = run.tree.saved_runs.get(record_id)
            if saved and saved.start and saved.start.within == call_id:
                if isinstance(saved.end, Error) and saved.end.resumable:  # As when it had spent the run's budget.
                    saved.reopen()
                return record_id, saved.end
    return None, None


def _ends_caller_too(error: AxonError, caller: Run) -> bool:
    """Whether a sub-agent's error is more than a failed call, which the caller's model could work around."""
    if isinstance(error, BudgetExceeded):
        return caller.is_out_of_budget
    if isinstance(error, Cancelled):
        return caller.tree.is_ending
    return isinstance(error, StoreError)
