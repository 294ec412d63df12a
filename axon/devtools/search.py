"""The questions that a person or an outside agent asks of the catalog: list, inspect, explain and guide."""

from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import asdict, replace

from axon.contracts.tool import EFFECTS
from axon.core.errors import ConfigError, InputError, NotFound, ToolError, clip, suggest
from axon.devtools.inventory import KINDS, Item, Kind, items, module_item, server_item, tool_item
from axon.runtime.open_project import OpenProject


class Listing(Struct):
    """`total` counts those past the limit too."""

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
    """Each word must be in the name or the description. With `agent`, only its tools, under its policy."""
    effects = [each for each in EFFECTS if effect and (fnmatchcase(each, effect) or each.startswith(f"{effect}-"))]
    if effect and not effects:
        raise InputError(f"There is no effect {clip(effect, 40)!r}. {suggest(effect, EFFECTS)}")
    kinds: list[Kind] = [kind] if kind else ["tool"] if effect else []
    found = items(project, *kinds)
    if agent:
        profile = project.agents.get(agent)
        found = (tool_item(project, tool, profile.layers) for tool in profile.toolset.chosen)
    words = text.casefold().split()
    chosen = [
        item
        for item in found
        if kind in (None, item.kind) and (not effect or item.effect in effects)
        if all(word in f"{item.name} {item.description}".casefold() for word in words)
    ]
    chosen.sort(key=lambda item: (not all(word in item.name.casefold() for word in words), _is_built_in(item)))
    return Listing(chosen[:limit], len(chosen))


async def inspect(project: OpenProject, name: str, kind: Kind | None = None) -> Item:
    """Of several of that name, the one that would be used. An MCP server is started, to ask it for its tools."""
    found = await _named(project, name, kind)
    if found[0].state == "missing":
        raise NotFound(str(found[0].reason))
    return found[0]


async def explain(project: OpenProject, name: str, kind: Kind | None = None, agent: str | None = None) -> list[Item]:
    """Everything of that name, with why it can or cannot be used: by anyone, or by that agent's model."""
    found = await _named(project, name, kind)
    if agent:
        profile = project.agents.get(agent)
        offered = {tool.id: tool for tool in profile.toolset.chosen}
        for at, item in enumerate(found):
            if item.kind == "tool" and item.name in offered:
                found[at] = tool_item(project, offered[item.name], profile.layers)
            elif item.kind == "tool" and item.state == "available" and (item.source or _is_built_in(item)):
                reason = f"The agent {agent!r} is not offered it. Add it to `tools` in {profile.where(('tools',))}."
                found[at] = replace(item, state="filtered", reason=reason)
    return [item.brief() for item in found]


async def guide(project: OpenProject, purpose: str | None = None) -> dict[str, list[Item]]:
    """The entry points that `[guide]` names. Nothing is run."""
    written = asdict(project.settings.guide)
    if purpose not in (None, *written):
        raise InputError(f"The guide has no {clip(str(purpose), 40)!r}. {suggest(str(purpose), written)}")
    known = list(items(project)) if any(written.values()) else []
    return {
        key: [match(project, known, name)[0] for name in ([names] if isinstance(names, str) else names)]
        for key, names in written.items()
        if purpose in (None, key)
    }


def offers(project: OpenProject, rule: str, item: Item) -> bool:
    """Whether a rule of `[mcp] offer` matches. No glob reaches what is built in, or the user's own."""
    kind, _, pattern = rule.rpartition(":")
    names = [name for each in item.names for name in (each, each.replace("/", ".").partition(".")[0])]
    module = project.modules.all.get(names[1])
    is_users = module.origin == "user" if module else item.kind == "agent" and str(item.source).startswith("/")
    if (is_users or names[1] == "builtin") and pattern.replace("/", ".").partition(".")[0] not in names:
        return False
    return kind in ("", item.kind) and any(fnmatchcase(name, pattern) for name in names)


async def _named(project: OpenProject, name: str, kind: Kind | None) -> list[Item]:
    head = name.partition(".")[0]
    if (server := project.tools.servers.get(head)) and kind in (None, "tool", "server"):
        if (item := server_item(server)).state != "available":
            return [item]
        try:
            known = [tool_item(project, tool) for tool in await server.tools()]
        except ToolError as error:
            return [replace(item, state="broken", reason=str(error))]
        if name == head:
            return [replace(item, description="An MCP server.", contract={"tools": [each.name for each in known]})]
        return [each for each in known if each.name == name] or [missing(name, kind, known)]
    return match(project, list(items(project, *filter(None, [kind]))), name, kind)


def match(project: OpenProject, known: list[Item], name: str, kind: Kind | None = None) -> list[Item]:
    """`KIND:NAME` chooses among those of one name."""
    prefix, _, rest = name.partition(":")
    if prefix in KINDS and rest:
        return match(project, [item for item in known if item.kind == prefix], rest, prefix)
    found = [item for item in known if name in item.names]
    found = found or [item for item in known if item.kind == "tool" and item.name.startswith(f"{name}.")]
    if found:
        return sorted(found, key=_is_built_in)
    # It may be in a file or a module that does not load.
    head = name.replace("/", ".").partition(".")[0]
    if head in project.modules.all and (item := module_item(project, project.modules.all[head])).state != "available":
        return [replace(item, kind=kind or ("script" if "/" in name else "tool"), name=name, description="")]
    for file in project.tools.candidates.get(head, ()) if kind in (None, "tool") else ():
        try:
            project.tools.load(file)
        except ConfigError as error:
            return [Item("tool", name, "", "broken", str(error))]
    if head in project.tools.servers:
        return [Item("tool", name, "A tool of an MCP server.", "available", usage=f"axon call {name}")]
    return [missing(name, kind, known)]


def missing(name: str, kind: Kind | None, known: list[Item]) -> Item:
    hint = suggest(name, [each for item in known for each in item.names])
    return Item(kind or "tool", name, "", "missing", f"The catalog has no {clip(name)!r}. {hint}")


def _is_built_in(item: Item) -> bool:
    return item.name.startswith("builtin.")
