"""The JSON Schema in a client's `response_format`. Replies are checked against it on the server's event loop."""

from typing import Any, NoReturn

from axon.contracts.validator import Schema
from axon.core.errors import InputError, clip
from axon.core.json import to_json

# These hold once its references are written out.
MAX_SUBSCHEMAS = 1000
MAX_BYTES = 100_000
MAX_DEPTH = 32

# The keywords that hold a schema or a list of them, and those that hold schemas by name.
_SUBSCHEMAS = frozenset(
    "items prefixItems contains additionalProperties propertyNames unevaluatedItems unevaluatedProperties "  # noqa: SIM905
    "anyOf oneOf allOf not if then else contentSchema".split()
)
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_FOR_REFERENCES = ("$defs", "definitions", "$schema", "$id", "$anchor")
# With these, a small schema can take hours to check.
_COSTLY = ("pattern", "patternProperties", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef")


def checked_schema(schema: object, *, is_trusted: bool) -> Schema:
    """A valid schema of a bounded size, with no references, as the schema of an `output=` type is."""
    from jsonschema import Draft202012Validator, SchemaError

    if not isinstance(schema, dict):
        _refuse("is not an object")
    inlined: Schema = _Inliner(schema, is_trusted=is_trusted).inline(schema, within=("#",), depth=0)
    try:
        Draft202012Validator.check_schema(inlined)
    except SchemaError as error:
        _refuse(f"is not valid: {clip(error.message, 200)} - at `{clip(error.json_path, 200)}`")
    return inlined


class _Inliner:
    """Writes out one schema's references, and counts what that comes to."""

    def __init__(self, root: Schema, *, is_trusted: bool) -> None:
        self._root = root
        self._refused_keywords = () if is_trusted else _COSTLY
        self._subschemas = 0
        self._bytes = 0

    def inline(self, node: Any, within: tuple[str, ...], depth: int) -> Any:
        """`within` has the references that led to the node."""
        self._subschemas += 1
        if self._subschemas > MAX_SUBSCHEMAS or depth > MAX_DEPTH:
            _refuse(f"has over {MAX_SUBSCHEMAS:,} parts, or nests over {MAX_DEPTH} deep. Send a smaller one")
        if isinstance(node, list):
            return [self.inline(item, within, depth + 1) for item in node]
        if not isinstance(node, dict):
            return self._counted(node)
        if "$ref" in node:
            return self._follow(node, within, depth)
        return {
            self._counted(keyword): self._inline_keyword(keyword, value, within, depth + 1)
            for keyword, value in node.items()
            if keyword not in _FOR_REFERENCES
        }

    def _inline_keyword(self, keyword: str, value: Any, within: tuple[str, ...], depth: int) -> Any:
        if keyword in self._refused_keywords:
            _refuse(f"has {keyword!r}, which only the operator may send. Leave it out")
        if keyword in _SUBSCHEMAS:
            return self.inline(value, within, depth)
        if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            return {self._counted(name): self.inline(schema, within, depth) for name, schema in value.items()}
        return self._counted(value)

    def _follow(self, node: Schema, within: tuple[str, ...], depth: int) -> Any:
        reference = str(node["$ref"])
        if reference in within:  # A type that holds itself is spelled out once.
            return {"description": self._counted(f"Another {reference.rpartition('/')[2].strip('#') or 'like this'}")}
        rest = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
        return self.inline(self._target(reference) | rest, (*within, reference), depth + 1)

    def _target(self, reference: str) -> Schema:
        document, *path = reference.split("/")
        target: Any = self._root if document == "#" else None
        for name in path:
            target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            _refuse(f"refers to {clip(reference, 80)!r}, which is not in it. Put each definition under $defs")
        return target

    def _counted(self, data: Any) -> Any:
        self._bytes += len(to_json(data))
        if self._bytes > MAX_BYTES:
            _refuse(f"has over {MAX_BYTES:,} bytes. Send a smaller one")
        return data


def _refuse(problem: str) -> NoReturn:
    raise InputError(f"The schema in response_format {problem}.")
