"""Conversions between Axon's items and summaries and the types of MCP."""

import base64
from contextlib import suppress
from typing import Any

import mcp_types as types
import msgspec

from axon.core.json import as_text, to_jsonable
from axon.core.media import as_attachment
from axon.devtools.inventory import Item
from axon.runtime.open_project import OpenProject
from axon.server.mcp.exposed import UNDER_WAY, schema_of
from axon.views.summary import Summary


def to_tool(project: OpenProject, name: str, item: Item) -> types.Tool:
    description = item.description or f"The {item.kind} {item.name}."
    if item.verdict in ("ask", "confirm"):
        description += " It needs a person's approval."
    schema = project.secrets.redact_schema(schema_of(item))
    return types.Tool(name=name, description=description, input_schema=schema, annotations=_hints(item))


def _hints(item: Item) -> types.ToolAnnotations | None:
    """What a declared effect tells the client. With no hints, it takes a tool for one that may do anything."""
    if not item.effect or item.effect == "undeclared":
        return None
    writes = item.effect.startswith("write")
    return types.ToolAnnotations(
        read_only_hint=not writes,
        destructive_hint=writes,
        idempotent_hint=(item.contract or {})["idempotent"],
        open_world_hint=item.effect.endswith("external"),
    )


def to_prompt(item: Item) -> types.Prompt:
    schema = schema_of(item)
    arguments = [types.PromptArgument(name=name, required=name in schema["required"]) for name in schema["properties"]]
    return types.Prompt(name=item.name, description=item.description or None, arguments=arguments)


def parse_prompt_arguments(item: Item, arguments: dict[str, str]) -> dict[str, Any]:
    """The values of a prompt's variables. The protocol has only text, so other values come as JSON."""
    variables = schema_of(item).get("properties", {})
    values: dict[str, Any] = dict(arguments)
    for name, text in arguments.items():
        if _is_meant_as_json(text, variables.get(name, {})):
            with suppress(msgspec.DecodeError, RecursionError):
                values[name] = msgspec.json.decode(text)
    return values


def _is_meant_as_json(text: str, variable: dict[str, Any]) -> bool:
    if "default" in variable:
        return not isinstance(variable["default"], str | None)
    return text.lstrip().startswith(("[", "{"))


def to_result(summary: Summary) -> types.CallToolResult:
    """A run as a tool's result: what it printed, and then its output or its error."""
    content: list[Any] = [to_text(summary.stdout)] if summary.stdout else []
    if summary.status != "succeeded":
        content.append(to_text(summary.error or f"The run is {summary.status}."))
        state: dict[str, object] = {
            "status": summary.status,
            "error": summary.error,
            "run_id": summary.run_id,
            "approvals": summary.approvals,
        }
        if summary.waits:
            state["waits"] = to_jsonable(summary.waits)
        return types.CallToolResult(content=content, structured_content=state, is_error=summary.status not in UNDER_WAY)

    output = summary.output
    has_files = isinstance(output, list) and any(map(as_attachment, output))
    parts = output if has_files else [output]
    # An output of None is worth saying only if there is nothing else.
    content += [_to_content(part) for part in parts if part is not None or not summary.stdout]
    is_object = isinstance(output, dict) and not as_attachment(output)
    return types.CallToolResult(content=content, structured_content=to_jsonable(output) if is_object else None)


def _to_content(data: object) -> types.TextContent | types.ImageContent | types.EmbeddedResource:
    file = as_attachment(data)
    if not file:
        return to_text(as_text(data))
    encoded = base64.b64encode(file.data).decode()
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=encoded, mime_type=file.media_type)
    blob = types.BlobResourceContents(uri="attachment:///file.pdf", mime_type=file.media_type, blob=encoded)
    return types.EmbeddedResource(resource=blob)


def to_text(text: str) -> types.TextContent:
    return types.TextContent(text=text)
