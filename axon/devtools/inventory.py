"""What a project offers, with each item's contract. No script runs, and a broken file is an item like any other."""

import builtins
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from axon.catalog import agents, skills
from axon.catalog.modules import Disabled, Module
from axon.catalog.tools import BUILT_IN
from axon.contracts.tool import Tool
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten
from axon.policy import rules as policy
from axon.policy.rules import Layer
from axon.runtime.open_project import OpenProject
from axon.runtime.tool_proxy import ToolProxy
from axon.store import disabled_modules
from axon.toolbox.mcp.server import Server
from axon.turn.agent import DEFAULT

Kind = Literal["tool", "script", "prompt", "agent", "skill", "module", "server"]
State = Literal["available", "filtered", "shadowed", "broken", "missing"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Item(Struct, omit_defaults=True):
    """`reason` says why it is in that state, or what to know before using it."""

    kind: Kind
    name: str
    description: str
    state: State
    reason: str | None = None
    source: str | None = None
    effect: str | None = None
    lifecycle: str | None = None
    verdict: Literal["allow", "ask", "deny"] | None = None
    usage: str | None = None
    schema: dict[str, Any] | None = None
    contract: dict[str, Any] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, (self.contract or {}).get("global", self.name)

    @property
    def is_usable(self) -> bool:
        return self.state in ("available", "shadowed")

    def brief(self) -> "Item":
        summary = " ".join(self.description.partition("\n\n")[0].split())
        return replace(self, description=summary, usage=None, schema=None, contract=None)


def items(project: OpenProject, *kinds: Kind) -> Iterator[Item]:
    """Of these kinds, or of all. What another item of its name hides comes after that one."""
    for kind in kinds or KINDS:
        yield from _FINDERS[kind](project)


def _guarded(kind: Kind, name: str, source: Path | str | None, build: Callable[[Item], Item]) -> Item:
    item = Item(kind, name, "", "available", source=shorten(source) if source else None)
    try:
        return build(item)
    except ConfigError as error:
        return replace(item, state="filtered" if isinstance(error, Disabled) else "broken", reason=str(error))


def _hidden(kind: Kind, name: str, path: Path, by: Path) -> Item:
    return Item(kind, name, "", "shadowed", f"{shorten(by)} has the same name, and comes first.", shorten(path))


def _tools(project: OpenProject) -> Iterator[Item]:
    tools = project.tools
    for file in tools.files:
        try:
            yield from (tool_item(project, tool) for tool in tools.load(file))
        except ConfigError as error:
            if file not in tools.modules:  # That is an item of its own.
                yield Item("tool", file, "", "broken", str(error))
    yield from (tool_item(project, tools.built_in(name)) for name in BUILT_IN)


def tool_item(project: OpenProject, tool: Tool, layers: tuple[Layer, ...] = ()) -> Item:
    """`layers` are those of an agent."""

    def build(item: Item) -> Item:
        contract = to_builtins(tool.contract) | {"global": tool.name, "idempotent": tool.contract.repeatable}
        contract |= {"returns": tool.returns.schema} | tool.facts
        item.description, item.contract = tool.parameters.docs[0], contract
        item.effect, item.lifecycle, item.usage = tool.contract.effect, tool.contract.lifecycle, _use("call", tool.id)
        verdict = policy.decide(project.with_project_policy(layers), tool)
        item.verdict = verdict.action if verdict else "allow"
        if verdict and verdict.action == "deny":
            item.state, item.reason = "filtered", f"It is denied by {verdict.layer}: {verdict.rule}."
        elif tool.contract.lifecycle != "active":
            item.state = "filtered"
            item.reason = (
                f"It is {item.lifecycle}. Try it with --any-lifecycle, or: {_use('promote', tool.id, '--to', 'active')}"
            )
        elif rival := _rival(project, tool):
            item.state = "shadowed"
            item.reason = f"{rival} has the name {tool.name.partition('.')[0]!r}. Call it as axon.tools.{tool.id}."
        elif verdict:
            item.reason = f"It needs approval ({verdict.layer}: {verdict.rule})."
        item.schema = tool.parameters.schema
        return item

    is_ours = tool.id.startswith("builtin.") or tool.id.partition(".")[0] in project.tools.servers
    return _guarded("tool", tool.id, None if is_ours else tool.place, build)


def _rival(project: OpenProject, tool: Tool) -> str | None:
    """What else claims the tool's global name."""
    name, file = tool.name.partition(".")[0], tool.id.partition(".")[0]
    if not isinstance(project.globals.names.get(name), ToolProxy | None):
        return "A built-in of Python's" if hasattr(builtins, name) else "One of Axon's globals"
    others = [other for other in project.tools.candidates.get(name, ()) if other != file]
    found = (each for other in others for each in project.tools.loadable(other))
    return next((each.place for each in found if each.name.partition(".")[0] == name), None)


def _scripts(project: OpenProject) -> Iterator[Item]:
    def build(item: Item) -> Item:
        script = project.scripts.get(item.name)
        item.schema = project.scripts.parameters(script).schema
        item.description, item.contract = project.scripts.description(script), {"durable": script.durable}
        item.usage = _use("run", "-s", item.name)
        return item

    yield from _shelved("script", project.scripts.index, project, build)


def _prompts(project: OpenProject) -> Iterator[Item]:
    def build(item: Item) -> Item:
        prompt = project.prompts.get(item.name)
        item.description, item.schema = prompt.header.description or "", project.prompts.schema(prompt)
        item.usage = f"await axon.prompt({item.name!r})"
        return item

    yield from _shelved("prompt", project.prompts.index, project, build)


def _shelved(kind: Kind, index: Any, project: OpenProject, build: Callable[[Item], Item]) -> Iterator[Item]:
    for name in index.names():
        if path := index.lookup(name):
            yield _guarded(kind, name, path, build)
        head, _, rest = name.partition("/")
        if head in project.modules.all and (theirs := index.of(project.modules.all[head]).lookup(rest)):
            yield from [_hidden(kind, name, theirs, path)] * (theirs != path)


def _agents(project: OpenProject) -> Iterator[Item]:
    def build(item: Item) -> Item:
        settings = project.agents.get(item.name).settings
        item.description = settings.description
        item.contract = {"model": settings.model, "tools": settings.tools, "policy": to_builtins(settings.policy)}
        item.contract |= {key: value for key in ("skills", "sub_agents") if (value := getattr(settings, key))}
        item.usage = _use("run", *[item.name] * (item.name != DEFAULT), "-p", "TEXT")
        return item

    for name in project.agents.names()[0 if project.exists else 1 :]:
        found = [path for folder in project.launch.agents if (path := agents.lookup(name, [folder]))]
        first, *others = [project.root / "axon.toml", *found] if name == DEFAULT else found or [Path(f"{name}.toml")]
        yield _guarded("agent", name, first, build)
        yield from (_hidden("agent", name, path, first) for path in others)


def _skills(project: OpenProject) -> Iterator[Item]:
    def build(path: Path, item: Item) -> Item:
        skill = skills.read(item.name, path)
        return replace(item, description=skill.description, contract={"for_models": skill.for_models})

    paths = project.skills.paths()
    yield from (_guarded("skill", name, path, partial(build, path)) for name, path in sorted(paths.items()))
    for folder in project.skills.folders:
        found = skills.in_folder(folder).items()
        yield from (_hidden("skill", name, path, paths[name]) for name, path in found if path != paths[name])


def _modules(project: OpenProject) -> Iterator[Item]:
    modules = project.modules
    yield from (module_item(project, module) for module in modules.all.values())
    yield from (_hidden("module", each.name, each.folder, modules.all[each.name].folder) for each in modules.shadowed)


def module_item(project: OpenProject, module: Module) -> Item:
    def build(item: Item) -> Item:
        item.description = module.manifest.description
        enabled = module.name not in project.modules.disabled()
        item.contract = {"origin": module.origin, "secrets": module.manifest.secrets, "enabled": enabled}
        project.modules.open(module.name)
        item.contract["tools"] = [tool.id for tool in project.tools.load(module.name)]
        for key, index in (("scripts", project.scripts.index), ("prompts", project.prompts.index)):
            item.contract[key] = [f"{module.name}/{name}" for name in index.of(module).names()]
        item.contract["skills"] = [name for name in project.skills.paths([module]) if "/" in name]
        return item

    return _guarded("module", module.name, module.folder if module.folder.is_dir() else None, build)


def switch_module(project: OpenProject, name: str, on: bool, by: str) -> Item:
    module = project.modules.get(name)
    disabled_modules.switch(project.log, name, on, by)
    return module_item(project, module)


def _servers(project: OpenProject) -> Iterator[Item]:
    return map(server_item, project.tools.servers.values())


def server_item(server: Server) -> Item:
    """It is not started, so its tools are not known."""

    def build(item: Item) -> Item:
        item.description = f"An MCP server. For its tools: {_use('inspect', server.name)}"
        server.check()
        return item

    return _guarded("server", server.name, server.place, build)


def _use(*words: str) -> str:
    return shlex.join(["axon", *words])


_FINDERS: dict[Kind, Callable[[OpenProject], Iterator[Item]]] = dict(
    zip(KINDS, (_tools, _scripts, _prompts, _agents, _skills, _modules, _servers), strict=True)
)
