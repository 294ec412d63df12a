"""The inventory: all that a project offers, with each item's state and contract.

No script is run to make it, and a broken file is an item like any other.
"""

import builtins
import inspect
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from axon.catalog import agents, skills
from axon.catalog.modules import Disabled, Module, ModuleFileIndex
from axon.catalog.tools import BUILT_IN
from axon.contracts.tool import Tool
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten
from axon.policy import rules
from axon.policy.rules import Layer
from axon.runtime.open_project import OpenProject
from axon.runtime.resources import definitions
from axon.runtime.resources.registry import registry_of
from axon.runtime.tool_proxy import ToolProxy
from axon.store import disabled_modules
from axon.toolbox.mcp.server import Server
from axon.turn.agent import DEFAULT
from axon.turn.hooks.definitions import HOOKS_FILE

Kind = Literal["tool", "script", "prompt", "agent", "skill", "module", "server", "resource", "hook"]
State = Literal["available", "filtered", "shadowed", "broken", "missing"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Item(Struct, omit_defaults=True):
    """One tool, script, prompt, agent, skill, module, MCP server, resource or hook.

    It is `filtered` if policy, its lifecycle or a disabled module keeps it from use, and `shadowed` if something else
    has its name. `reason` says why it is in its state, or what to know before using it.
    """

    kind: Kind
    name: str
    description: str
    state: State
    reason: str | None = None
    source: str | None = None
    effect: str | None = None
    lifecycle: str | None = None
    verdict: Literal["allow", "confirm", "ask", "deny"] | None = None
    usage: str | None = None
    schema: dict[str, Any] | None = None
    contract: dict[str, Any] | None = None
    scripts_only: bool = False  # It is a tool that no model can call, and has no `schema`.

    @property
    def global_name(self) -> str:
        """The name that a script calls a tool by. For any other item, it is just the name."""
        name: str = (self.contract or {}).get("global", self.name)
        return name

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, self.global_name

    @property
    def is_usable(self) -> bool:
        return self.state in ("available", "shadowed")

    def brief(self) -> "Item":
        """Returns a copy for a listing, with one paragraph of description and no details."""
        summary = " ".join(self.description.partition("\n\n")[0].split())
        return replace(self, description=summary, usage=None, schema=None, contract=None)


def items(project: OpenProject, *kinds: Kind) -> Iterator[Item]:
    """Yields the items of these kinds, or of all. A shadowed item comes after the one that shadows it."""
    for kind in kinds or KINDS:
        yield from _FINDERS[kind](project)


def tool_item(project: OpenProject, tool: Tool, layers: tuple[Layer, ...] = ()) -> Item:
    """Returns a tool's item, under the project's policy and an agent's `layers`."""
    has_no_file = tool.id.startswith("builtin.") or _first_part(tool.id) in project.tools.servers
    return _load("tool", tool.id, None if has_no_file else tool.place, partial(_fill_tool, project, tool, layers))


def module_item(project: OpenProject, module: Module) -> Item:
    source = module.folder if module.folder.is_dir() else None
    return _load("module", module.name, source, partial(_fill_module, project, module))


def server_item(server: Server) -> Item:
    """Returns an MCP server's item. The server is not started, so its tools are not known."""
    return _load("server", server.name, server.place, partial(_fill_server, server))


def switch_module(project: OpenProject, name: str, on: bool, by: str) -> Item:
    """Enables or disables a module for every process, and returns its item."""
    module = project.modules.get(name)
    disabled_modules.switch(project.log, name, on, by)
    return module_item(project, module)


def _load(kind: Kind, name: str, source: Path | str | None, fill: Callable[[Item], None]) -> Item:
    """Makes an item and has `fill` complete it. If that fails, the item keeps what it has, and says why."""
    item = Item(kind, name, description="", state="available", source=shorten(source) if source else None)
    try:
        fill(item)
    except ConfigError as error:
        item.state = "filtered" if isinstance(error, Disabled) else "broken"
        item.reason = str(error)
    return item


def _shadowed(kind: Kind, name: str, path: Path, by: Path) -> Item:
    reason = f"{shorten(by)} has the same name, and comes first."
    return Item(kind, name, description="", state="shadowed", reason=reason, source=shorten(path))


def _command_line(*words: str) -> str:
    return shlex.join(["axon", *words])


def _first_part(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


def _tools(project: OpenProject) -> Iterator[Item]:
    for file in project.tools.files:
        try:
            yield from (tool_item(project, tool) for tool in project.tools.load(file))
        except ConfigError as error:
            if file not in project.tools.modules:  # A broken module is reported by its own item.
                yield Item("tool", file, description="", state="broken", reason=str(error))
    for name in BUILT_IN:
        yield tool_item(project, project.tools.built_in(name))


def _fill_tool(project: OpenProject, tool: Tool, layers: tuple[Layer, ...], item: Item) -> None:
    contract = {
        **to_builtins(tool.contract),
        "global": tool.name,
        "idempotent": tool.contract.repeatable,
        "returns": tool.returns.schema,
        **tool.facts,
    }
    item.description = tool.parameters.docs[0]
    item.contract = contract
    item.effect = tool.contract.effect
    item.lifecycle = tool.contract.lifecycle
    item.usage = _command_line("call", tool.id)

    objection = rules.decide(project.with_project_policy(layers), tool)
    item.verdict = objection.action if objection else "allow"
    if objection and objection.action == "deny":
        item.state = "filtered"
        item.reason = f"It is denied by {objection.layer}: {objection.rule}."
    elif tool.contract.lifecycle != "active":
        promote = _command_line("promote", tool.id, "--to", "active")
        item.state = "filtered"
        item.reason = f"It is {item.lifecycle}. Try it with --any-lifecycle, or: {promote}"
    elif owner := _other_owner_of_name(project, tool):
        item.state = "shadowed"
        item.reason = f"{owner} has the name {_first_part(tool.name)!r}. Call it as axon.tools.{tool.id}."
    elif objection:
        needs = "its principal's confirmation" if objection.action == "confirm" else "approval"
        item.reason = f"It needs {needs} ({objection.layer}: {objection.rule})."
    if tool.why_scripts_only:
        item.scripts_only = True
        item.reason = f"{item.reason or ''} Only a script can call it: {tool.why_scripts_only}.".lstrip()
        item.usage = f"await axon.tools.{tool.id}(...)"
    else:
        item.schema = tool.parameters.schema


def _other_owner_of_name(project: OpenProject, tool: Tool) -> str | None:
    """Returns what else claims the tool's global name, if anything does."""
    name = _first_part(tool.name)
    if not isinstance(project.globals.names.get(name), ToolProxy | None):
        return "A built-in of Python's" if hasattr(builtins, name) else "One of Axon's globals"
    other_files = [file for file in project.tools.candidates.get(name, ()) if file != _first_part(tool.id)]
    for file in other_files:
        for other in project.tools.loadable(file):
            if _first_part(other.name) == name:
                return other.place
    return None


def _scripts(project: OpenProject) -> Iterator[Item]:
    return _indexed_files(project, "script", project.scripts.index, partial(_fill_script, project))


def _fill_script(project: OpenProject, item: Item) -> None:
    script = project.scripts.get(item.name)
    item.schema = project.scripts.parameters(script).schema
    item.description = project.scripts.description(script)
    item.contract = {"durable": script.durable}
    item.usage = _command_line("run", "-s", item.name)


def _prompts(project: OpenProject) -> Iterator[Item]:
    return _indexed_files(project, "prompt", project.prompts.index, partial(_fill_prompt, project))


def _fill_prompt(project: OpenProject, item: Item) -> None:
    prompt = project.prompts.get(item.name)
    item.schema = project.prompts.schema(prompt)
    item.description = prompt.header.description or ""
    item.usage = f"await axon.prompt({item.name!r})"


def _indexed_files(
    project: OpenProject, kind: Kind, index: ModuleFileIndex, fill: Callable[[Item], None]
) -> Iterator[Item]:
    """Yields the items of an index, and each module's file that one of the project's own shadows."""
    for name in index.names():
        path = index.lookup(name)
        if not path:
            continue
        yield _load(kind, name, path, fill)
        module_name, _, name_in_module = name.partition("/")
        if module := project.modules.all.get(module_name):
            modules_path = index.of(module).lookup(name_in_module)
            if modules_path and modules_path != path:
                yield _shadowed(kind, name, modules_path, by=path)


def _agents(project: OpenProject) -> Iterator[Item]:
    names = project.agents.names()
    if not project.exists:
        names = names[1:]  # The first is the default agent, which is a project's axon.toml.
    for name in names:
        first, *others = _agent_files(project, name)
        yield _load("agent", name, first, partial(_fill_agent, project))
        for path in others:
            yield _shadowed("agent", name, path, by=first)


def _agent_files(project: OpenProject, name: str) -> list[Path]:
    """Returns each file that defines an agent of this name, with the one that is used first."""
    found = (agents.lookup(name, [folder]) for folder in project.launch.agents)
    paths = [path for path in found if path]
    if name == DEFAULT:
        return [project.root / "axon.toml", *paths]
    return paths or [Path(f"{name}.toml")]  # A link that leads nowhere is listed, but cannot be looked up.


def _fill_agent(project: OpenProject, item: Item) -> None:
    settings = project.agents.get(item.name).settings
    item.description = settings.description
    item.contract = {"model": settings.model, "tools": settings.tools, "policy": to_builtins(settings.policy)}
    if settings.skills:
        item.contract["skills"] = settings.skills
    if settings.sub_agents:
        item.contract["sub_agents"] = settings.sub_agents
    agent_argument = [] if item.name == DEFAULT else [item.name]
    item.usage = _command_line("run", *agent_argument, "-p", "TEXT")


def _skills(project: OpenProject) -> Iterator[Item]:
    used = project.skills.paths()
    for name, path in sorted(used.items()):
        yield _load("skill", name, path, partial(_fill_skill, path))
    for folder in project.skills.folders:
        for name, path in skills.in_folder(folder).items():
            if path != used[name]:
                yield _shadowed("skill", name, path, by=used[name])


def _fill_skill(path: Path, item: Item) -> None:
    skill = skills.read(item.name, path)
    item.description = skill.description
    item.contract = {"for_models": skill.for_models}


def _modules(project: OpenProject) -> Iterator[Item]:
    used = project.modules.all
    for module in used.values():
        yield module_item(project, module)
    for module in project.modules.shadowed:
        yield _shadowed("module", module.name, module.folder, by=used[module.name].folder)


def _fill_module(project: OpenProject, module: Module, item: Item) -> None:
    item.description = module.manifest.description
    enabled = module.name not in project.modules.disabled()
    item.contract = {"origin": module.origin, "secrets": module.manifest.secrets, "enabled": enabled}
    project.modules.open(module.name)
    item.contract["tools"] = [tool.id for tool in project.tools.load(module.name)]
    item.contract["scripts"] = [f"{module.name}/{name}" for name in project.scripts.index.of(module).names()]
    item.contract["prompts"] = [f"{module.name}/{name}" for name in project.prompts.index.of(module).names()]
    item.contract["skills"] = [name for name in project.skills.paths([module]) if "/" in name]


def _servers(project: OpenProject) -> Iterator[Item]:
    return map(server_item, project.tools.servers.values())


def _fill_server(server: Server, item: Item) -> None:
    item.description = f"An MCP server. For its tools: {_command_line('inspect', server.name)}"
    server.check()


def _resources(project: OpenProject) -> Iterator[Item]:
    """Yields the resources, without opening any."""
    try:
        openers = registry_of(project).definitions.openers
    except ConfigError as error:
        yield Item("resource", definitions.FILE, description="", state="broken", reason=str(error))
        return
    for name, opener in openers.items():
        description = inspect.getdoc(opener) or ""
        usage = f"await axon.resources.{name}"
        yield Item("resource", name, description, state="available", source=definitions.place_of(opener), usage=usage)


def _hooks(project: OpenProject) -> Iterator[Item]:
    try:
        hooks = project.turn_services.load_hooks()
    except ConfigError as error:
        yield Item("hook", HOOKS_FILE, description="", state="broken", reason=str(error))
        return
    for name, hook in hooks.items():
        description = inspect.getdoc(hook.function) if inspect.isroutine(hook.function) else None
        yield Item("hook", name, description or "", state="available", source=HOOKS_FILE)


_FINDERS: dict[Kind, Callable[[OpenProject], Iterator[Item]]] = {
    "tool": _tools,
    "script": _scripts,
    "prompt": _prompts,
    "agent": _agents,
    "skill": _skills,
    "module": _modules,
    "server": _servers,
    "resource": _resources,
    "hook": _hooks,
}
