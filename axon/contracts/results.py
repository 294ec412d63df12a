"""A tool's result as a model and the log get it: JSON that either keeps each part, or says that it is left out."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from io import IOBase
from itertools import islice
from typing import Any

import msgspec

from axon.core import tables
from axon.core.json import simplify, to_jsonable, with_unique_keys
from axon.core.tables import is_instance

MAX_ITERATOR_VALUES = 100_000  # An iterator may be endless.


def result_data(value: object, *, consume: bool) -> Any:
    """A copy of `value` made of dicts, lists and scalars.

    Iterators inside it are read only with `consume`, as that uses them up for a caller who gets the value itself.
    """
    with suppress(TypeError, ValueError, RecursionError):
        copy = msgspec.json.decode(msgspec.json.encode(value))
        if copy == value:  # Most results are JSON already.
            return copy
    try:
        return to_jsonable(_Converter(consume).convert(value))
    except RecursionError:
        return to_jsonable(value)


class _Converter:
    """Replaces the parts of a value that `to_jsonable` would lose something of."""

    def __init__(self, consume: bool) -> None:
        self._consume = consume

    def convert(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else _name_of_float(value)
        if isinstance(value, Enum):
            return self.convert(value.value)
        if (fields := _fields_of(value)) is not None:
            return with_unique_keys([(self.convert(key), self.convert(item)) for key, item in fields])
        if isinstance(value, list | tuple | set | frozenset):
            return [self.convert(item) for item in value]
        if (columns := tables.columns_of(value)) is not None:
            return self._convert_table(columns, tables.column_axis(value))
        if isinstance(value, Iterator) and not isinstance(value, IOBase):
            return self._convert_iterator(value)
        return self._convert_other(value)

    def _convert_table(self, columns: list[tables.Column], axis: Any) -> dict[str, Any]:
        names = [self.convert(column.name) for column in columns]
        cells = [self.convert(column.values) for column in columns]
        heading = {} if axis is None else {"column_axis": self.convert(axis)}
        return heading | {"columns": names, "rows": list(zip(*cells, strict=True))}

    def _convert_other(self, value: Any) -> Any:
        """Converts the arrays and scalars of libraries, and at last any object."""
        if is_instance(value, "numpy", "ndarray", "generic"):
            return self.convert(tables.array_values(value))
        if is_instance(value, "pyarrow", "Array", "ChunkedArray"):
            return self.convert(value.to_pylist())
        if is_instance(value, "pyarrow", "Scalar"):
            return self.convert(value.as_py())
        if is_instance(value, "pandas.api.typing", "NAType", "NaTType"):
            return None
        with suppress(TypeError):
            return msgspec.to_builtins(value)  # Bytes, dates, decimals and the like.
        if isinstance(value, datetime):
            return value.isoformat()
        return self.convert(simplify(value, otherwise=_text_of))

    def _convert_iterator(self, iterator: Iterator[Any]) -> Any:
        if not self._consume:
            return f"[... a {type(iterator).__name__}, whose values are left out ...]"
        items = []
        try:
            for item in islice(iterator, MAX_ITERATOR_VALUES + 1):
                items.append(item)
        except Exception as error:
            items.append(f"[... cut: the next value raised {error!r} ...]")
        if len(items) > MAX_ITERATOR_VALUES:
            items[-1] = f"[... cut after {MAX_ITERATOR_VALUES:,} values ...]"
        return self.convert(items)


def _fields_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The names and values in a mapping or a record. None for any other value."""
    kind = type(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(kind, "_fields") and hasattr(kind, "_asdict"):  # A named tuple, or a row of SQLAlchemy's.
        return list(zip(value._fields, value, strict=True))
    if is_instance(value, "sqlite3", "Row"):
        return list(zip(value.keys(), value, strict=True))
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        fields: list[tuple[Any, Any]] = [(config.tag_field, config.tag)] if config.tag_field else []
        fields += zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    elif dataclasses.is_dataclass(kind):
        fields = [(field.name, getattr(value, field.name, msgspec.UNSET)) for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__ if not field.name.startswith("_")]
        fields = [(name, getattr(value, name)) for name in names]
    else:
        return None
    return [(name, item) for name, item in fields if item is not msgspec.UNSET]


def _name_of_float(number: float) -> str:
    """The text for a float that JSON has no number for."""
    if math.isnan(number):
        return "NaN"
    return "Infinity" if number > 0 else "-Infinity"


def _text_of(value: object) -> str:
    """The text of an object that has no JSON form, with a note if that text is not the whole of it."""
    text = str(value)
    if text == object.__repr__(value) or "..." in text or "…" in text:
        return f"{text} [... only the text of this {type(value).__name__} is shown, which may leave parts out ...]"
    return text
