"""Checks a call's arguments against an MCP tool's JSON Schema, as leniently as those of a Python tool."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

from jsonschema import Draft202012Validator, validators
from jsonschema import ValidationError as SchemaError
from jsonschema.exceptions import best_match
from referencing import Registry

from axon.contracts.validator import Schema, ValidationError, validator_for
from axon.core.errors import clip
from axon.core.json import to_jsonable

Location = tuple[str | int, ...]  # The keys and indexes that lead from the arguments to one value.
_SCALARS: dict[str, list[type]] = {"integer": [int], "number": [int, float], "boolean": [bool], "null": [type(None)]}


class SchemaValidator:
    """The validator of one tool's arguments."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        # With a registry of its own, it fetches no address that a schema names.
        self._validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def validate(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the server will get them. Raises `ValidationError` if they cannot be made to fit."""
        arguments: dict[str, Any] = to_jsonable(given)
        errors = self._errors(arguments)
        if not errors:
            return given
        # Models write null for an argument that they mean to leave out.
        refused = {str(error.path[0]) for error in errors if error.path}
        for name in refused.difference(self._schema.get("required", ())):
            if arguments[name] is None:
                del arguments[name]
        for location, value in _conversions(self._errors(arguments)).items():
            _assign(arguments, location, value)
        if error := best_match(self._errors(arguments)):
            raise ValidationError(clip(f"{error.json_path[2:]}: {error.message}".removeprefix(": "), 400))
        return arguments

    def _errors(self, arguments: dict[str, Any]) -> list[SchemaError]:
        with suppress(Exception):  # A schema that we cannot read is left to its server.
            return list(self._validator.iter_errors(arguments))
        return []


def _conversions(errors: Iterable[SchemaError]) -> dict[Location, Any]:
    """The values that can be converted to the type that is wanted, such as "3" to 3."""
    found: dict[Location, Any] = {}
    for error in errors:
        if error.context:
            found |= _for_first_alternative(error.context)
        for kind in _wanted_types(error):
            with suppress(ValidationError):
                value = validator_for(kind).convert(error.instance)
                if not isinstance(value, float) or math.isfinite(value):
                    found.setdefault(tuple(error.absolute_path), value)
    return found


def _for_first_alternative(errors: Iterable[SchemaError]) -> dict[Location, Any]:
    """The conversions for the first alternative of an `anyOf` or `oneOf` whose every error has one."""
    alternatives = defaultdict(list)
    for error in errors:
        alternatives[error.schema_path[0] if error.schema_path else None].append(error)
    for its_errors in alternatives.values():
        found = _conversions(its_errors)
        if all(tuple(error.absolute_path) in found or _conversions([error]) for error in its_errors):
            return found
    return {}


def _wanted_types(error: SchemaError) -> list[type]:
    """The types that the value might be converted to, so as to mend this error."""
    if error.validator == "type":
        wanted = cast("str | list[str]", error.validator_value)
        names = [wanted] if isinstance(wanted, str) else wanted
        return [kind for name in names for kind in _SCALARS.get(name, ())]
    if error.validator == "enum":
        options = cast(list[object], error.validator_value)
        return [type(option) for option in options if isinstance(option, int | float)]
    return []


def _assign(holder: Any, location: Location, value: object) -> None:
    for key in location[:-1]:
        holder = holder[key]
    holder[location[-1]] = value
