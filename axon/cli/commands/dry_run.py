"""`axon run --dry-run`: what a turn would send. It needs no key, opens no connection and writes nothing."""

from argparse import Namespace

from axon.core.entries import LaunchOptions, UserMessage
from axon.core.errors import ConfigError
from axon.core.ids import OPERATOR
from axon.core.settings import Params
from axon.engines.providers import split_name
from axon.policy.files import FilePolicy
from axon.runtime.open_project import OpenProject
from axon.runtime.start_turn import build
from axon.turn import system_prompt
from axon.turn.agent import LoadedAgent


async def preview(
    project: OpenProject, agent: LoadedAgent, launch: LaunchOptions, text: str, options: Namespace
) -> str:
    settings = agent.settings
    if not (model := launch.model or settings.model):
        raise ConfigError('No model is set. Add model = "PROVIDER/MODEL" to the settings, or pass --model.')
    split_name(model)
    turn = build(project, agent, launch, [], UserMessage(text), None, {"skill": options.skill})
    file_policy, window = (
        FilePolicy(project.paths, turn.workspace, project.with_project_policy(turn.layers)),
        settings.context_window or 0,
    )
    system = await system_prompt.instructions(
        agent, lambda: file_policy, turn.workspace, turn.skill, turn.memory_of(OPERATOR), window, None
    )
    budget = project.settings.budget.tightened(agent.budget).overridden(launch.limits)
    facts = {
        "agent": agent.name,
        "file": str(agent.path or ""),
        "model": model,
        "workdir": turn.workspace.workdir,
        "tools": list(agent.toolset.tools),
        "mcp_servers": [server.name for server in agent.servers],
        "sub_agents": list(agent.sub_agents),
        "params": {
            key: value
            for key in ("temperature", "max_tokens")
            if (value := getattr(settings.params, key)) != getattr(Params(), key)
        },
        "budget": {key: value for key in budget.__struct_fields__ if (value := getattr(budget, key))},
        "notes": list(system.notes),
    }
    if options.json or options.jsonl:
        return project.secrets.to_json(facts | {"system_prompt": system.content, "message": text}).decode()
    lines = [f"{key + ':':13}{_words(value)}" for key, value in facts.items() if value]
    lines += ["", "--- System prompt ---", system.content, "", "--- Message ---", text]
    return project.secrets.redact("\n".join(lines))


def _words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {item}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)
