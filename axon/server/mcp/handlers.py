"""The protocol's requests, in both forms. The SDK does the framing."""

import base64
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from itertools import count
from typing import Any, TypeVar

import mcp_types as types
import msgspec
from mcp.server.lowlevel.server import Server
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from axon import __version__
from axon.contracts.validator import ValidationError, Validator
from axon.core.errors import AxonError, InputError
from axon.core.json import as_text, map_text, to_jsonable
from axon.core.media import as_attachment
from axon.devtools.inventory import Item
from axon.runtime.open_project import OpenProject
from axon.server.mcp import exposed, router
from axon.turn.context.toolset import legal_name
from axon.views.summary import Summary

R = TypeVar("R", bound=BaseModel)
Opener = Callable[[], AbstractAsyncContextManager[OpenProject]]
STATUS = "axon__status"
_STATUS = types.Tool(
    name=STATUS,
    description="How a run stands, and its result. Use it after a call that had to wait for approval.",
    input_schema={"type": "object", "properties": {"run_id": {"type": "string"}}, "required": ["run_id"]},
    annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
)


class Handlers:
    def __init__(self, opener: Opener, routed: bool) -> None:
        """`opener` gives the project for one request."""
        self._opener, self._routed = opener, routed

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
    async def _project(self) -> AsyncIterator[OpenProject]:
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
            return types.ListToolsResult(
                tools=[types.Tool(name=router.NAME, description=router.DESCRIPTION, input_schema=schema)]
            )
        async with self._project() as project:
            usable = [_tool(project, name, item) for name, item in _by_alias(project).items() if item.is_usable]
            return _hidden(project, types.ListToolsResult(tools=[*usable, _STATUS]))

    async def _call_tool(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        args, steps = params.arguments or {}, count(1)

        async def progress(message: str) -> None:
            await context.session.report_progress(next(steps), message=message)

        try:
            async with self._project() as project:
                if self._routed:
                    return await _route(project, params.name, args, progress)
                if params.name == STATUS:
                    return _result(await exposed.status(str(args.get("run_id", ""))))
                item = exposed.pick(_by_alias(project, params.name), params.name)
                return _result(await exposed.run(project, item, args, progress))
        except MCPError as error:  # As a result, which the client's model gets to read.
            failure = {"ok": False, "error": error.message}
            return types.CallToolResult(content=[_text(error.message)], structured_content=failure, is_error=True)

    async def _list_prompts(self, context: Any, params: object) -> types.ListPromptsResult:
        async with self._project() as project:
            prompts = []
            for item in (each for each in exposed.offered(project, "prompt") if each.is_usable):
                schema = exposed.schema_of(item)
                names = [types.PromptArgument(name=n, required=n in schema["required"]) for n in schema["properties"]]
                prompts.append(types.Prompt(name=item.name, description=item.description or None, arguments=names))
            return _hidden(project, types.ListPromptsResult(prompts=prompts))

    async def _get_prompt(self, context: Any, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        async with self._project() as project:
            item = exposed.pick({item.name: item for item in exposed.offered(project, "prompt")}, params.name)
            fields = exposed.schema_of(item).get("properties", {})
            args = {name: _variable(text, fields.get(name, {})) for name, text in (params.arguments or {}).items()}
            message = types.PromptMessage(role="user", content=_text(await exposed.render(project, item, args)))
            return _hidden(project, types.GetPromptResult(description=item.description or None, messages=[message]))


async def _route(
    project: OpenProject, name: str, args: dict[str, Any], progress: exposed.Progress
) -> types.CallToolResult:
    try:
        if name != router.NAME:
            raise ValidationError(f"it is the only tool, and there is no {name!r}")
        asked = Validator(router.Asked).convert(args)
    except ValidationError as error:
        raise InputError(f"Bad call to {router.NAME}: {error}. See operation=help.") from None
    found = map_text(await router.answer(project, asked, progress), project.secrets.redact)
    return types.CallToolResult(content=[_text(as_text(found))], structured_content=found, is_error=not found["ok"])


def _hidden(project: OpenProject, result: R) -> R:
    """A default or a description may hold a secret."""
    return result.model_validate(map_text(result.model_dump(by_alias=True, exclude_unset=True), project.secrets.redact))


def _by_alias(project: OpenProject, wanted: str | None = None) -> dict[str, Item]:
    """A tool goes by its global name, or by its id if that is not its own. The others start with their kind."""
    kind = (wanted or "").partition("__")[0]
    found: dict[str, Item] = {}
    for item in exposed.offered(project, *(exposed.RUNNABLE if kind in ("", "script", "agent") else ["tool"])):
        name = item.name if item.state == "shadowed" else item.names[1]
        alias = legal_name(name if item.kind == "tool" else f"{item.kind}.{item.name.replace('/', '.')}")
        while alias in found or alias == STATUS:
            alias = legal_name(f"{alias}_")
        found[alias] = item
    return found


def _tool(project: OpenProject, name: str, item: Item) -> types.Tool:
    """With no hints, a client takes a tool for one that may do anything."""
    hints, about = None, item.description or f"The {item.kind} {item.name}."
    if item.effect and item.effect != "undeclared":
        hints = types.ToolAnnotations(
            read_only_hint=not item.effect.startswith("write"),
            destructive_hint=item.effect.startswith("write"),
            idempotent_hint=(item.contract or {})["idempotent"],
            open_world_hint=item.effect.endswith("external"),
        )
    about += " It needs a person's approval." * (item.verdict == "ask")
    schema = project.secrets.redact_schema(exposed.schema_of(item))
    return types.Tool(name=name, description=about, input_schema=schema, annotations=hints)


def _result(summary: Summary) -> types.CallToolResult:
    output, printed = summary.output, [_text(summary.stdout)] if summary.stdout else []
    if summary.status != "succeeded":
        facts = {key: getattr(summary, key) for key in ("status", "error", "run_id", "approvals")}
        said = [*printed, _text(summary.error or f"The run is {summary.status}.")]
        return types.CallToolResult(content=[*said], structured_content=facts, is_error=summary.status != "running")
    parts = output if isinstance(output, list) and any(map(as_attachment, output)) else [output]
    content = [*printed, *(_part(part) for part in parts if part is not None or not printed)]
    is_data = isinstance(output, dict) and not as_attachment(output)
    return types.CallToolResult(content=content, structured_content=to_jsonable(output) if is_data else None)


def _part(data: object) -> Any:
    if not (file := as_attachment(data)):
        return _text(as_text(data))
    encoded = base64.b64encode(file.data).decode()
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=encoded, mime_type=file.media_type)
    blob = types.BlobResourceContents(uri="attachment:///file.pdf", mime_type=file.media_type, blob=encoded)
    return types.EmbeddedResource(resource=blob)


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text)


def _variable(text: str, field: dict[str, Any]) -> Any:
    """The protocol has only text. A list, an object, or what stands in for a default that is no text, is JSON."""
    if text.lstrip()[:1] in ("[", "{") if "default" not in field else not isinstance(field["default"], str | None):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text
