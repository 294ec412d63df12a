"""What a function says that it returns."""

import inspect
from collections import abc
from contextlib import suppress
from typing import Any, get_args, get_origin

from axon.contracts.parameters import evaluate
from axon.contracts.validator import Schema, Validator
from axon.core.errors import ConfigError
from axon.core.json import to_jsonable


class Returns:
    """A function's return type. One that is missing, or that cannot be read at run time, lets anything through."""

    def __init__(self, function: Any) -> None:
        self._shape: Validator | None = None
        with suppress(Exception):
            signature = inspect.signature(function)
            if signature.return_annotation is not signature.empty:
                kind = evaluate(function, {"return": signature.return_annotation})["return"]
                origin, parts = get_origin(kind) or kind, get_args(kind) or (Any,)
                if origin in (abc.AsyncIterator, abc.AsyncGenerator, abc.AsyncIterable):
                    kind = parts[0] | None if parts[0] is not Any else Any
                elif origin in (abc.Iterator, abc.Generator):
                    kind = list[parts[0]]  # type: ignore[valid-type]
                elif origin in (abc.Awaitable, abc.Coroutine):
                    kind = parts[-1]
                self._shape = None if kind is Any or origin in (abc.Iterable, abc.Callable) else Validator(kind)

    @property
    def kind(self) -> Any:
        return self._shape.kind if self._shape else Any

    @property
    def schema(self) -> Schema:
        with suppress(ConfigError):
            return self._shape.schema if self._shape else {}
        return {}

    def check(self, value: object) -> None:
        if self._shape:
            self._shape.check(value)

    def decode(self, data: Any) -> Any:
        """`data` is shared with the log, so the caller gets a copy."""
        return self._shape.convert(to_jsonable(data)) if self._shape else to_jsonable(data)
