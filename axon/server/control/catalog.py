"""The project, its catalog and its modules."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request

from axon import __version__
from axon.core.ids import OPERATOR
from axon.devtools import inventory
from axon.devtools import search as discover
from axon.devtools.inventory import Item
from axon.runtime.open_project import current_project
from axon.server.control.routing import choice, route


class About(Struct):
    name: str
    version: str
    model: str | None
    agents: list[str]


@route("GET", "/project", "operator", returns=About)
async def about(request: Request) -> object:
    """Name the project, its model and its agents."""
    project = current_project()
    return About(project.root.name, __version__, project.launch.model or project.settings.model, project.agents.names())


@route("GET", "/catalog", "operator", returns=dict[str, list[Item]], query=("search", "effect"))
async def catalog(request: Request) -> object:
    """List the tools, scripts, prompts, agents, skills, modules and MCP servers, each under its own key."""
    query = request.query_params.get
    found = discover.search(current_project(), query("search", ""), effect=query("effect")).items
    return {f"{kind}s": [item for item in found if item.kind == kind] for kind in inventory.KINDS}


@route("GET", "/catalog/{name:path}", "operator", returns=Item, query=("kind",))
async def catalog_item(request: Request) -> object:
    """Describe one of them."""
    kind: Any = choice(request, "kind", inventory.KINDS)
    return await discover.inspect(current_project(), request.path_params["name"], kind)


@route("GET", "/modules", "operator", returns=list[Item])
async def modules(request: Request) -> object:
    """List the modules."""
    return list(inventory.items(current_project(), "module"))


@route("POST", "/modules/{name}/enable", "operator", returns=Item)
async def enable_module(request: Request) -> object:
    """Enable a module."""
    return inventory.switch_module(current_project(), request.path_params["name"], True, OPERATOR)


@route("POST", "/modules/{name}/disable", "operator", returns=Item)
async def disable_module(request: Request) -> object:
    """Disable a module, for every process and until it is enabled. Runs in progress lose its tools too."""
    return inventory.switch_module(current_project(), request.path_params["name"], False, OPERATOR)
