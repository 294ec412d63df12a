"""From the options of a request to a turn that is ready to start."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import msgspec
from msgspec.structs import replace

from axon.catalog.agents import find_skill
from axon.contracts.parse import parse
from axon.contracts.validator import Validator, validator_for
from axon.core.entries import LaunchOptions, UserMessage
from axon.core.errors import ConfigError, Conflict, InputError, clip, suggest
from axon.core.settings import Params, Policy
from axon.models.registry import Model
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.runs.durable.journal import SavedRun
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runtime.attachments import Source, attach
from axon.runtime.open_project import OpenProject
from axon.runtime.privacy import is_own
from axon.runtime.start_context import current_identity
from axon.runtime.supervisor import MAX_DEPTH
from axon.turn.agent import LoadedAgent
from axon.turn.loop import TurnLoop

Text = str | Sequence[str]
DEFAULT_DEPTH = 3


class Options(TypedDict, total=False):
    thread: str | None
    fresh: bool
    from_user: bool
    agent: str | None
    model: str | None
    skill: str | None
    policy: Mapping[str, Any] | None
    attachments: Sequence[Source]


def prepare_turn(
    project: OpenProject, prompt: Text, output: Any, options: Options, launch: LaunchOptions | None = None
) -> TurnLoop:
    """Everything that can be wrong with a request is found here, before it starts."""
    for key in options.keys() - Options.__optional_keys__:
        raise ConfigError(f"A request has no option {key!r}. {suggest(key, [*Options.__optional_keys__, 'output'])}")
    if options.get("fresh") and (thread := options.get("thread")) is not None:
        raise ConfigError(f"A request cannot be both fresh and in the thread {thread!r}. Drop one of the two.")
    if isinstance(output, dict | list | str):
        raise ConfigError(f"output= takes a type, such as a dataclass, and not {clip(repr(output), 60)}.")
    shape = None if output is None else validator_for(output)
    launch = launch or project.current_launch()
    message = _message(prompt, options.get("attachments") or (), shape)
    return _loop(project, launch, _attributed(message, options.get("from_user"), launch), shape, options)


def _attributed(message: UserMessage, from_user: bool | None, launch: LaunchOptions) -> UserMessage:
    """Marks what the principal wrote. Files count as its own only if the request says so."""
    if from_user is None:
        return replace(message, from_user=is_own(message.content, launch, current_identity.get().sender))
    if not isinstance(from_user, bool):
        raise ConfigError(f"from_user= takes True or False, and not {clip(repr(from_user), 60)}.")
    return replace(message, from_user=from_user, files_from_user=from_user)


def prepare_resumed_turn(project: OpenProject, saved: SavedRun, launch: LaunchOptions) -> RunSpec:
    """The type of its `output=` went with the process that asked, so any JSON will do now."""
    assert saved.start
    if not (message := saved.messages[0] if saved.messages else saved.queued and saved.queued.message):
        raise Conflict("That turn was stopped before its message was stored. Send the message again.")
    options = dict(saved.start.args or {})
    params = options.pop("params", None)
    options["agent"] = saved.start.name
    if workspace := options.pop("site", None):
        launch = replace(launch, workdir=project.relocate_path(workspace[0], saved.start.launch))
    loop = _loop(project, launch, message, validator_for(Any) if message.schema else None, options)  # type: ignore[arg-type]
    return (replace(loop, params=msgspec.convert(params, Params)) if params else loop).spec()


def _loop(
    project: OpenProject, launch: LaunchOptions, message: UserMessage, shape: Validator | None, options: Options
) -> TurnLoop:
    agent = project.agents.get(options.get("agent"), launch)
    models = models_of(project, agent, options.get("model") or launch.model)
    for file in message.attachments:
        if file.media_type in models[0].unreadable:
            raise InputError(f"{models[0].name} cannot read {file.name}. Attach it as PNG or JPEG, or send its text.")
    loop = build(project, agent, launch, models, message, shape, options)
    for member in agent.team[1:]:
        _sub_agent(project, launch, loop, member, message, 0)
    return loop


def build(
    project: OpenProject,
    agent: LoadedAgent,
    launch: LaunchOptions,
    models: list[Model],
    message: UserMessage,
    shape: Validator | None,
    options: Options,
    levels: int = MAX_DEPTH,
) -> TurnLoop:
    """`levels` is how many more levels of sub-agents those above it allow."""
    if agent.toolset.tools or agent.servers or agent.sub_agents:
        project.gate.judge.load_hook()
    layers = agent.layers
    if (narrowing := options.get("policy")) is not None:
        policy = parse(narrowing, Policy, lambda _: "policy=")
        project.agents.check(policy, lambda _: "policy=")
        layers += (Layer("the request's policy", policy),)
    scope = current_scope.get()
    budgets = [
        project.settings.budget,
        agent.settings.budget,
        *(m.limits for m in (scope.run.budgets if scope else ())),
    ]
    for model in models:
        if not model.price.known and any(budget.max_cost_usd for budget in budgets):
            raise ConfigError(
                f"max_cost_usd cannot hold, because the price of {model.name} is unknown. Give it in axon.toml, in "
                f'dollars for a million tokens:\n  [prices]\n  "{model.name}" = {{ input = 1.0, output = 5.0 }}'
            )
    named = options.get("skill")
    skill = find_skill(named, [Path(launch.cwd), agent.home, agent.home / "src"], "--skill") if named else agent.skill
    above = (
        scope.run.workspace
        if scope
        else Workspace(launch.workdir or str(project.root if project.exists else launch.cwd))
    )
    workspace = agent.workspace(above, pinned=bool(launch.workdir), skill=skill)
    facts = agent.settings.params, layers, dict(options), workspace, skill
    loop = TurnLoop(project.turn_services, agent, models, message, shape, *facts, None, agent.settings.memory.enabled)
    if agent.sub_agents and (levels := min(levels, agent.settings.sub_agents_config.max_depth or DEFAULT_DEPTH)):
        loop.prepare_sub_agent = lambda other, task: _sub_agent(
            project, launch, loop, other, _message(task, (), None), levels - 1
        ).spec()
    return loop


def _sub_agent(
    project: OpenProject, launch: LaunchOptions, caller: TurnLoop, agent: LoadedAgent, message: UserMessage, levels: int
) -> TurnLoop:
    """It keeps a model of its own, and a workdir of its own, whatever the command line says."""
    settings = agent.settings
    chosen = launch.model if settings.model in (None, project.settings.model) else None
    models = models_of(project, agent, chosen) if settings.model else list(caller.models)
    return build(project, agent, replace(launch, workdir=None), models, message, None, {}, levels)


def _message(prompt: Text, sources: Sequence[Source], shape: Validator | None) -> UserMessage:
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    for part in parts:
        if not isinstance(part, str):
            remedy = "Add `await` before axon.prompt(...)." if hasattr(part, "__await__") else "Pass text."
            raise InputError(f"A prompt is text or a list of texts, not {clip(repr(part), 80)}. {remedy}")
    text = "\n\n".join(part for part in map(str, parts) if part)
    attachments = tuple(map(attach, [sources] if isinstance(sources, str | bytes | PathLike) else sources))
    if not text.strip() and not attachments:
        raise InputError("The prompt is empty. Give the model some text.")
    return UserMessage(text, attachments, shape.schema if shape else None)


def models_of(project: OpenProject, agent: LoadedAgent, chosen: str | None) -> list[Model]:
    if project.engine:
        return [Model.of("scripted", project.engine)]
    if chosen:
        return [project.models.get(chosen)]
    if not agent.settings.model:
        remedy = 'Add model = "PROVIDER/MODEL" to axon.toml' if project.exists else "Make a project with `axon init`"
        raise ConfigError(f"No model is set. {remedy}, or pass --model.")
    models: list[Model] = []
    for name in (agent.settings.model, *agent.settings.fallback_models):
        try:
            models.append(project.models.get(name))
        except ConfigError as error:
            raise ConfigError(f"{agent.where(('fallback_models' if models else 'model',))}: {error}") from None
    return models
