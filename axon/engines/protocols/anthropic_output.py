"""The Anthropic Messages protocol: the subset of JSON Schema that its structured output can enforce."""

from typing import Any

Schema = dict[str, Any]

# Anthropic's limits, each over the whole schema.
MAX_OPTIONAL_PROPERTIES = 24
MAX_UNIONS = 16
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


class _NotExpressible(Exception):
    """The subset could hold the model to less than the schema allows, such as an empty object for a `dict`."""


def output_schema(schema: Schema) -> Schema | None:
    """`schema` in the subset, or None if it has no such form.

    Constraints such as `minimum` are left out. The prompt holds the original, and the reply is checked against that.
    """
    converter = _Converter(schema.get("$defs", {}))
    try:
        converted = converter.convert(schema, within=())
    except _NotExpressible:
        return None
    if converter.optional_properties > MAX_OPTIONAL_PROPERTIES or converter.unions > MAX_UNIONS:
        return None
    return converted


class _Converter:
    """Converts one schema, with its references written out, and counts what Anthropic limits."""

    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self.optional_properties = 0
        self.unions = 0

    def convert(self, node: Schema | bool, within: tuple[str, ...]) -> Schema:
        """One node in the subset. `within` names the definitions that it is a part of."""
        if not isinstance(node, dict):
            raise _NotExpressible
        converted = self._structure(node, within)
        if "description" in node:
            converted["description"] = node["description"]
        return converted

    def _structure(self, node: Schema, within: tuple[str, ...]) -> Schema:
        if "$ref" in node:
            name = node["$ref"].removeprefix("#/$defs/")
            if name in within or name not in self._definitions:
                raise _NotExpressible
            return self.convert(self._definitions[name], (*within, name))
        if "enum" in node or "const" in node:
            values = node["enum"] if "enum" in node else [node["const"]]
            if any(isinstance(value, dict | list) for value in values):
                raise _NotExpressible
            return {"enum": values}
        if variants := _variants(node):
            self.unions += 1
            return {"anyOf": [self.convert(variant, within) for variant in variants]}
        return self._typed(node, within)

    def _typed(self, node: Schema, within: tuple[str, ...]) -> Schema:
        kind = node.get("type")
        if kind is None or "prefixItems" in node:
            raise _NotExpressible
        if kind == "object":
            return self._object(node, within)
        if kind == "array":
            return {"type": kind, "items": self.convert(node.get("items", True), within)}
        if kind == "string" and node.get("format") in _FORMATS:
            return {"type": kind, "format": node["format"]}
        return {"type": kind}

    def _object(self, node: Schema, within: tuple[str, ...]) -> Schema:
        if not node.get("properties") or node.get("additionalProperties") or "patternProperties" in node:
            raise _NotExpressible
        properties = {name: self.convert(value, within) for name, value in node["properties"].items()}
        required = node.get("required", [])
        self.optional_properties += len(properties.keys() - required)
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _variants(node: Schema) -> list[Schema]:
    """The members of a union, however it is written. Empty for any other node."""
    if isinstance(node.get("type"), list):
        return [node | {"type": kind} for kind in node["type"]]
    return node.get("anyOf") or node.get("oneOf") or []
