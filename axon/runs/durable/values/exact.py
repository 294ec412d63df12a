"""Stores a value as readable JSON, together with what it takes to get it back exactly."""

import inspect
from abc import ABC
from collections import abc
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from axon.core.entries import ExactValue
from axon.core.errors import ConfigError
from axon.core.json import to_jsonable
from axon.runs.durable.values.classes import ClassFinder, Namespace, display_name
from axon.runs.durable.values.forms import COLLECTION_TAGS, MAX_DEPTH, FormReader, FormWriter, is_json_scalar
from axon.runs.durable.values.problems import BadPart
from axon.runs.durable.values.problems import Unstorable as Unstorable
from axon.runs.durable.values.records import layout_of
from axon.runs.durable.values.standard import codec_for

_JSON_IS_EXACT = ExactValue()
_CONTAINERS = (*COLLECTION_TAGS, dict, abc.Sequence, abc.Mapping, abc.Set, abc.Collection, abc.Iterable)


class _NotPlain(Exception):
    """A value holds something that JSON would change."""


def store_value(value: Any, hint: Any = Any, namespace: Namespace | None = None) -> tuple[Any, ExactValue]:
    """A value's readable JSON, and what makes it exact. One that cannot be stored gives a `problem`.

    Its classes must be found in `hint`, in `namespace` (the script's globals), in the running code or in a module.
    """
    try:
        return _copy_plain(value, MAX_DEPTH), _JSON_IS_EXACT
    except _NotPlain:
        pass
    try:
        exact = ExactValue(form=FormWriter(ClassFinder(hint, namespace)).write(value))
    except BadPart as bad:
        exact = ExactValue(problem=bad.phrase())
    except Exception as error:  # A library could not take its value apart.
        exact = ExactValue(problem=f"the value, a `{display_name(type(value))}`, cannot be stored ({error!r})")
    return _readable(value), exact


def load_value(data: Any, exact: ExactValue, hint: Any = Any, namespace: Namespace | None = None) -> Any:
    """A new copy of what `store_value` was given. It raises `Unstorable` if there can be none."""
    if exact.problem is not None:
        raise Unstorable(exact.problem)
    if exact.form is None:
        return to_jsonable(data) if isinstance(data, dict | list) else data
    try:
        return FormReader(ClassFinder(hint, namespace)).read(exact.form)
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"the stored value no longer fits its type ({error!r})") from error


def annotation_problem(kind: Any) -> str | None:
    """A phrase, if a return annotation shows that its values cannot be stored. None if they may be."""
    try:
        _check_annotation(kind, set())
    except BadPart as bad:
        return bad.phrase()
    return None


def _copy_plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is dict and depth:
        copy = {}
        for key, item in value.items():
            if type(key) is not str or not (key.isascii() or is_json_scalar(key)):
                raise _NotPlain
            copy[key] = item if is_json_scalar(item) else _copy_plain(item, depth - 1)
        return copy
    if kind is list and depth:
        return [item if is_json_scalar(item) else _copy_plain(item, depth - 1) for item in value]
    if is_json_scalar(value):
        return value
    raise _NotPlain


def _readable(value: Any) -> Any:
    try:
        return to_jsonable(value, labels=True)
    except ConfigError:  # A coroutine that was never awaited is the author's mistake.
        raise
    except Exception:  # This JSON is only for people to read, so a failing serializer does not lose the value.
        return f"<{display_name(type(value))}>"


def _check_annotation(hint: Any, seen: set[type]) -> None:
    kind = get_origin(hint) or hint
    arguments = get_args(hint)
    if kind is Annotated:
        _check_annotation(arguments[0], seen)
    elif kind in (Union, UnionType):
        _check_union(arguments, seen)
    elif kind in _CONTAINERS:
        for argument in arguments:
            _check_annotation(argument, seen)
    elif isinstance(kind, type) and kind not in seen:
        if not _may_be_storable(kind):
            raise BadPart(f"is of the type `{display_name(kind)}`, which cannot be stored")
        _check_fields(kind, seen | {kind})


def _check_union(members: tuple[Any, ...], seen: set[type]) -> None:
    problems = []
    for member in members:
        try:
            return _check_annotation(member, seen)
        except BadPart as bad:
            problems.append(bad)
    raise problems[0]


def _check_fields(kind: type, seen: set[type]) -> None:
    layout = layout_of(kind)
    if layout is None or not layout.defaults:
        return
    try:
        hints = get_type_hints(kind)
    except Exception:  # An annotation names something that is not defined here, so only the value will tell.
        return
    for name in layout.defaults:
        try:
            _check_annotation(hints.get(name, Any), seen)
        except BadPart as bad:
            bad.path = f".{name}{bad.path}"
            raise


def _may_be_storable(kind: type) -> bool:
    if kind in (Any, object, NoneType, bool) or issubclass(kind, Enum) or codec_for(kind) or layout_of(kind):
        return True
    is_interface = inspect.isabstract(kind) or getattr(kind, "_is_protocol", False) or ABC in kind.__bases__
    is_made_by_pydantic = hasattr(kind, "__get_pydantic_core_schema__")  # Such as EmailStr, whose values are `str`.
    return is_interface or is_made_by_pydantic or any(map(_may_be_storable, type.__subclasses__(kind)))
