"""A request's `tools=`, which narrows what its model is offered, and what every model below it is."""

from collections.abc import Sequence
from copy import copy
from fnmatch import fnmatchcase

from axon.contracts.tool import Tool
from axon.core.errors import ConfigError, suggest
from axon.policy.rules import effects, matches
from axon.toolbox.mcp.server import concerns
from axon.turn.agent import LoadedAgent
from axon.turn.context.toolset import Toolset, callable_by_models

Rules = tuple[str, ...]  # One request's `tools=`.
_CALL_AGENT = ("call_agent", "builtin.call_agent")


def kept(tools: Sequence[Tool], limits: Sequence[Rules]) -> list[Tool]:
    """The tools that each of the requests allows."""
    return [tool for tool in tools if all(any(matches(rule, tool) for rule in rules) for rules in limits)]


def narrowed(agent: LoadedAgent, limits: Sequence[Rules]) -> LoadedAgent:
    """A copy of an agent, without the tools that are ruled out, nor the skills and MCP servers that go with them."""
    tools = kept(agent.toolset.chosen, limits)
    result = copy(agent)
    result.toolset = Toolset(tools, agent.toolset.in_code)
    result.servers = {
        server: chosen
        for server, chosen in agent.servers.items()
        if all(any(_may_match_server(rule, server.name) for rule in rules) for rules in limits)
    }
    if not any(tool.id == "builtin.load_skill" for tool in tools):
        result.skills = []
    return result


def check(agent: LoadedAgent, rules: Rules) -> None:
    """Raises for a rule that matches no tool of the agent or its sub-agents. No MCP server is asked yet."""
    agents = agent.reachable_agents
    tools = [tool for each in agents for tool in each.toolset.chosen]
    servers = [server.name for each in agents for server in each.servers]
    made_for_turn = _CALL_AGENT if agent.sub_agents else ()
    for rule in rules:
        is_known = (
            rule == "*"
            or any(matches(rule, tool) for tool in tools)
            or any(fnmatchcase(name, rule) for name in made_for_turn)
            or any(_may_match_server(rule, server) for server in servers)
            or rule.partition(".")[0] in agent.registry.modules.disabled()
        )
        if not is_known:
            names = [*(tool.name for tool in tools), *servers, *made_for_turn[:1]]
            raise _no_match(agent, rule, names)


def check_served(agent: LoadedAgent, rules: Rules, offered: Sequence[Tool]) -> None:
    """Raises for a rule that names an MCP server which only this agent has, and matches no tool `offered` of it."""
    servers = {server.name for server in agent.servers}
    servers -= {server.name for each in agent.reachable_agents[1:] for server in each.servers}
    for rule in rules:
        if rule.partition(".")[0] in servers and not any(matches(rule, tool) for tool in offered):
            raise _no_match(agent, rule, [tool.name for tool in offered])


def _may_match_server(rule: str, server: str) -> bool:
    return bool(effects(rule)) if rule.startswith("effect:") else concerns(rule, server)


def _no_match(agent: LoadedAgent, rule: str, names: list[str]) -> ConfigError:
    """The error for a rule. One that names a tool which no model can call raises its own."""
    in_project = callable_by_models(rule, agent.registry.tools.offered(rule), "tools=")
    if in_project or not names:
        remedy = f"A request can only narrow them: add it to `tools` in {agent.where(('tools',))}."
    else:
        remedy = suggest(rule, names)
    return ConfigError(f"tools=: {rule!r} matches none of the tools of the agent {agent.name!r}. {remedy}")
