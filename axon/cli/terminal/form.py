"""Asks at a terminal for a value that fits a JSON Schema."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import UNSET

from axon.cli.parsing.flag_schema import alternatives, is_switch, types_of
from axon.contracts.validator import Schema, StoredSchemaValidator, ValidationError
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.terminal import one_line
from axon.runtime.parked.answers import read_typed

_TYPE_WORDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "y or n", "any": "text"}


class Form:
    """Asks for a flat object field by field, and for any other value in one line. It asks again until that fits.

    Args:
        read_line: Shows a prompt. It returns what was typed, or None at the end of input.
        complain: Shows why that does not fit.
    """

    def __init__(self, read_line: Callable[[str], Awaitable[str | None]], complain: Callable[[str], None]) -> None:
        self._read_line = read_line
        self._complain = complain

    async def fill(self, schema: Schema) -> Any:
        """Returns the value, or None at the end of input."""
        try:
            if _is_flat_object(schema):
                return await self._read_fields(schema)
            return await self._read_value(f"Answer ({_describe(schema)})", schema, is_optional=False)
        except EOFError:
            return None

    async def _read_fields(self, schema: Schema) -> dict[str, Any]:
        while True:
            values = {}
            for name, field in schema["properties"].items():
                is_optional = name not in schema.get("required", ())
                value = await self._read_value(_label(name, field, is_optional), field, is_optional=is_optional)
                if value is not UNSET:
                    values[name] = value
            if self._fits(schema, values):
                return values

    async def _read_value(self, label: str, schema: Schema, *, is_optional: bool) -> Any:
        """An empty line gives UNSET for an optional value."""
        while (line := await self._read_line(f"  {one_line(label)}: ")) is not None:
            if is_optional and not line:
                return UNSET
            value = read_typed({"type": "boolean"} if is_switch(schema) else schema, line)
            if not line and {"type": "null"} in schema.get("anyOf", ()):
                value = None
            if self._fits(schema, value):
                return value
        raise EOFError

    def _fits(self, schema: Schema, value: Any) -> bool:
        try:
            StoredSchemaValidator(schema).convert(value)
        except ValidationError as error:
            self._complain(f"That does not fit: {str(error).removesuffix(' - at `$`')}.")
            return False
        return True


def _is_flat_object(schema: Schema) -> bool:
    fields = schema.get("properties", {}).values()
    return bool(fields) and not any("object" in types_of(field) for field in fields)


def _label(name: str, field: Schema, is_optional: bool) -> str:
    """Such as "seats, How many are needed (a whole number; Enter for 2)"."""
    hint = _describe(field)
    if is_optional:
        default = field.get("default")
        hint += "; optional" if default in (None, "") else f"; Enter for {clip(as_text(default), 40)}"
    about = f", {clip(field['description'])}" if "description" in field else ""
    return f"{name}{about} ({hint})"


def _describe(schema: Schema) -> str:
    """What to type for a value."""
    return " or ".join(map(_describe_member, alternatives(schema)))


def _describe_member(schema: Schema) -> str:
    if "enum" in schema:
        return clip(" or ".join(map(as_text, schema["enum"])), 400)
    return schema.get("format") or _TYPE_WORDS.get(schema.get("type", "any")) or f"JSON: {clip(as_text(schema), 400)}"
