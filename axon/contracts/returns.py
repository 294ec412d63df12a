"""A function's declared return type, which checks its results and restores them from JSON."""

import inspect
from collections import abc
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any, get_args, get_origin

from axon.contracts.parameters import evaluate
from axon.contracts.validator import Schema, Validator
from axon.core.errors import ConfigError
from axon.core.json import to_jsonable


class Returns:
    """A function's return type. One that is missing, or that cannot be read at run time, lets anything through."""

    def __init__(self, function: Any) -> None:
        self._validator: Validator | None = None
        with suppress(Exception):
            kind = _result_type(function)
            if kind is not Any:
                self._validator = Validator(kind)

    @property
    def kind(self) -> Any:
        return self._validator.kind if self._validator else Any

    @property
    def schema(self) -> Schema:
        with suppress(ConfigError):
            return self._validator.schema if self._validator else {}
        return {}

    def check(self, value: object) -> None:
        if self._validator:
            self._validator.check(value)

    def decode(self, data: Any) -> Any:
        """The value that stored `data` stands for. It is a copy, since `data` is shared with the log."""
        copy = to_jsonable(data)
        return self._validator.convert(copy) if self._validator else copy


class ReturnsCache:
    """The `Returns` of functions that are made again and again, as a lambda in a loop is."""

    def __init__(self) -> None:
        self._known: dict[tuple[CodeType, int], tuple[Returns, object]] = {}

    def of(self, function: Any) -> Returns:
        plain = function.__func__ if isinstance(function, MethodType) else function
        if not isinstance(plain, FunctionType) or hasattr(plain, "__wrapped__"):
            return Returns(function)
        annotation = plain.__annotations__.get("return")
        key = plain.__code__, id(annotation)
        if key not in self._known:
            self._known[key] = Returns(function), annotation  # Kept, so that no other object gets its id.
        return self._known[key][0]


def _result_type(function: Any) -> Any:
    """The type of what a caller gets in the end, once the function has been awaited or iterated."""
    signature = inspect.signature(function)
    if signature.return_annotation is signature.empty:
        return Any
    declared = evaluate(function, {"return": signature.return_annotation})["return"]
    origin = get_origin(declared) or declared
    arguments = get_args(declared) or (Any,)
    if origin in (abc.AsyncIterator, abc.AsyncGenerator, abc.AsyncIterable):  # The last item is the result.
        return Any if arguments[0] is Any else arguments[0] | None
    if origin in (abc.Iterator, abc.Generator):
        return list[arguments[0]]  # type: ignore[valid-type]
    if origin in (abc.Awaitable, abc.Coroutine):
        return arguments[-1]
    if origin in (abc.Iterable, abc.Callable):
        return Any
    return declared
