"""Adapts a tool's JSON Schema to what a provider takes, since one odd schema fails a whole request.

A rule that cannot be sent is loosened or left out. The gate checks each call against the original.
"""

from typing import Any
from urllib.parse import unquote

from axon.core.json import as_text
from axon.engines.providers import Provider

Schema = dict[str, Any]

# The keywords that hold schemas: one, a list of them, or one for each name. All others hold data.
_HOLDS_ONE = ("items", "contains", "propertyNames", "not", "if", "then", "else")
_HOLDS_ONE_OR_A_FLAG = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_HOLDS_A_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLDS_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")

_REFUSED_AT_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref", "$schema")
_INCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def adapt_schema(schema: Schema, provider: Provider) -> Schema:
    """A copy of the schema of a tool's arguments, in a form that the provider takes."""
    return _Adapter(schema, provider).adapt_root()


class _Adapter:
    """One pass over one schema."""

    def __init__(self, root: Schema, provider: Provider) -> None:
        self._root = root
        self._provider = provider
        self._followed: set[str] = set()  # The references that lead to the node being read.

    def adapt_root(self) -> Schema:
        root = self._flatten(self._root)
        for keyword in _REFUSED_AT_ROOT:
            root.pop(keyword, None)
        root["type"] = "object"
        return self._adapt(root)

    # The root, which must be one plain object

    def _flatten(self, node: Any) -> Schema:
        """An object's schema, with the properties of all that it combines or refers to."""
        if not isinstance(node, dict):
            return {"properties": {}}
        properties = node.get("properties")
        flat = node | {"properties": dict(properties) if isinstance(properties, dict) else {}}
        parts = [self._flatten(part) for part in _list_at(node, "allOf")]
        reference = node.get("$ref")
        if isinstance(reference, str) and reference not in self._followed:
            self._followed.add(reference)
            parts.append(self._flatten(self._resolve(reference)))
            self._followed.remove(reference)
        for keyword in ("anyOf", "oneOf"):
            if branches := _list_at(node, keyword):
                parts.append(_union([self._flatten(branch) for branch in branches]))
        for part in parts:
            _absorb(flat, part)
        return flat

    def _resolve(self, reference: str) -> Any:
        """What a reference points at in the original, or None."""
        start, *steps = unquote(reference).split("/")
        node: Any = self._root if start == "#" else None
        for step in steps:
            if isinstance(node, list):
                node = {str(index): member for index, member in enumerate(node)}
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node

    # Every node

    def _adapt(self, original: Any) -> Schema:
        if not isinstance(original, dict):  # Providers take no `true` or `false` for a schema.
            return {}
        reference = original.get("$ref")
        if isinstance(reference, str) and not self._stays_valid(reference):
            return self._inline(reference, original)
        node = _in_current_draft(original)
        self._adapt_members(node)
        self._leave_out_unknown(node)
        if node.get("type") == "array" or "array" in _list_at(node, "type"):
            node.setdefault("items", {})
        return node

    def _stays_valid(self, reference: str) -> bool:
        """Whether a reference is to the root or a definition. Any other place may move or go."""
        holder = reference.rpartition("/")[0]
        known = self._provider.keywords
        is_definition = holder in ("#/$defs", "#/definitions") and (known is None or holder.removeprefix("#/") in known)
        return reference == "#" or (is_definition and self._resolve(reference) is not None)

    def _inline(self, reference: str, node: Schema) -> Schema:
        """A node with its reference's target in it. Going only one deep keeps the schema finite and small."""
        rest = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
        target = self._resolve(reference)
        if self._followed or not isinstance(target, dict):
            return self._adapt(rest)
        self._followed.add(reference)
        inlined = self._adapt(target | rest)
        self._followed.remove(reference)
        return inlined

    def _adapt_members(self, node: Schema) -> None:
        for keyword, value in node.items():
            if keyword in _HOLDS_A_LIST and isinstance(value, list):
                node[keyword] = [self._adapt(member) for member in value]
            elif keyword in _HOLDS_NAMED and isinstance(value, dict):
                node[keyword] = {name: self._adapt(member) for name, member in value.items()}
            elif keyword in _HOLDS_ONE or (keyword in _HOLDS_ONE_OR_A_FLAG and isinstance(value, dict)):
                node[keyword] = self._adapt(value)

    def _leave_out_unknown(self, node: Schema) -> None:
        """Removes what the provider does not know, and says what it can of it in other keywords."""
        formats = self._provider.formats
        if formats is not None and node.get("format") not in formats:
            node.pop("format", None)
        known = self._provider.keywords
        unknown = [] if known is None else [keyword for keyword in node if keyword not in known]
        for keyword in unknown:
            value = node.pop(keyword)
            if keyword in _INCLUSIVE_BOUNDS:
                node.setdefault(_INCLUSIVE_BOUNDS[keyword], value)
            elif keyword == "const":
                node["enum"] = [value]
            elif keyword == "oneOf":
                node.setdefault("anyOf", value)
            elif keyword == "prefixItems" and isinstance(value, list):
                further_items = [node["items"]] if node.get("items") else []
                node["items"] = _any_of([*value, *further_items])
        if self._provider.string_enums and not all(isinstance(value, str) for value in _list_at(node, "enum")):
            choices = f"One of {as_text(node.pop('enum'))}."
            node["description"] = f"{node.get('description', '')} {choices}".strip()


def _in_current_draft(original: Schema) -> Schema:
    """A copy of a node, with the forms of older drafts of JSON Schema rewritten as 2020-12 has them."""
    node = dict(original)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        node["items"] = node.pop("additionalItems", {})
    if not isinstance(node.get("required", []), list):
        del node["required"]
    for exclusive, inclusive in _INCLUSIVE_BOUNDS.items():
        if isinstance(node.get(exclusive), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and inclusive in node:
                node[exclusive] = node.pop(inclusive)
    return node


def _union(branches: list[Schema]) -> Schema:
    """One object's schema that takes the properties of any branch. Its description says which go together."""
    options: dict[str, list[Any]] = {}
    for branch in branches:
        for name, schema in branch["properties"].items():
            options.setdefault(name, []).append(schema)
    required_lists = [_list_at(branch, "required") for branch in branches]
    required = [name for name in required_lists[0] if all(name in names for names in required_lists)]
    union = {"properties": {name: _any_of(schemas) for name, schemas in options.items()}, "required": required}
    if all(len(names) > len(required) for names in required_lists):
        choices = "; or ".join(" and ".join(map(str, names)) for names in required_lists)
        union["description"] = f"Give {choices}."
    return union


def _absorb(whole: Schema, part: Schema) -> None:
    """Adds to an object's schema the properties, requirements and description of another that it must fit."""
    properties = whole["properties"]
    for name, schema in part["properties"].items():
        known = properties.setdefault(name, schema)
        if isinstance(known, dict) and isinstance(schema, dict):
            properties[name] = schema | known
    if required := _distinct([*_list_at(whole, "required"), *_list_at(part, "required")]):
        whole["required"] = required
    if "description" in part:
        whole["description"] = f"{whole.get('description', '')} {part['description']}".strip()


def _any_of(schemas: list[Any]) -> Any:
    options = _distinct(schemas)
    if len(options) > 1:
        return {"anyOf": options}
    return options[0] if options else {}


def _distinct(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _list_at(node: Schema, keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []
