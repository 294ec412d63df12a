"""Parses plain data into a settings type, with errors that name the key, its place and the remedy."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from axon.core.errors import ConfigError, clip, suggest
from axon.core.settings import Settings

S = TypeVar("S", bound=Struct)
Keys = tuple[str, ...]  # The path to a value, such as ("retry", "max_retries").
Where = Callable[[Keys], str]  # Gives the place of a key, such as "axon.toml:4".

_MAY_HOLD_SECRETS = ("api_key", "headers", "env")


def parse(data: object, kind: type[S], where: Where, keys: Keys = ()) -> S:
    """`data` as a `kind`. An error starts with `where(keys)`, the place of the key at fault."""
    fields = _field_types(kind)
    values = {}
    for key, value in _require_table(data, where, keys).items():
        if key not in fields:
            raise _unknown_key(kind, where, (*keys, str(key)))
        values[key] = _parse_value(value, fields[key], where, (*keys, key))
    return kind(**values)


@cache
def _field_types(kind: type[Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _require_table(data: object, where: Where, keys: Keys) -> Mapping[str, object]:
    if not isinstance(data, Mapping):
        raise ConfigError(f"{where(keys)}: {'.'.join(keys) or 'this'} must be a table of keys and values.")
    return data


def _parse_value(value: object, kind: Any, where: Where, keys: Keys) -> object:
    if _is_struct(kind):
        return parse(value, kind, where, keys)
    origin = get_origin(kind)
    if origin is dict and _is_struct(get_args(kind)[1]):
        return _parse_named_tables(value, get_args(kind)[1], where, keys)
    if origin is tuple and _is_struct(get_args(kind)[0]):
        return _parse_list_of_tables(value, get_args(kind)[0], where, keys)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        shown = "this value" if keys[-1] in _MAY_HOLD_SECRETS else clip(repr(value), 80)
        remedy = _remedy(value, kind) or f"{error}."
        raise ConfigError(f"{where(keys)}: {'.'.join(keys)} cannot be {shown}. {remedy}") from None


def _is_struct(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _parse_named_tables(value: object, kind: type[S], where: Where, keys: Keys) -> dict[str, S]:
    tables = _require_table(value, where, keys)
    return {name: parse(table, kind, where, (*keys, name)) for name, table in tables.items()}


def _parse_list_of_tables(value: object, kind: type[S], where: Where, keys: Keys) -> tuple[S, ...]:
    if not isinstance(value, list):
        raise ConfigError(f"{where(keys)}: {keys[-1]} is a list of tables. Head each with [[{keys[-1]}]].")
    return tuple(parse(table, kind, partial(_where_in_list, where, index), keys) for index, table in enumerate(value))


def _where_in_list(where: Where, index: int, keys: Keys) -> str:
    """The place of a key in one of a list of tables. The search has to pass the `[[heading]]` of each earlier one."""
    earlier_headings = keys[:1] * index
    return where(earlier_headings + keys)


def _unknown_key(kind: type[Struct], where: Where, keys: Keys) -> ConfigError:
    key = keys[-1]
    in_settings_table = len(keys) > 1 and kind.__module__ == Settings.__module__
    if in_settings_table and key in Settings.__struct_fields__:
        remedy = "It is a top-level key: move it above the first [table]."
    else:
        remedy = suggest(key, _field_types(kind))
    return ConfigError(f"{where(keys)}: unknown key {'.'.join(keys)!r}. {remedy}")


def _remedy(value: object, kind: Any) -> str | None:
    """What to write in place of a value that does not fit. None if msgspec's own message has to do."""
    if example := next(_examples(kind), None):
        subject = "a list of them, each" if get_origin(kind) is tuple else "it"
        return f"Write {subject} like {example}."
    for option in (kind, *get_args(kind)):
        if get_origin(option) is Literal:
            return suggest(str(value), get_args(option))
    if isinstance(value, str):
        return _remedy_for_text(value, _accepted_types(kind))
    return None


def _remedy_for_text(text: str, accepted: set[Any]) -> str | None:
    if str in accepted:
        return None
    if accepted & {tuple, list}:
        items = '", "'.join(item.strip() for item in clip(text, 80).split(", "))
        return f'Write a list: ["{items}"].'
    if bool in accepted:
        return "Write true or false, with no quotes."
    if accepted & {int, float}:
        return "Write a number, with no quotes."
    return None


def _examples(kind: Any) -> Iterator[str]:
    """The examples of a good value, which a settings type gives as its `description`."""
    if isinstance(kind, Meta) and kind.description:
        yield kind.description
    for part in get_args(kind):
        yield from _examples(part)


def _accepted_types(kind: Any) -> set[Any]:
    """The outermost classes of a type: `tuple` and `NoneType` for `tuple[str, ...] | None`."""
    origin = get_origin(kind)
    if origin is Annotated:
        return _accepted_types(get_args(kind)[0])
    if origin in (Union, UnionType):
        return {accepted for option in get_args(kind) for accepted in _accepted_types(option)}
    return {origin or kind}
