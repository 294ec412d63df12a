"""Plain data as a settings type, with errors that name the key, its place and the remedy."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from axon.core.errors import ConfigError, clip, suggest
from axon.core.settings import Settings

S = TypeVar("S", bound=Struct)
Keys = tuple[str, ...]


def parse(data: object, kind: type[S], where: Callable[[Keys], str], keys: Keys = ()) -> S:
    """`data` as a `kind`. An error starts with `where(keys)`, the place of the key at fault."""
    fields, values = _fields(kind), {}
    for key, value in _table(data, where, keys).items():
        if key not in fields:
            if keys and key in Settings.__struct_fields__ and kind.__module__ == Settings.__module__:
                remedy = "It is a top-level key: move it above the first [table]."
            else:
                remedy = suggest(str(key), fields)
            path = (*keys, str(key))
            raise ConfigError(f"{where(path)}: unknown key {'.'.join(path)!r}. {remedy}")
        values[key] = _value(value, fields[key], where, (*keys, key))
    return kind(**values)


@cache
def _fields(kind: type[Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _table(data: object, where: Callable[[Keys], str], keys: Keys) -> Mapping[str, object]:
    if not isinstance(data, Mapping):
        raise ConfigError(f"{where(keys)}: {'.'.join(keys) or 'this'} must be a table of keys and values.")
    return data


def _in_item(where: Callable[[Keys], str], number: int, keys: Keys) -> str:
    """The key of a list of tables stands once above each of them."""
    return where(keys[:1] * number + keys)


def _examples(kind: Any) -> Iterator[str]:
    if isinstance(kind, Meta) and kind.description:
        yield kind.description
    for part in get_args(kind):
        yield from _examples(part)


def _is_struct(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _value(value: object, kind: Any, where: Callable[[Keys], str], keys: Keys) -> object:
    if _is_struct(kind):
        return parse(value, kind, where, keys)
    if get_origin(kind) is dict and _is_struct(item := get_args(kind)[1]):
        tables = _table(value, where, keys)
        return {name: parse(table, item, where, (*keys, name)) for name, table in tables.items()}
    if get_origin(kind) is tuple and _is_struct(item := get_args(kind)[0]):
        if not isinstance(value, list):
            raise ConfigError(f"{where(keys)}: {keys[-1]} is a list of tables. Head each with [[{keys[-1]}]].")
        return tuple(parse(table, item, partial(_in_item, where, at), keys) for at, table in enumerate(value))
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        shown = "this value" if keys[-1] in ("api_key", "headers", "env") else clip(repr(value), 80)
        remedy = f"{error}."
        if isinstance(value, str) and "`array" in remedy:
            items = '", "'.join(item.strip() for item in clip(value, 80).split(", "))
            remedy = f'Write a list: ["{items}"].'
        elif isinstance(value, str) and (wanted := re.match(r"Expected `(bool|int|float)", remedy)):
            remedy = f"Write {'true or false' if wanted[1] == 'bool' else 'a number'}, with no quotes."
        for option in (kind, *get_args(kind)):
            if get_origin(option) is Literal:
                remedy = suggest(str(value), get_args(option))
        if example := next(_examples(kind), None):
            remedy = f"Write {'a list of them, each' if get_origin(kind) is tuple else 'it'} like {example}."
        raise ConfigError(f"{where(keys)}: {'.'.join(keys)} cannot be {shown}. {remedy}") from None
