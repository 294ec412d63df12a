"""Takes apart and rebuilds the instances of users' own classes, without running their constructors or validators.

Those are dataclasses, named tuples, the models of attrs, msgspec and pydantic, and subclasses of built-in types.
"""

import dataclasses
import sys
from collections import OrderedDict
from contextlib import suppress
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

import msgspec

from axon.runs.durable.values.classes import display_name
from axon.runs.durable.values.problems import Unstorable

ABSENT: Any = object()  # Stands for a field that has no value, or no default.

# How to get the built-in value out of an instance of a subclass, whatever that overrides.
_CONTENT: dict[type, Any] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    list: list.copy,
    OrderedDict: lambda value: dict(OrderedDict.items(value)),
    dict: lambda value: dict(dict.items(value)),
    set: lambda value: list(set.__iter__(value)),
    frozenset: lambda value: list(frozenset.__iter__(value)),
}
_PYDANTIC_WRAPPERS = ("pydantic.types", "pydantic.networks")  # Where SecretStr, HttpUrl and their like are.
_IMMUTABLE_TYPE = 1 << 8  # The flag of a class that is written in C.


class Layout(NamedTuple):
    """What the instances of a class are made of."""

    base: type  # The built-in type that holds its content, or else `object`.
    defaults: dict[str, Any]  # For each declared field.
    slots: dict[str, MemberDescriptorType]


class State(NamedTuple):
    """All that one instance holds."""

    fields: dict[str, Any]
    attributes: dict[str, Any]  # Those that are not declared as fields.
    content: Any


def slots_of(kind: type) -> dict[str, MemberDescriptorType]:
    """The attributes that a class keeps outside of `__dict__`."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }


def attributes_of(value: object, slots: dict[str, MemberDescriptorType]) -> dict[str, Any]:
    attributes = dict(vars(value)) if type(value).__dictoffset__ else {}
    for name, slot in slots.items():
        with suppress(AttributeError):  # The slot is empty.
            attributes[name] = slot.__get__(value)
    return attributes


def set_attributes(value: object, slots: dict[str, MemberDescriptorType], attributes: dict[str, Any]) -> None:
    """Sets attributes without `__setattr__`, which may validate or be frozen."""
    for name, attribute in attributes.items():
        if name in slots:
            slots[name].__set__(value, attribute)
        else:
            vars(value)[name] = attribute


@lru_cache(maxsize=256)
def layout_of(kind: type) -> Layout | None:
    """None if the instances of this class are not records."""
    base = next((base for base in kind.__mro__ if base in _CONTENT), object)
    defaults = _declared_fields(kind)
    is_wrapper = any(parent.__module__ in _PYDANTIC_WRAPPERS for parent in kind.__mro__)
    if defaults is None and base is object and not is_wrapper:
        return None
    native = [parent for parent in kind.__mro__ if parent.__flags__ & _IMMUTABLE_TYPE and "__new__" in vars(parent)]
    if native[0] is not base and not issubclass(kind, msgspec.Struct):
        return None  # It has state that Python cannot see.
    return Layout(base, defaults or {}, slots_of(kind))


def take_apart(value: Any, layout: Layout) -> State:
    kind = type(value)
    attributes = attributes_of(value, layout.slots)
    attributes.pop("__orig_class__", None)  # `Box[int](1)` leaves this note of its type arguments.
    content = None if layout.base is object else _CONTENT[layout.base](value)
    if _is_named_tuple(kind):
        return State(dict(zip(layout.defaults, content, strict=True)), attributes, None)
    fields = {name: attributes.pop(name, ABSENT) for name in layout.defaults}
    if _is_pydantic(kind):
        attributes["__pydantic_fields_set__"] = sorted(attributes["__pydantic_fields_set__"])
    return State(fields, attributes, content)


def is_cache(kind: type, name: str) -> bool:
    """Whether an attribute is computed again if it is missing."""
    return isinstance(getattr(kind, name, None), cached_property)


def put_together(kind: Any, state: State) -> Any:
    layout = layout_of(kind)
    if layout is None:
        raise Unstorable(f"the class `{display_name(kind)}` is no longer one that can be stored")
    fields = _fit_fields(kind, layout, state.fields)
    attributes = state.attributes
    if issubclass(kind, msgspec.Struct):
        value = _new_struct(kind, fields)
    elif _is_named_tuple(kind):
        value = tuple.__new__(kind, fields.values())
    else:
        value = _new(kind, layout.base, state.content)
        attributes = fields | attributes
    if _is_pydantic(kind):
        attributes["__pydantic_fields_set__"] = set(attributes["__pydantic_fields_set__"])
    set_attributes(value, layout.slots, attributes)
    return value


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_pydantic(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def _declared_fields(kind: Any) -> dict[str, Any] | None:
    """The default of each field. One that a factory makes does not count, since it may differ on each replay."""
    if issubclass(kind, msgspec.Struct):
        names = kind.__struct_fields__
        given = dict(zip(reversed(names), reversed(kind.__struct_defaults__), strict=False))
        return {name: _constant(given.get(name, ABSENT)) for name in names}
    if _is_pydantic(kind):
        return {name: _constant(field.default) for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: _constant(field.default) for field in dataclasses.fields(kind)}
    if _is_named_tuple(kind):
        return {name: _constant(getattr(kind, "_field_defaults", {}).get(name, ABSENT)) for name in kind._fields}
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: _constant(field.default) for field in kind.__attrs_attrs__}
    return None


def _constant(default: Any) -> Any:
    return default if default is None or isinstance(default, str | int | float | bytes | tuple) else ABSENT


def _fit_fields(kind: type, layout: Layout, stored: dict[str, Any]) -> dict[str, Any]:
    """The stored fields in the class's present order, with the defaults of those that it has gained since."""
    for name in stored:
        if name not in layout.defaults:
            raise Unstorable(f"the class `{display_name(kind)}` no longer has the stored field `{name}`")
    for name, default in layout.defaults.items():
        if name not in stored and default is ABSENT:
            raise Unstorable(
                f"the class `{display_name(kind)}` has a new field `{name}`, which needs a default such as None"
            )
    return {name: value for name, value in (layout.defaults | stored).items() if value is not ABSENT}


def _new(kind: type, base: Any, content: Any) -> Any:
    if base is object:
        return object.__new__(kind)
    if base not in (list, dict, OrderedDict, set):
        return base.__new__(kind, content)
    value = base.__new__(kind)
    if base is OrderedDict:  # Its `__init__` would call the subclass's `__setitem__`.
        for key, item in content.items():
            base.__setitem__(value, key, item)
    else:
        base.__init__(value, content)
    return value


def _new_struct(kind: Any, fields: dict[str, Any]) -> Any:
    """Only its constructor can make a Struct, so one with a `__post_init__` starts as a subclass that has none."""
    if not hasattr(kind, "__post_init__"):
        return kind(**fields)
    value = _without_post_init(kind)(**fields)
    vars(object)["__class__"].__set__(value, kind)
    return value


@lru_cache(maxsize=256)
def _without_post_init(kind: Any) -> Any:
    return type(kind)(kind.__name__, (kind,), {"__post_init__": lambda self: None})
