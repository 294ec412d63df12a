"""Tools as Python signatures, for a model that writes code."""

from collections.abc import Iterable
from typing import Any

from axon.contracts.tool import Tool
from axon.core.messages import ToolDefinition

RUN_CODE = "run_code"
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_RULES = """Run Python. You get back what it prints, and the value of its last expression.
Do a task's loops, filters and sums in one piece of code, and print only what you need to see.
Variables last until your final answer.

It is a subset of Python, with no yield, del or @property, and few modules: asyncio, json, re, math and datetime are \
there. It has no files, network or sleep, and its clock stands still. The functions below are your only way out. \
Await them, or run several with asyncio.gather. They take and return plain JSON values, and raise RuntimeError."""


def run_code_definition(
    tools: dict[str, Tool], definitions: Iterable[ToolDefinition], spellings: dict[str, str]
) -> ToolDefinition:
    """The one tool of code mode. Its description lists the others as Python functions. Both dicts are by alias."""
    signatures = [_signature(spellings[each.name], each, tools[each.name]) for each in definitions]
    schema = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
    return ToolDefinition(RUN_CODE, "\n\n".join([_RULES, *signatures]), schema)


def _signature(spelling: str, definition: ToolDefinition, tool: Tool) -> str:
    required = definition.schema.get("required", ())
    parameters = []
    doc_lines = [definition.description] if definition.description else []
    for name, schema in definition.schema["properties"].items():
        field = schema if isinstance(schema, dict) else {}
        default = "" if name in required else f" = {field.get('default')!r}"
        parameters.append(f"{name}: {spell(field)}{default}")
        if "description" in field:
            doc_lines.append(f"{name}: {field['description']}")
    doc = "\n".join(doc_lines).replace("\n", "\n    ")
    body = f'\n    """{doc}"""' if doc else " ..."
    returns = spell(tool.returns.schema, result=True)
    return f"async def {spelling}({', '.join(parameters)}) -> {returns}:{body}"


def spell(schema: Any, result: bool = False) -> str:
    """A JSON Schema as a Python type. With `result`, it is the type that code gets back from a call."""
    if not isinstance(schema, dict):
        return "Any"
    if result and "prefixItems" in schema:  # A tuple comes back as a dict if its fields have names.
        return "list | dict"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(spell(option, result) for option in options)
    if "enum" in schema:
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    if schema.get("type") == "array":
        return f"list[{spell(schema.get('items'), result)}]"
    if fields := schema.get("properties"):
        return "{" + ", ".join(f'"{name}": {spell(field, result)}' for name, field in fields.items()) + "}"
    if schema.get("type") == "object":
        return f"dict[str, {spell(schema.get('additionalProperties'), result)}]"
    return _TYPES.get(str(schema.get("type")), "Any")
