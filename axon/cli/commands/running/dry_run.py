"""`axon run --dry-run`: what a turn would send. It needs no key, opens no connection and writes nothing."""

from argparse import Namespace
from pathlib import Path

from msgspec.structs import asdict

from axon.cli.commands.running.launch import read_principal
from axon.core.entries import Instructions, LaunchOptions, UserMessage
from axon.core.errors import ConfigError
from axon.core.messages import as_user
from axon.core.settings import Params
from axon.engines.providers import split_name
from axon.policy.files import FilePolicy
from axon.runs.budget import effective_budget
from axon.runtime.attachments import attach, read_attachment
from axon.runtime.open_project import OpenProject
from axon.runtime.start_turn import build
from axon.turn import system_prompt
from axon.turn.agent import LoadedAgent
from axon.turn.loop import TurnLoop


async def preview(
    project: OpenProject, agent: LoadedAgent, launch: LaunchOptions, prompt: str, files: list[Path], options: Namespace
) -> str:
    """Returns the turn's settings, system prompt and message, as text or JSON, with secrets redacted."""
    model = launch.model or agent.settings.model
    if not model:
        raise ConfigError('No model is set. Add model = "PROVIDER/MODEL" to the settings, or pass --model.')
    split_name(model)  # This raises if the name is malformed.
    message = as_user(UserMessage(prompt, tuple(map(attach, files))), read_attachment).text
    turn = build(project, agent, launch, [], UserMessage(message), None, {"skill": options.skill})
    instructions = await _instructions(project, agent, turn, read_principal(options).name)
    budget = effective_budget(project.settings.budget, agent.budget, launch.limits)
    summary = {
        "agent": agent.name,
        "file": str(agent.path or ""),
        "model": model,
        "workdir": turn.workspace.workdir,
        "tools": list(agent.toolset.tools),
        "mcp_servers": [server.name for server in agent.servers],
        "sub_agents": list(agent.sub_agents),
        "params": _changed_params(agent.settings.params),
        "budget": {key: limit for key, limit in asdict(budget).items() if limit},
        "notes": list(instructions.notes),
    }
    if options.json or options.jsonl:
        return project.secrets.to_json(summary | {"system_prompt": instructions.content, "message": message}).decode()
    lines = [f"{key + ':':13}{_format(value)}" for key, value in summary.items() if value]
    lines += ["", "--- System prompt ---", instructions.content, "", "--- Message ---", message]
    return project.secrets.redact("\n".join(lines))


async def _instructions(project: OpenProject, agent: LoadedAgent, turn: TurnLoop, principal: str) -> Instructions:
    file_policy = FilePolicy(project.paths, turn.workspace, project.with_project_policy(turn.layers))
    window = agent.settings.context_window or 0
    memory = turn.memory_of(principal)
    return await system_prompt.instructions(
        agent, lambda: file_policy, turn.workspace, turn.skill, memory, window, None
    )


def _changed_params(params: Params) -> dict[str, object]:
    given = asdict(params)
    defaults = asdict(Params())
    return {key: given[key] for key in ("temperature", "max_tokens") if given[key] != defaults[key]}


def _format(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {item}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(value)
    return str(value)
