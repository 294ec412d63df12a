"""The fixed list of classes that are made by calling them with stored arguments."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime, time, timezone
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from axon.runs.durable.values.arrays import ARRAY_CODECS
from axon.runs.durable.values.codec import Codec
from axon.runs.durable.values.problems import BadPart

_FACTORIES = (bool, int, float, str, tuple, list, dict, set, Counter, OrderedDict, deque, Decimal)
_FACTORY_BY_NAME = {factory.__name__: factory for factory in _FACTORIES}


def _text(value: object) -> tuple[str]:
    return (str(value),)


def _nothing(value: object) -> tuple[()]:
    return ()


def _split_clock(value: time | datetime) -> tuple[Any, ...]:
    return value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold


def _join_clock(kind: Any, text: str, zone: Any, fold: int) -> Any:
    return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _split_timezone(zone: timezone) -> tuple[Any, ...]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return (offset,) if name == timezone(offset).tzname(None) else (offset, name)


def _split_zone_info(zone: Any) -> tuple[str]:
    if zone.key is None:
        raise BadPart("has a time zone that was read from a file, which cannot be stored")
    return (zone.key,)


def _split_defaultdict(value: defaultdict[Any, Any]) -> tuple[Any, ...]:
    factory: Any = value.default_factory
    if factory is not None and factory not in _FACTORIES:
        raise BadPart("is a `defaultdict` with a factory of its own, which cannot be stored (`dict(...)` of it can)")
    return factory and factory.__name__, dict(value)


def _join_defaultdict(kind: Any, factory: str | None, items: dict[Any, Any]) -> Any:
    return kind(factory and _FACTORY_BY_NAME[factory], items)


_PATHS = ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
_ADDRESSES = [f"IPv{version}{what}" for version in (4, 6) for what in ("Address", "Network", "Interface")]
_CODECS = (
    Codec("builtins", "bytearray", lambda value: [bytes(value)]),
    Codec("builtins", "complex", attrgetter("real", "imag")),
    Codec("builtins", "range", attrgetter("start", "stop", "step")),
    Codec("collections", "OrderedDict", lambda value: [dict(value.items())]),
    Codec("collections", "defaultdict", _split_defaultdict, _join_defaultdict),
    Codec("collections", "deque", lambda value: [list(value), value.maxlen]),
    Codec("datetime", "date", _text, lambda kind, text: kind.fromisoformat(text)),
    Codec("datetime", "datetime", _split_clock, _join_clock),
    Codec("datetime", "time", _split_clock, _join_clock),
    Codec("datetime", "timedelta", attrgetter("days", "seconds", "microseconds")),
    Codec("datetime", "timezone", _split_timezone),
    Codec("decimal", "Decimal", _text),
    Codec("fractions", "Fraction", attrgetter("numerator", "denominator")),
    Codec("re", "Pattern", attrgetter("pattern", "flags"), lambda _, *parts: re.compile(*parts)),
    Codec("time", "struct_time", lambda value: [(*value, value.tm_zone, value.tm_gmtoff)]),
    Codec("types", "MappingProxyType", lambda value: [dict(value)]),
    Codec("types", "SimpleNamespace", lambda value: [vars(value)], lambda kind, fields: kind(**fields)),
    Codec("uuid", "UUID", _text),
    Codec("zoneinfo", "ZoneInfo", _split_zone_info),
    *(Codec("pathlib", name, _text) for name in _PATHS),
    *(Codec("ipaddress", name, _text) for name in _ADDRESSES),
    Codec("dateutil.tz", "tzlocal", _nothing),
    Codec("dateutil.tz", "tzoffset", lambda zone: [zone.tzname(None), zone.utcoffset(None)]),
    Codec("dateutil.tz", "tzutc", _nothing),
    Codec("msgspec", "Raw", lambda value: [bytes(value)]),
    Codec("msgspec", "UnsetType", _nothing, lambda _: msgspec.UNSET),
    Codec("pydantic_core", "MultiHostUrl", _text),
    Codec("pydantic_core", "TzInfo", lambda zone: [zone.utcoffset(None).total_seconds()]),
    Codec("pydantic_core", "Url", _text),
    *ARRAY_CODECS,
)
CODEC_BY_TAG = {codec.tag: codec for codec in _CODECS}


@lru_cache(maxsize=256)
def codec_for(kind: type) -> Codec | None:
    return next((codec for codec in _CODECS if codec.handles(kind)), None)
