"""How a script's or tool's parameter looks as a flag: its spelling, and the JSON Schema of its value."""

from typing import Any

from axon.contracts.parameters import Parameter
from axon.contracts.validator import Schema, Validator
from axon.core.errors import ConfigError


def flag_name(parameter_name: str) -> str:
    return f"--{parameter_name.strip('_').replace('_', '-')}"


def schema_of(parameter: Parameter) -> Schema:
    """Returns a parameter's schema. One with no annotation takes the type of its default."""
    if parameter.shape.kind is Any and type(parameter.default) in (str, int, float):
        return Validator(type(parameter.default)).schema
    try:
        return parameter.shape.schema
    except ConfigError:
        return {}


def alternatives(schema: Schema) -> list[Schema]:
    """Returns the members of a union, or else the schema itself. Null is left out."""
    members = schema.get("anyOf") or schema.get("oneOf") or [schema]
    return [member for member in members if member.get("type") != "null"]


def types_of(schema: Schema) -> set[str]:
    return {member.get("type", "any") for member in alternatives(schema)}


def is_switch(schema: Schema) -> bool:
    return types_of(schema) == {"boolean"}


def is_repeatable(schema: Schema) -> bool:
    return types_of(schema) == {"array"}
