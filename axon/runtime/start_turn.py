"""Turns a request and its options into a turn that is ready to start."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

import msgspec
from msgspec.structs import replace

from axon.catalog.agents import find_skill
from axon.contracts.parse import parse
from axon.contracts.validator import StoredSchemaValidator, Validator, validator_for
from axon.core.entries import AttachmentRef, LaunchOptions, UserMessage
from axon.core.errors import ConfigError, Conflict, InputError, clip, suggest
from axon.core.json import to_jsonable
from axon.core.settings import Budget, Params, Policy
from axon.models.registry import Model
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.runs.durable.records import SavedRun, describe
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runtime.attachments import Source, are_uploads, attach_all
from axon.runtime.open_project import OpenProject
from axon.runtime.privacy import is_own
from axon.runtime.request_options import (
    BudgetOption,
    HistoryOption,
    ParamsOption,
    ToolChoices,
    read_budget,
    read_history,
    read_params,
    read_system,
    read_tools,
)
from axon.runtime.start_context import current_identity
from axon.runtime.supervisor import MAX_DEPTH
from axon.turn.agent import LoadedAgent
from axon.turn.loop import TurnLoop
from axon.turn.stages import narrowing

Text = str | Sequence[str]
OnBusy = Literal["queue", "steer"]
DEFAULT_DEPTH = 3  # Levels of sub-agents.


class Options(TypedDict, total=False):
    """The keyword arguments of `axon.request` and `axon.stream`, apart from `output`."""

    thread: str | None
    fresh: bool
    on_busy: OnBusy
    from_user: bool
    agent: str | None
    model: str | None
    skill: str | None
    policy: Mapping[str, Any] | None
    attachments: Sequence[Source]
    system: str | None
    tools: ToolChoices | None
    params: ParamsOption | None
    budget: BudgetOption | None
    history: HistoryOption | None


def request_identity(project: OpenProject, prompt: Text, options: Options) -> dict[str, Any]:
    """What a durable script knows a request again by."""
    identity = {"prompt": prompt, **options}
    if "tools" in options:
        identity["tools"] = read_tools(options["tools"], project.tools)
    return identity


def describe_request(project: OpenProject, identity: dict[str, Any]) -> str:
    """A request, as a divergence shows it."""
    if "on_input" in project.turn_services.load_hooks():
        return "a request, whose text is left out because on_input has not seen it"
    return describe("a request", to_jsonable(identity))


def prepare_turn(
    project: OpenProject, prompt: Text, output: Any, options: Options, launch: LaunchOptions | None = None
) -> TurnLoop:
    """A new turn. Everything that can be wrong with the request is found here, before it starts."""
    _check_options(options)
    validator = _output_validator(output)
    launch = launch or project.current_launch()
    sources = options.get("attachments") or ()
    message = _user_message(prompt, attach_all(sources, launch), validator)
    message = replace(message, files_from_user=are_uploads(sources))
    message = _with_author(message, options.get("from_user"), launch)
    turn = _checked_turn(project, launch, message, validator, options)
    if options.get("history") is not None:
        turn.earlier = [
            each if isinstance(each, str) else _with_author(each, options.get("from_user"), launch)
            for each in read_history(options["history"])
        ]
    return turn


def prepare_resumed_turn(
    project: OpenProject, saved: SavedRun, launch: LaunchOptions, *, is_screened: bool = False
) -> RunSpec:
    """A turn that an earlier process began or queued, rebuilt from its entries."""
    assert saved.start
    message = _stored_message(saved)
    options = dict(saved.start.args or {}, agent=saved.start.name)
    params = options.pop("params", None)
    workspace = options.pop("site", None)
    if workspace:
        launch = replace(launch, workdir=project.relocate_path(workspace[0], saved.start.launch))
    validator = None if message.schema is None else StoredSchemaValidator(message.schema)
    turn = _checked_turn(project, launch, message, validator, cast(Options, options))
    turn.is_screened = is_screened or (saved.queued is not None and saved.queued.screened)
    if saved.waiting and saved.waiting.terms is not None:
        turn.options["on_busy"] = "steer"
    if params:
        turn.params = msgspec.convert(params, Params)
    return turn.spec()


def _checked_turn(
    project: OpenProject, launch: LaunchOptions, message: UserMessage, output: Validator | None, options: Options
) -> TurnLoop:
    agent = project.agents.get(options.get("agent"), launch)
    models = models_of(project, agent, options.get("model") or launch.model)
    for file in message.attachments:
        if file.media_type in models[0].unreadable:
            raise InputError(f"{models[0].name} cannot read {file.name}. Attach it as PNG or JPEG, or send its text.")
    turn = build(project, agent, launch, models, message, output, options)
    for sub_agent in agent.reachable_agents[1:]:  # Each is built only so that its mistakes are found now.
        below = _sub_agent_turn(project, launch, turn, sub_agent, message, max_depth=0)
        check_prices(project, sub_agent, launch, below.models, turn.budget)
    return turn


def build(
    project: OpenProject,
    agent: LoadedAgent,
    launch: LaunchOptions,
    models: list[Model],
    message: UserMessage,
    output: Validator | None,
    options: Options,
    max_depth: int = MAX_DEPTH,
) -> TurnLoop:
    """A turn of a given agent and models. `max_depth` is how many levels of sub-agents those above it allow."""
    if agent.toolset.tools or agent.servers or agent.sub_agents:
        project.gate.judge.load_hook()
    layers = _policy_layers(project, agent, options.get("policy"))
    tools = read_tools(options.get("tools"), project.tools)
    if tools:
        narrowing.check(agent, tools)
    budget = read_budget(options.get("budget"))
    check_prices(project, agent, launch, models, budget)
    skill = _skill(agent, launch, options.get("skill"))
    turn = TurnLoop(
        services=project.turn_services,
        agent=agent,
        models=models,
        message=message,
        output=output,
        system=read_system(options.get("system")),
        tools=tools,
        params=read_params(options.get("params"), agent.settings.params),
        budget=budget,
        layers=layers,
        options=dict(options),
        workspace=agent.workspace(_caller_workspace(project, launch), pinned=bool(launch.workdir), skill=skill),
        skill=skill,
    )
    depth = min(max_depth, agent.settings.sub_agents_config.max_depth or DEFAULT_DEPTH)

    def prepare_sub_agent(sub_agent: LoadedAgent, task: str) -> RunSpec:
        return _sub_agent_turn(project, launch, turn, sub_agent, _user_message(task), depth - 1).spec()

    if agent.sub_agents and depth:
        turn.prepare_sub_agent = prepare_sub_agent
    return turn


def _sub_agent_turn(
    project: OpenProject,
    launch: LaunchOptions,
    caller: TurnLoop,
    agent: LoadedAgent,
    message: UserMessage,
    max_depth: int,
) -> TurnLoop:
    """A sub-agent's turn. It keeps a model of its own, and a workdir of its own, whatever the command line says."""
    if not agent.settings.model:
        models = list(caller.models)
    elif agent.settings.model == project.settings.model:
        models = models_of(project, agent, launch.model)
    else:
        models = models_of(project, agent, None)
    launch = replace(launch, workdir=None)
    return build(project, agent, launch, models, message, output=None, options={}, max_depth=max_depth)


# The options


def _check_options(options: Options) -> None:
    known = Options.__optional_keys__
    for key in options:
        if key not in known:
            raise ConfigError(f"A request has no option {key!r}. {suggest(key, [*known, 'output'])}")
    thread = options.get("thread")
    if options.get("fresh") and thread is not None:
        raise ConfigError(f"A request cannot be both fresh and in the thread {thread!r}. Drop one of the two.")
    on_busy = options.get("on_busy", "queue")
    if on_busy not in ("queue", "steer"):
        raise ConfigError(f'on_busy= takes "queue" or "steer", and not {clip(repr(on_busy), 60)}.')


def _output_validator(output: Any) -> Validator | None:
    if isinstance(output, dict | list | str):
        raise ConfigError(f"output= takes a type, such as a dataclass, and not {clip(repr(output), 60)}.")
    return None if output is None else validator_for(output)


def _policy_layers(project: OpenProject, agent: LoadedAgent, requested: Mapping[str, Any] | None) -> tuple[Layer, ...]:
    """The agent's rules, and then those of the request's `policy=`."""
    if requested is None:
        return agent.layers
    policy = parse(requested, Policy, lambda _: "policy=")
    project.agents.check(policy, lambda _: "policy=")
    return (*agent.layers, Layer("the request's policy", policy))


def _skill(agent: LoadedAgent, launch: LaunchOptions, requested: str | None) -> Path | None:
    if not requested:
        return agent.skill
    return find_skill(requested, [Path(launch.cwd), agent.home, agent.home / "src"], "--skill")


def _caller_workspace(project: OpenProject, launch: LaunchOptions) -> Workspace:
    if scope := current_scope.get():
        return scope.run.workspace
    default_workdir = str(project.root) if project.exists else launch.cwd
    return Workspace(launch.workdir or default_workdir)


# The message


def _user_message(
    prompt: Text, attachments: tuple[AttachmentRef, ...] = (), output: Validator | None = None
) -> UserMessage:
    text = _prompt_text(prompt)
    if not text.strip() and not attachments:
        raise InputError("The prompt is empty. Give the model some text.")
    return UserMessage(text, attachments, schema=output.schema if output else None)


def _prompt_text(prompt: Text) -> str:
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    for part in parts:
        if not isinstance(part, str):
            remedy = "Add `await` before axon.prompt(...)." if hasattr(part, "__await__") else "Pass text."
            raise InputError(f"A prompt is text or a list of texts, not {clip(repr(part), 80)}. {remedy}")
    return "\n\n".join(part for part in map(str, parts) if part)


def _with_author(message: UserMessage, from_user: bool | None, launch: LaunchOptions) -> UserMessage:
    """Marks what the principal wrote. Files other than uploads count as its own only if the request says so."""
    if from_user is None:
        return replace(message, from_user=is_own(message.content, launch, current_identity.get().sender))
    if not isinstance(from_user, bool):
        raise ConfigError(f"from_user= takes True or False, and not {clip(repr(from_user), 60)}.")
    return replace(message, from_user=from_user, files_from_user=from_user)


def _stored_message(saved: SavedRun) -> UserMessage:
    if saved.messages:
        return saved.messages[0]
    if saved.waiting:
        return saved.waiting.message
    if saved.queued and saved.queued.message:
        return saved.queued.message
    raise Conflict("That turn was stopped before its message was stored. Send the message again.")


# The models


def models_of(project: OpenProject, agent: LoadedAgent, chosen: str | None) -> list[Model]:
    """The model to ask, and then its fallbacks. One that is `chosen` for this request has none."""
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
            if error.has_place:
                raise
            setting = "fallback_models" if models else "model"
            raise ConfigError(f"{agent.where((setting,))}: {error}") from None
    return models


def check_prices(
    project: OpenProject, agent: LoadedAgent, launch: LaunchOptions, models: list[Model], requested: Budget
) -> None:
    """Raises if a limit on cost applies, and a model's price is unknown."""
    budgets = [project.settings.budget, agent.settings.budget, launch.limits, requested]
    if scope := current_scope.get():
        budgets += [tracker.limits for tracker in scope.run.budgets]
    for model in models:
        if not (model.price.known or model.reports_cost) and any(budget.max_cost_usd for budget in budgets):
            raise ConfigError(
                f"max_cost_usd cannot hold, because the price of {model.name} is unknown. Give it in axon.toml, in "
                f'dollars for a million tokens:\n  [prices]\n  "{model.name}" = {{ input = 1.0, output = 5.0 }}'
            )
