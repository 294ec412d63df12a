"""One validator for each type, which gives both its JSON Schema and its conversion."""

import dataclasses
import sys
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import Any, cast, get_args, get_type_hints, is_typeddict

import msgspec

from axon.core.errors import ConfigError, suggest
from axon.core.json import to_jsonable

Schema = dict[str, Any]


class ValidationError(ValueError):
    """A value does not fit its type. Callers say whose mistake that is."""


class Validator:
    """msgspec does the work, as it loads in no time. pydantic steps in for what msgspec cannot check."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._adapter: Any = None
        if _mentions_pydantic(kind, set()) or not _fits_msgspec(kind):
            import pydantic

            try:
                self._adapter = pydantic.TypeAdapter(kind)
            except pydantic.PydanticUserError as error:
                reason = str(error).partition("\n")[0]
                raise ConfigError(f"Values of the type {kind} cannot be checked: {reason}") from None

    def convert(self, value: object) -> Any:
        if self._adapter is None:
            try:
                return msgspec.convert(value, self.kind, strict=False, dec_hook=_build)
            except msgspec.ValidationError as error:
                raise ValidationError(str(error)) from None
        import pydantic

        try:
            return self._adapter.validate_python(value)
        except pydantic.ValidationError as error:
            with suppress(pydantic.ValidationError, TypeError):  # A strict model takes a date as text only from JSON.
                return self._adapter.validate_json(msgspec.json.encode(value))
            faults = [": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors()[:5]]
            raise ValidationError("; ".join(faults)) from None

    def check(self, value: object) -> None:
        """Unlike `convert`, it does not take "3" for 3."""
        if self._adapter is not None:
            self.convert(value)
            return
        try:
            msgspec.convert(value, self.kind, dec_hook=_build)
        except TypeError:  # A protocol or the like, which `isinstance` cannot test.
            pass
        except msgspec.ValidationError as error:
            try:  # A stand-in, such as NumPy's integer, is as good as what it turns into.
                msgspec.convert(to_jsonable(value), self.kind, dec_hook=_build)
            except msgspec.ValidationError:
                raise ValidationError(str(error)) from None

    def forbid_unknown_fields(self, value: object) -> None:
        """A misspelt field would be dropped, and its default used. A pydantic model decides that for itself."""
        if self._adapter is None and isinstance(value, dict | list) and self.kind is not Any:
            with suppress(ConfigError):
                _refuse_strays(value, self.schema)

    @cached_property
    def schema(self) -> Schema:
        """Self-contained, as several providers reject `$ref`."""
        try:
            if self._adapter is None:
                schema = msgspec.json.schema(self.kind, schema_hook=_describe)
            else:
                schema = self._adapter.json_schema()
        except (TypeError, RuntimeError):
            raise ConfigError(f"The type {self.kind} has no JSON form") from None
        inlined: Schema = _inline(schema, schema.pop("$defs", {}), ())
        return inlined


validator_for = lru_cache(256)(Validator)


def _refuse_strays(value: object, schema: Schema) -> None:
    wanted = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else None
    options = [option for option in schema.get("anyOf", [schema]) if wanted and option.get("type") == wanted]
    if len(options) != 1:
        return
    fields, each = options[0].get("properties"), options[0].get("items") or options[0].get("additionalProperties")
    if fields is not None and isinstance(value, dict):
        for key, item in value.items():
            if key not in fields:
                raise ValidationError(f"unknown field {key!r}. {suggest(str(key), fields)}")
            _refuse_strays(item, fields[key])
    elif isinstance(each, dict) and each.get("type", "array") in ("object", "array"):
        for item in value.values() if isinstance(value, dict) else cast(list[object], value):
            _refuse_strays(item, each)


def _build(kind: type, value: object) -> object:
    """For the types that msgspec does not know. It checks what this returns with `isinstance`."""
    return kind(value) if isinstance(value, str) and _is_path(kind) else value


def _describe(kind: type) -> Schema:
    if _is_path(kind):
        return {"type": "string", "format": "path"}
    if kind is object:
        return {}
    raise NotImplementedError


def _is_path(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def _fits_msgspec(kind: Any) -> bool:
    try:
        msgspec.json.Decoder(kind)
    except TypeError:
        return False
    return True


def _mentions_pydantic(kind: Any, seen: set[int]) -> bool:
    """msgspec would pass over pydantic's limits without a word."""
    if id(kind) in seen or not ("pydantic" in sys.modules or "annotated_types" in sys.modules):
        return False
    seen.add(id(kind))
    owner = kind if isinstance(kind, type) else type(kind)
    if owner.__module__.startswith(("pydantic", "annotated_types")) or any(
        hasattr(owner, mark) for mark in ("__get_pydantic_core_schema__", "__pydantic_validator__")
    ):
        return True
    parts = [*get_args(kind), getattr(kind, "__value__", None)]
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or is_typeddict(kind)):
        parts += get_type_hints(kind, include_extras=True).values()
    if dataclasses.is_dataclass(kind):
        parts += [field.default for field in dataclasses.fields(kind)]
    return any(_mentions_pydantic(part, seen) for part in parts)


def _inline(node: Any, definitions: Schema, within: tuple[str, ...]) -> Any:
    """Replaces each `$ref` by its target. A type that holds itself is spelled out once."""
    if isinstance(node, list):
        return [_inline(item, definitions, within) for item in node]
    if not isinstance(node, dict):
        return node
    if isinstance(reference := node.get("$ref"), str):
        name = reference.rpartition("/")[2]
        if name in within:
            return {"type": "object", "description": f"Another {name}"}
        rest = {key: value for key, value in node.items() if key != "$ref"}
        return _inline(definitions[name] | rest, definitions, (*within, name))
    # A discriminator's mapping points into the definitions, which are gone.
    dropped = "discriminator" if "anyOf" in node or "oneOf" in node else None
    inlined = {key: _inline(value, definitions, within) for key, value in node.items() if key != dropped}
    if "type" not in node and isinstance(options := node.get("enum"), list):
        if all(isinstance(option, str) for option in options):
            inlined["type"] = "string"
    return inlined
