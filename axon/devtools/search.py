"""Answers what a person or an outside agent asks of the inventory: list, inspect, explain and guide."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import asdict, replace

from axon.contracts.tool import EFFECTS
from axon.core.errors import ConfigError, InputError, NotFound, ToolError, clip, suggest
from axon.devtools.inventory import KINDS, Item, Kind, items, module_item, server_item, tool_item
from axon.runtime.open_project import OpenProject
from axon.toolbox.mcp.server import Server


class Listing(Struct):
    """The result of a search. `total` also counts the matches past the limit."""

    items: list[Item]
    total: int


def search(
    project: OpenProject,
    text: str = "",
    kind: Kind | None = None,
    effect: str | None = None,
    agent: str | None = None,
    limit: int | None = None,
) -> Listing:
    """Returns the items with each word of `text` in their name or description, with matches by name first.

    With `agent`, only its tools are searched, under its policy.
    """
    effects = _matching_effects(effect) if effect else None
    candidates: Iterable[Item]
    if agent:
        loaded = project.agents.get(agent)
        candidates = (tool_item(project, tool, loaded.layers) for tool in loaded.toolset.chosen)
    else:
        candidates = _items_of(project, "tool" if effect and not kind else kind)
    words = text.casefold().split()

    def has_words(text: str) -> bool:
        return all(word in text.casefold() for word in words)

    def is_wanted(item: Item) -> bool:
        if kind and item.kind != kind:
            return False
        if effects and item.effect not in effects:
            return False
        return has_words(f"{item.name} {item.description}")

    found = sorted(filter(is_wanted, candidates), key=lambda item: (not has_words(item.name), _is_built_in(item)))
    return Listing(found[:limit], len(found))


async def inspect(project: OpenProject, name: str, kind: Kind | None = None) -> Item:
    """Returns the item of that name that would be used. An MCP server is started, to ask it for its tools."""
    item, *_ = await _find(project, name, kind)
    if item.state == "missing":
        raise NotFound(str(item.reason))
    return item


async def explain(project: OpenProject, name: str, kind: Kind | None = None, agent: str | None = None) -> list[Item]:
    """Returns every item of that name, with why it can or cannot be used: by anyone, or by that agent's model."""
    found = await _find(project, name, kind)
    if agent:
        found = [_as_agent_sees(project, agent, item) for item in found]
    return [item.brief() for item in found]


async def guide(project: OpenProject, purpose: str | None = None) -> dict[str, list[Item]]:
    """Returns the entry points that `[guide]` names, for one purpose or for each. Nothing is run."""
    settings = asdict(project.settings.guide)
    if purpose is not None and purpose not in settings:
        raise InputError(f"The guide has no {clip(str(purpose), 40)!r}. {suggest(str(purpose), settings)}")
    known = list(items(project)) if any(settings.values()) else []
    entry_points = {}
    for key, value in settings.items():
        if purpose in (None, key):
            names = [value] if isinstance(value, str) else value
            entry_points[key] = [match(project, known, name)[0] for name in names]
    return entry_points


def offers(project: OpenProject, rule: str, item: Item) -> bool:
    """Whether a rule of `[mcp] offer` matches an item. A glob alone never reaches a built-in, or the user's own."""
    if item.kind in ("resource", "hook"):  # They serve the project's own code.
        return False
    kind, _, pattern = rule.rpartition(":")
    names = [*item.names, *map(_namespace, item.names)]
    must_be_named = _namespace(item.name) == "builtin" or _is_users_own(project, item)
    if must_be_named and _namespace(pattern) not in names:
        return False
    return kind in ("", item.kind) and any(fnmatchcase(name, pattern) for name in names)


def match(project: OpenProject, known: list[Item], name: str, kind: Kind | None = None) -> list[Item]:
    """Returns the known items of that name, or else one item that says why there is none.

    `KIND:NAME` chooses among items of one name, and the name of a tool file stands for its tools.
    """
    prefix, _, rest = name.partition(":")
    if prefix in KINDS and rest:
        return match(project, [item for item in known if item.kind == prefix], rest, prefix)
    found = [item for item in known if name in item.names]
    if not found:
        found = [item for item in known if item.kind == "tool" and item.name.startswith(f"{name}.")]
    if found:
        return sorted(found, key=_is_built_in)
    return [_unlisted(project, name, kind) or missing(name, kind, known)]


def missing(name: str, kind: Kind | None, known: list[Item]) -> Item:
    """Returns the item for a name that does not exist, with a suggestion."""
    hint = suggest(name, [known_name for item in known for known_name in item.names])
    reason = f"The catalog has no {clip(name)!r}. {hint}"
    return Item(kind or "tool", name, description="", state="missing", reason=reason)


def _matching_effects(pattern: str) -> list[str]:
    effects: list[str] = [name for name in EFFECTS if fnmatchcase(name, pattern) or name.startswith(f"{pattern}-")]
    if not effects:
        raise InputError(f"There is no effect {clip(pattern, 40)!r}. {suggest(pattern, EFFECTS)}")
    return effects


def _items_of(project: OpenProject, kind: Kind | None) -> list[Item]:
    return list(items(project, kind) if kind else items(project))


async def _find(project: OpenProject, name: str, kind: Kind | None) -> list[Item]:
    server = project.tools.servers.get(name.partition(".")[0])
    if server and kind in (None, "tool", "server"):
        return await _find_on_server(project, server, name, kind)
    return match(project, _items_of(project, kind), name, kind)


async def _find_on_server(project: OpenProject, server: Server, name: str, kind: Kind | None) -> list[Item]:
    item = server_item(server)
    if item.state != "available":
        return [item]
    try:
        tools = [tool_item(project, tool) for tool in await server.tools()]
    except ToolError as error:
        return [replace(item, state="broken", reason=str(error))]
    if "." not in name:
        return [replace(item, description="An MCP server.", contract={"tools": [tool.name for tool in tools]})]
    return [tool for tool in tools if tool.name == name] or [missing(name, kind, tools)]


def _as_agent_sees(project: OpenProject, agent_name: str, item: Item) -> Item:
    agent = project.agents.get(agent_name)
    offered = {tool.id: tool for tool in agent.toolset.chosen}
    if item.kind != "tool":
        return item
    if item.name in offered:
        return tool_item(project, offered[item.name], agent.layers)
    if item.scripts_only and item.is_usable:
        return replace(item, state="filtered")
    if item.state == "available" and (item.source or _is_built_in(item)):
        reason = f"The agent {agent_name!r} is not offered it. Add it to `tools` in {agent.where(('tools',))}."
        return replace(item, state="filtered", reason=reason)
    return item


def _unlisted(project: OpenProject, name: str, kind: Kind | None) -> Item | None:
    """Returns an item for a name that may be in a module or file that does not load, or on an MCP server."""
    namespace = _namespace(name)
    if module := project.modules.all.get(namespace):
        item = module_item(project, module)
        if item.state != "available":
            likely_kind: Kind = "script" if "/" in name else "tool"
            return replace(item, kind=kind or likely_kind, name=name, description="")
    if kind in (None, "tool"):
        try:
            for file in project.tools.candidates.get(namespace, ()):
                project.tools.load(file)
        except ConfigError as error:
            return Item("tool", name, description="", state="broken", reason=str(error))
    if namespace in project.tools.servers:
        return Item("tool", name, description="A tool of an MCP server.", state="available", usage=f"axon call {name}")
    return None


def _namespace(name: str) -> str:
    """Returns the first part of a name, which may be a module's, a tool file's or an MCP server's."""
    return name.replace("/", ".").partition(".")[0]


def _is_users_own(project: OpenProject, item: Item) -> bool:
    if module := project.modules.all.get(_namespace(item.name)):
        return module.origin == "user"
    return item.kind == "agent" and str(item.source).startswith("/")  # A source in the project is relative to it.


def _is_built_in(item: Item) -> bool:
    return item.name.startswith("builtin.")
