"""An event's data as JSON that says just what the sender gave, and is the same in every process."""

import copy
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn
from uuid import UUID

import msgspec

from axon.core.errors import InputError, TooLarge, clip
from axon.core.json import as_text, to_json

_WRITTEN_AS_TEXT = (date, time, timedelta, Decimal, UUID, bytes, bytearray)


def to_event_data(name: str, data: object, largest: int) -> Any:
    """Plain data for the event `name`, of `largest` bytes at most. It raises for what JSON would change or lose."""
    try:
        plain = _Converter(name, largest).convert(data, "data")
    except RecursionError:
        raise InputError(f"The event {name!r} was not sent: its data holds itself, or is nested too deeply.") from None
    size = len(to_json(plain))
    if size > largest:
        raise _too_large(name, f"{size:,}", largest)
    return plain


def _too_large(name: str, size: str, largest: int) -> TooLarge:
    return TooLarge(
        f"The event {name!r} has {size} bytes of data, and may have {largest:,}. "
        "Store the data elsewhere, and send its name.",
        public=f"The event has over {largest:,} bytes of data. Send less.",
    )


class _Converter:
    """Converts the data of one event. `path` is where a value is, such as `data['rows'][2].price`."""

    def __init__(self, name: str, largest: int) -> None:
        self._largest = largest
        self._name = name
        self._parts = 0

    def convert(self, value: Any, path: str) -> Any:
        self._parts += 1
        if self._parts > self._largest:
            raise _too_large(self._name, f"over {self._largest:,}", self._largest)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Enum):
            return self.convert(value.value, path)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._refuse(path, f"is {value}, which JSON does not have")
        if isinstance(value, str | os.PathLike):
            return self._text(os.fsdecode(value), path)
        if isinstance(value, _WRITTEN_AS_TEXT):
            return self._as_text(value, path)
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        if isinstance(value, Set):
            return sorted((self.convert(member, f"a member of {path}") for member in value), key=_order)
        if isinstance(value, Sequence):
            return [self.convert(item, f"{path}[{index}]") for index, item in enumerate(value)]
        return self._object(value, path)

    def _text(self, text: str, path: str) -> str:
        try:
            return text.encode().decode()
        except UnicodeEncodeError:
            self._refuse(path, "is text that is not valid Unicode")

    def _as_text(self, value: Any, path: str) -> Any:
        try:
            return msgspec.to_builtins(value)
        except TypeError:  # A library's subclass, which may hold more.
            self._refuse_type(value, path)

    def _mapping(self, mapping: Mapping[Any, Any], path: str) -> dict[str, Any]:
        converted = {}
        for key, item in mapping.items():
            plain_key = self.convert(key, f"a key of {path}")
            if not isinstance(plain_key, str | int | float) or isinstance(plain_key, bool):
                self._refuse(path, f"has the key {clip(repr(key), 60)}, which is neither text nor a number")
            text = as_text(plain_key)
            if text in converted:
                self._refuse(path, f"has two keys that are both {clip(text, 60)!r} in JSON")
            converted[text] = self.convert(item, f"{path}[{clip(text, 60)!r}]")
        return converted

    def _object(self, value: Any, path: str) -> Any:
        kind = type(value)
        if isinstance(value, msgspec.Struct):  # Its class says how its fields are named and laid out.
            converted = copy.copy(value)
            for name, item in self._fields(value, value.__struct_fields__, path).items():
                msgspec.structs.force_setattr(converted, name, item)
            return msgspec.to_builtins(converted)
        if dataclasses.is_dataclass(kind):
            return self._fields(value, [field.name for field in dataclasses.fields(kind)], path)
        if hasattr(kind, "__attrs_attrs__"):
            return self._fields(value, [field.name for field in kind.__attrs_attrs__], path)
        if hasattr(kind, "model_dump"):
            return self.convert(self._dump(value, path), path)
        package = kind.__module__.partition(".")[0]
        if package == "numpy" and hasattr(kind, "tolist"):
            return self.convert(value.tolist(), path)
        if package == "ipaddress" or kind.__module__.startswith(("pydantic.networks", "pydantic_core")):  # An address.
            return str(value)
        return self._refuse_type(value, path)

    def _fields(self, record: object, names: Sequence[str], path: str) -> dict[str, Any]:
        values = {name: getattr(record, name) for name in names}
        return {
            name: self.convert(item, f"{path}.{name}") for name, item in values.items() if item is not msgspec.UNSET
        }

    def _dump(self, model: Any, path: str) -> Any:
        """Its own JSON would have null for NaN, stars for a secret, and a set in this process's order."""
        try:
            return model.model_dump(by_alias=True)
        except (TypeError, ValueError) as error:
            self._refuse(path, f"cannot be dumped ({clip(str(error))})")

    def _refuse_type(self, value: object, path: str) -> NoReturn:
        self._refuse(path, f"is of type {type(value).__name__}, which has no JSON form")

    def _refuse(self, path: str, problem: str) -> NoReturn:
        raise InputError(
            f"The event {self._name!r} was not sent: {path} {problem}. Send plain data, a dataclass or a model.",
            public="The event's data has no JSON form.",
        )


def _order(member: Any) -> tuple[float, bytes]:
    """Numbers go by their size, and all else by its JSON."""
    return member if isinstance(member, int | float) else math.inf, to_json(member)
