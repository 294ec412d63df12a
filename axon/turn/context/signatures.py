"""Tools as Python signatures, for a model that writes code."""

from typing import Any

from axon.contracts.tool import Tool
from axon.core.messages import ToolDefinition

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_RULES = """Run Python. You get back what it prints, and the value of its last expression.
Do a task's loops, filters and sums in one piece of code, and print only what you need to see.
Variables last until your final answer.

It is a subset of Python, with no yield, del or @property, and few modules: asyncio, json, re, math and datetime are \
there. It has no files, network or sleep, and its clock stands still. The functions below are your only way out. \
Await them, or run several with asyncio.gather. They take and return plain JSON values, and raise RuntimeError."""


def offer(tools: dict[str, Tool], offers: tuple[ToolDefinition, ...]) -> ToolDefinition:
    signatures = [_signature(each, tools[each.name]) for each in offers]
    schema = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
    return ToolDefinition("run_code", "\n\n".join([_RULES, *signatures]), schema)


def _signature(offer: ToolDefinition, tool: Tool) -> str:
    required = offer.schema.get("required", ())
    fields = {name: field if isinstance(field, dict) else {} for name, field in offer.schema["properties"].items()}
    parameters = [
        f"{name}: {spell(field)}" + ("" if name in required else f" = {field.get('default')!r}")
        for name, field in fields.items()
    ]
    notes = [f"{name}: {field['description']}" for name, field in fields.items() if "description" in field]
    doc = "\n".join(filter(None, [offer.description, *notes])).replace("\n", "\n    ")
    body = f'\n    """{doc}"""' if doc else " ..."
    return f"async def {offer.name}({', '.join(parameters)}) -> {spell(tool.returns.schema, result=True)}:{body}"


def spell(schema: Any, result: bool = False) -> str:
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
