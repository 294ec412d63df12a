"""The JSON form of any value. A tool's result has a fuller one, in `contracts/results.py`."""

import os
import re
from collections.abc import Callable, Sequence
from types import CoroutineType
from typing import Any

import msgspec

from axon.core import tables
from axon.core.errors import ConfigError


def simplify(value: Any, otherwise: Callable[[Any], str] = str) -> Any:
    """A built-in value that stands for one that msgspec cannot encode. Replay digests rest on it, so it is fixed."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, CoroutineType):
        value.close()
        raise ConfigError(f"{value.__qualname__}(...) was never awaited. Put `await` before it.")
    if hasattr(type(value), "model_dump"):
        try:
            return value.model_dump(mode="json")
        except (ValueError, RuntimeError, TypeError):
            # It holds what pydantic has no JSON for, such as bytes that are not text.
            return value.model_dump()
    if hasattr(type(value), "tolist"):
        return value.tolist()
    for builtin in (str, int, float):
        if isinstance(value, builtin):
            return builtin(value)
    if hasattr(type(value), "items"):
        return dict(value.items())
    if hasattr(value, "__len__") and hasattr(value, "__iter__"):
        return list(value)
    return otherwise(value)


def _simplify_with_labels(value: Any) -> Any:
    """As `simplify`, but a table keeps the names of its columns and its rows."""
    if tables.is_instance(value, "pandas", "Series"):
        return with_unique_keys(list(value.items())) if tables.row_labels(value) else simplify(value)
    columns = tables.columns_of(value)
    if columns is not None:
        return with_unique_keys(columns)
    return simplify(value)


def with_unique_keys(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """A JSON object with every pair. A key whose text is taken gets a number, as in `id (2)`."""
    names = [as_text(to_jsonable(key)) if type(key) is not str else key for key, _ in pairs]
    taken = set(names)
    last_numbers: dict[str, int] = {}
    result: dict[str, Any] = {}
    for name, (_, value) in zip(names, pairs, strict=True):
        key = name
        while key in result or (key != name and key in taken):
            last_numbers[name] = last_numbers.get(name, 1) + 1
            key = f"{name} ({last_numbers[name]})"
        result[key] = value
    return result


_ENCODER = msgspec.json.Encoder(enc_hook=simplify)
_LABELLING_ENCODER = msgspec.json.Encoder(enc_hook=_simplify_with_labels)


def to_json(value: object, *, labels: bool = False) -> bytes:
    encoder = _LABELLING_ENCODER if labels else _ENCODER
    try:
        return encoder.encode(value)
    except UnicodeEncodeError:  # Lone surrogates, as in a file name that is not UTF-8.
        builtins = msgspec.to_builtins(value, enc_hook=encoder.enc_hook)
        return encoder.encode(map_text(builtins, lambda text: text.encode(errors="replace").decode()))


def to_jsonable(value: object, *, labels: bool = False) -> Any:
    """A copy of `value` made of dicts, lists and scalars. What JSON cannot hold, such as a cycle, is text.

    With `labels`, a table keeps its row labels and column names. That is for a result that no declared type shapes.
    """
    try:
        return msgspec.json.decode(to_json(value, labels=labels))
    except (TypeError, ValueError, RecursionError):
        from pprint import pformat

        return pformat(value, depth=20, width=1 << 30, sort_dicts=False)


def canonical(value: object) -> str:
    """The same text for equal values, wherever this process keeps them and however it orders a set."""

    def describe(part: Any) -> Any:
        described = simplify(part)
        is_repr = not isinstance(part, str) and isinstance(described, str) and described == repr(part)
        return re.sub(r" at 0x[0-9a-f]+>", ">", described) if is_repr else described

    try:
        return msgspec.json.encode(value, enc_hook=describe, order="deterministic").decode()
    except (TypeError, ValueError, RecursionError):
        return as_text(to_jsonable(value))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def map_text(data: Any, change: Callable[[str], str]) -> Any:
    """Plain data with `change` applied to every string in it."""
    top = [data]
    holders: list[Any] = [top]  # Not by recursion, since JSON may nest deeper than Python's calls.
    while holders:
        holder = holders.pop()
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, str):
                holder[key] = change(value)
            elif isinstance(value, dict):
                holder[key] = {change(name) if isinstance(name, str) else name: item for name, item in value.items()}
                holders.append(holder[key])
            elif isinstance(value, list | tuple):
                holder[key] = list(value)
                holders.append(holder[key])
    return top[0]
