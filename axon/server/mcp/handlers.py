"""Answers the requests of MCP, in the plain form and the router form. The SDK does the framing."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import count
from typing import Any, TypeVar

import mcp_types as types
from mcp.server.lowlevel.server import Server
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from axon import __version__
from axon.contracts.validator import ValidationError, Validator
from axon.core.errors import AxonError, InputError
from axon.core.json import as_text, map_text
from axon.devtools.inventory import Item, Kind
from axon.runtime.open_project import OpenProject
from axon.server.mcp import exposed, router
from axon.server.mcp.convert import parse_prompt_arguments, to_prompt, to_result, to_text, to_tool
from axon.server.mcp.exposed import SendProgress
from axon.turn.context.toolset import legal_name

R = TypeVar("R", bound=BaseModel)
Opener = Callable[[], AbstractAsyncContextManager[OpenProject]]
_STATUS_TOOL = types.Tool(
    name="axon__status",
    description="How a run stands, and its result. Use it after a call that had to wait.",
    input_schema={"type": "object", "properties": {"run_id": {"type": "string"}}, "required": ["run_id"]},
    annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
)


class Handlers:
    """The handlers of one MCP server.

    `opener` gives the project for one request. A server that is `routed` has only the router's one tool.
    """

    def __init__(self, opener: Opener, routed: bool) -> None:
        self._opener = opener
        self._routed = routed

    def server(self) -> Server[Any]:
        return Server(
            "axon",
            version=__version__,
            get_tool_input_schema=lambda name: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )

    @asynccontextmanager
    async def _open_project(self) -> AsyncIterator[OpenProject]:
        """The project for one request. Axon's errors become the protocol's, with the secrets redacted."""
        try:
            async with self._opener() as project:
                try:
                    yield project
                except AxonError as error:
                    raise AxonError(project.secrets.redact(str(error))) from None
        except AxonError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None

    async def _list_tools(self, context: Any, params: object) -> types.ListToolsResult:
        if self._routed:
            schema = Validator(router.Asked).schema
            tool = types.Tool(name=router.NAME, description=router.DESCRIPTION, input_schema=schema)
            return types.ListToolsResult(tools=[tool])
        async with self._open_project() as project:
            items = _items_by_tool_name(project, exposed.RUNNABLE)
            listed = {name: item for name, item in items.items() if item.is_usable and not item.scripts_only}
            tools = [to_tool(project, name, item) for name, item in listed.items()]
            return _redact(project, types.ListToolsResult(tools=[*tools, _STATUS_TOOL]))

    async def _call_tool(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        steps = count(1)

        async def send_progress(message: str) -> None:
            await context.session.report_progress(next(steps), message=message)

        call = _call_router if self._routed else _call_item
        try:
            async with self._open_project() as project:
                return await call(project, params.name, params.arguments or {}, send_progress)
        except MCPError as error:  # The client's model gets to read a result, and not an error of the protocol.
            failure = {"ok": False, "error": error.message}
            return types.CallToolResult(content=[to_text(error.message)], structured_content=failure, is_error=True)

    async def _list_prompts(self, context: Any, params: object) -> types.ListPromptsResult:
        async with self._open_project() as project:
            prompts = [to_prompt(item) for item in exposed.offered_items(project, "prompt") if item.is_usable]
            return _redact(project, types.ListPromptsResult(prompts=prompts))

    async def _get_prompt(self, context: Any, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        async with self._open_project() as project:
            prompts = {item.name: item for item in exposed.offered_items(project, "prompt")}
            item = exposed.find_item(prompts, params.name)
            text = await exposed.render_prompt(item, parse_prompt_arguments(item, params.arguments or {}))
            message = types.PromptMessage(role="user", content=to_text(text))
            return _redact(project, types.GetPromptResult(description=item.description or None, messages=[message]))


async def _call_item(
    project: OpenProject, name: str, args: dict[str, Any], send_progress: SendProgress
) -> types.CallToolResult:
    if name == _STATUS_TOOL.name:
        return to_result(await exposed.summarize_run(str(args.get("run_id", ""))))
    # The call of a tool need not read every script and agent.
    prefix = name.partition("__")[0]
    kinds: tuple[Kind, ...] = exposed.RUNNABLE if prefix in ("", "script", "agent") else ("tool",)
    item = exposed.find_item(_items_by_tool_name(project, kinds), name)
    return to_result(await exposed.run_item(project, item, args, send_progress))


async def _call_router(
    project: OpenProject, name: str, args: dict[str, Any], send_progress: SendProgress
) -> types.CallToolResult:
    try:
        if name != router.NAME:
            raise ValidationError(f"it is the only tool, and there is no {name!r}")
        call = Validator(router.Asked).convert(args)
    except ValidationError as error:
        raise InputError(f"Bad call to {router.NAME}: {error}. See operation=help.") from None
    answer = map_text(await router.answer(project, call, send_progress), project.secrets.redact)
    return types.CallToolResult(
        content=[to_text(as_text(answer))], structured_content=answer, is_error=not answer["ok"]
    )


def _redact(project: OpenProject, result: R) -> R:
    """The result without secrets, which a default or a description may hold."""
    fields = result.model_dump(by_alias=True, exclude_unset=True)
    return result.model_validate(map_text(fields, project.secrets.redact))


def _items_by_tool_name(project: OpenProject, kinds: tuple[Kind, ...]) -> dict[str, Item]:
    """The offered items, each under a name that is legal for a tool and that no other has."""
    items: dict[str, Item] = {}
    for item in exposed.offered_items(project, *kinds):
        name = legal_name(_preferred_name(item))
        while name in items or name == _STATUS_TOOL.name:
            name = legal_name(f"{name}_")
        items[name] = item
    return items


def _preferred_name(item: Item) -> str:
    """A tool goes by its global name, or by its id if another has taken that. The others start with their kind."""
    if item.kind != "tool":
        return f"{item.kind}.{item.name.replace('/', '.')}"
    return item.name if item.state == "shadowed" else item.names[1]
