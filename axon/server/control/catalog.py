"""The endpoints that describe the project and its catalog, and switch its modules."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request

from axon import __version__
from axon.core.ids import OPERATOR
from axon.devtools import inventory, search
from axon.devtools.inventory import Item
from axon.runtime.open_project import current_project
from axon.server.control.query import read_choice
from axon.server.http.endpoint import Endpoint


class About(Struct):
    name: str
    version: str
    model: str | None
    agents: list[str]


async def get_project(request: Request) -> object:
    """Name the project, its model and its agents."""
    project = current_project()
    return About(
        name=project.root.name,
        version=__version__,
        model=project.launch.model or project.settings.model,
        agents=project.agents.names(),
    )


async def list_items(request: Request) -> object:
    """List the tools, scripts, prompts, agents, skills, modules, MCP servers, resources and hooks, by kind."""
    query = request.query_params
    items = search.search(current_project(), query.get("search", ""), effect=query.get("effect")).items
    return {f"{kind}s": [item for item in items if item.kind == kind] for kind in inventory.KINDS}


async def get_item(request: Request) -> object:
    """Describe one of them."""
    kind: Any = read_choice(request, "kind", inventory.KINDS)
    return await search.inspect(current_project(), request.path_params["name"], kind)


async def list_modules(request: Request) -> object:
    """List the modules."""
    return list(inventory.items(current_project(), "module"))


async def enable_module(request: Request) -> object:
    """Enable a module."""
    return inventory.switch_module(current_project(), request.path_params["name"], on=True, by=OPERATOR)


async def disable_module(request: Request) -> object:
    """Disable a module, for every process and until it is enabled. Runs in progress lose its tools too."""
    return inventory.switch_module(current_project(), request.path_params["name"], on=False, by=OPERATOR)


ENDPOINTS = [
    Endpoint("GET", "/_axon/project", get_project, "operator", returns=About),
    Endpoint(
        "GET", "/_axon/catalog", list_items, "operator", returns=dict[str, list[Item]], query=("search", "effect")
    ),
    Endpoint("GET", "/_axon/catalog/{name:path}", get_item, "operator", returns=Item, query=("kind",)),
    Endpoint("GET", "/_axon/modules", list_modules, "operator", returns=list[Item]),
    Endpoint("POST", "/_axon/modules/{name}/enable", enable_module, "operator", returns=Item),
    Endpoint("POST", "/_axon/modules/{name}/disable", disable_module, "operator", returns=Item),
]
