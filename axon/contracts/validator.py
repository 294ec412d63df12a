"""Validators, which give a type's JSON Schema and convert values to it."""

import dataclasses
import sys
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import PurePath
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from axon.core.errors import ConfigError, clip, suggest
from axon.core.json import to_jsonable

Schema = dict[str, Any]


class ValidationError(ValueError):
    """A value does not fit its type. Callers say whose mistake that is."""


class Validator:
    """Checks and converts the values of one type, and gives its JSON Schema.

    msgspec does the work, as it loads in no time. pydantic steps in for what msgspec cannot check.
    """

    def __init__(self, kind: Any, schema: Schema | None = None) -> None:
        """A given `schema` is shown in place of the type's own."""
        self.kind = kind
        self._given_schema = schema
        needs_pydantic = _mentions_pydantic(kind, set()) or not _fits_msgspec(kind)
        self._adapter = _pydantic_adapter(kind) if needs_pydantic else None

    def convert(self, value: object) -> Any:
        """`value` as the type. It is lenient, and takes "3" for 3."""
        if self._adapter is not None:
            return _convert_with_pydantic(self._adapter, value)
        try:
            return msgspec.convert(value, self.kind, strict=False, dec_hook=_convert_custom)
        except msgspec.ValidationError as error:
            raise ValidationError(str(error)) from None

    def check(self, value: object) -> None:
        """Raises unless `value` is of the type. Unlike `convert`, it does not take "3" for 3."""
        if self._adapter is not None:
            self.convert(value)
            return
        try:
            msgspec.convert(value, self.kind, dec_hook=_convert_custom)
        except TypeError:  # A protocol or the like, which `isinstance` cannot test.
            pass
        except msgspec.ValidationError as error:
            try:  # A stand-in, such as NumPy's integer, is as good as what it turns into.
                msgspec.convert(to_jsonable(value), self.kind, dec_hook=_convert_custom)
            except msgspec.ValidationError:
                raise ValidationError(str(error)) from None

    def forbid_unknown_fields(self, value: object) -> None:
        """Raises for a misspelt field, which `convert` would drop. A pydantic model decides that for itself."""
        if self._adapter is None and isinstance(value, dict | list) and self.kind is not Any:
            with suppress(ConfigError):
                _forbid_unknown_fields(value, self.schema)

    @cached_property
    def schema(self) -> Schema:
        """The type's JSON Schema. It is self-contained, as several providers reject `$ref`."""
        if self._given_schema is not None:
            return self._given_schema
        try:
            if self._adapter is None:
                schema = msgspec.json.schema(self.kind, schema_hook=_custom_schema)
            else:
                schema = self._adapter.json_schema()
        except (TypeError, RuntimeError):
            raise ConfigError(f"The type {self.kind} has no JSON form") from None
        inlined: Schema = _inline_refs(schema, schema.pop("$defs", {}), ())
        return inlined


class StoredSchemaValidator(Validator):
    """Stands in for the validator of a type that this process does not have. It checks JSON against its schema."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(Any, schema)

    def convert(self, value: object) -> Any:
        """`value` as it is, if it fits."""
        from jsonschema import Draft202012Validator
        from jsonschema.exceptions import best_match
        from referencing import Registry

        # With a registry of its own, it fetches no address that a schema names.
        checker = Draft202012Validator(
            self.schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER
        )
        data: Any = value
        if error := best_match(checker.iter_errors(data)):
            raise ValidationError(f"{clip(error.message, 400)} - at `{error.json_path}`")
        return value


def validator_for(kind: Any) -> Validator:
    """The validator of a type. It is built only once if the type lasts as long as the process.

    Any other type is not kept, since a script's class holds on to all of that script's globals.
    """
    if not _is_permanent(kind):
        return Validator(kind)
    return _cached_validator(kind, repr(kind))


@lru_cache(256)
def _cached_validator(kind: Any, spelling: str) -> Validator:
    """`spelling` tells apart types that are equal but have different schemas, such as `int | str` and `str | int`."""
    return Validator(kind)


def _is_permanent(kind: Any) -> bool:
    """Whether the type is made only of constants, and of what imported modules define."""
    if kind is None or kind is Ellipsis or kind is NoneType or type(kind) in (str, int, bool):
        return True
    if origin := get_origin(kind):
        return all(map(_is_permanent, (origin, *get_args(kind))))
    module = sys.modules.get(getattr(kind, "__module__", ""))
    is_imported = getattr(module, "__spec__", None) is not None  # A script's module is made anew for each run.
    return is_imported and getattr(module, getattr(kind, "__name__", ""), None) is kind


def _pydantic_adapter(kind: Any) -> Any:
    import pydantic

    try:
        return pydantic.TypeAdapter(kind)
    except pydantic.PydanticUserError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"Values of the type {kind} cannot be checked: {reason}") from None


def _convert_with_pydantic(adapter: Any, value: object) -> Any:
    import pydantic

    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError as error:
        with suppress(pydantic.ValidationError, TypeError):  # A strict model takes a date as text only from JSON.
            return adapter.validate_json(msgspec.json.encode(value))
        problems = [": ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors()[:5]]
        raise ValidationError("; ".join(problems)) from None


def _forbid_unknown_fields(value: object, schema: Schema) -> None:
    """Raises if an object, at any depth of the value, has a field that the schema does not list."""
    if not isinstance(value, dict | list):
        return
    json_type = "object" if isinstance(value, dict) else "array"
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") == json_type]
    if len(options) != 1:  # There is no telling which of them was meant.
        return
    fields = options[0].get("properties")
    item_schema = options[0].get("items") or options[0].get("additionalProperties")
    if fields is not None and isinstance(value, dict):
        for key, item in value.items():
            if key not in fields:
                raise ValidationError(f"unknown field {key!r}. {suggest(str(key), fields)}")
            _forbid_unknown_fields(item, fields[key])
    elif isinstance(item_schema, dict) and item_schema.get("type", "array") in ("object", "array"):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            _forbid_unknown_fields(item, item_schema)


def _convert_custom(kind: type, value: object) -> object:
    """msgspec's hook for converting to a type that it does not know. It checks the result with `isinstance`."""
    return kind(value) if isinstance(value, str) and _is_path(kind) else value


def _custom_schema(kind: type) -> Schema:
    """msgspec's hook for the schema of a type that it does not know."""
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
    """Whether any part of the type is pydantic's. msgspec would silently ignore the constraints of such a part."""
    if id(kind) in seen or not ("pydantic" in sys.modules or "annotated_types" in sys.modules):
        return False
    seen.add(id(kind))
    return _is_pydantic(kind) or any(_mentions_pydantic(part, seen) for part in _parts_of(kind))


def _is_pydantic(kind: Any) -> bool:
    owner = kind if isinstance(kind, type) else type(kind)
    if owner.__module__.startswith(("pydantic", "annotated_types")):
        return True
    return hasattr(owner, "__get_pydantic_core_schema__") or hasattr(owner, "__pydantic_validator__")


def _parts_of(kind: Any) -> list[Any]:
    """What a type is made of: its arguments, an alias's target, and its fields' types and defaults."""
    parts = [*get_args(kind), getattr(kind, "__value__", None)]
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or is_typeddict(kind)):
        parts += get_type_hints(kind, include_extras=True).values()
    if dataclasses.is_dataclass(kind):
        parts += [field.default for field in dataclasses.fields(kind)]
    return parts


def _inline_refs(node: Any, definitions: Schema, within: tuple[str, ...]) -> Any:
    """Replaces each `$ref` by its target. A type that holds itself is spelled out once."""
    if isinstance(node, list):
        return [_inline_refs(item, definitions, within) for item in node]
    if not isinstance(node, dict):
        return node
    reference = node.get("$ref")
    if isinstance(reference, str):
        name = reference.rpartition("/")[2]
        if name in within:
            return {"type": "object", "description": f"Another {name}"}
        rest = {key: value for key, value in node.items() if key != "$ref"}
        return _inline_refs(definitions[name] | rest, definitions, (*within, name))
    # A discriminator's mapping points into the definitions, which are gone.
    dropped = "discriminator" if "anyOf" in node or "oneOf" in node else None
    inlined = {key: _inline_refs(value, definitions, within) for key, value in node.items() if key != dropped}
    if "type" not in node and _is_list_of_text(node.get("enum")):
        inlined["type"] = "string"
    return inlined


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
