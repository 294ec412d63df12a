"""Finds the policy rules that do nothing."""

from collections.abc import Iterator

from axon.contracts.tool import Tool
from axon.policy import rules
from axon.policy.rules import Layer
from axon.runtime.open_project import OpenProject
from axon.toolbox.mcp.server import concerns
from axon.turn.agent import LoadedAgent


def find(project: OpenProject, agent: LoadedAgent, tools: list[Tool]) -> Iterator[str]:
    """Yields a message for each such rule of an agent's policy. The default agent's policy is the project's."""
    for key in ("allow", "confirm", "ask", "only"):
        for rule in getattr(agent.settings.policy, key) or ():
            if reason := _why_useless(project, agent, tools, key, rule):
                message = f"{agent.where(('policy', key))}: the {key} rule {rule!r} does nothing, as {reason}"
                yield message if message.endswith("?") else f"{message}."


def _why_useless(project: OpenProject, agent: LoadedAgent, tools: list[Tool], key: str, rule: str) -> str | None:
    if key == "allow" and agent.path and project.exists:
        return "an agent can only narrow the project's policy. Move it to axon.toml"
    # The tools of an MCP server are not known here, so a rule that might be about one is left alone.
    servers = [*project.tools.servers, *agent.own_servers]
    if rule.startswith("effect:") or any(concerns(rule, name) for name in servers):
        return None

    matched = [tool for tool in tools if rules.matches(rule, tool, undeclared_as_write=key in ("ask", "confirm"))]
    if not matched:
        if project.tools.can_match(rule):  # Its tool may be in a file that is broken, or a module that is disabled.
            return None
        return f"it matches no tool. {project.tools.suggest(rule).rstrip('.')}"

    actions = {_action(agent, tool) for tool in matched}
    if key == "confirm" and "confirm" in actions:
        layers = project.with_project_policy(tuple(agent.layers))
        verdicts = [rules.decide(layers, tool) for tool in matched]
        if all(verdict and verdict.cause == "default" for verdict in verdicts):
            return "only axon.toml can replace the default of a write-external tool, which is to ask. Move it there"
    if actions == {"deny"} or (key in ("allow", "confirm") and key not in actions):
        return "a stricter rule covers all that it matches. Remove one of the two"
    if key == "allow" and not any(tool.assess or tool.contract.effect == "write-external" for tool in matched):
        return "only write-external tools need one. Remove it, or declare the tool's effect"
    return None


def _action(agent: LoadedAgent, tool: Tool) -> str:
    objection = rules.decide([Layer("", agent.settings.policy)], tool)
    return objection.action if objection else "allow"
