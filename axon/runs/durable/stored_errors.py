"""Exceptions as data, so that a replay raises what the first run raised."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from axon.core.entries import ErrorInfo
from axon.core.json import to_jsonable

_BYTES_KEY = "$bytes"


def dump_error(error: BaseException, depth: int = 3) -> ErrorInfo:
    """An exception's stored form, with its causes and a group's members down to `depth`."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) and depth else ()
    args = error.args
    if isinstance(error, OSError) and error.filename is not None:
        args = (*args, error.filename)
    return ErrorInfo(
        types=tuple(_class_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)),
        message=error.message if isinstance(error, BaseExceptionGroup) else str(error),
        args=[] if members else [_dump_value(arg) for arg in args],
        attributes={name: _dump_value(value) for name, value in vars(error).items() if not name.startswith("__")},
        cause=dump_error(error.__cause__, depth - 1) if error.__cause__ and depth else None,
        members=tuple(dump_error(member, depth - 1) for member in members),
    )


def load_error(info: ErrorInfo) -> Exception:
    """The exception again, as the nearest of its classes that is loaded and can be made. Nothing is imported."""
    if info.members:
        return ExceptionGroup(info.message, [load_error(member) for member in info.members])
    for name in info.types:
        kind = _find_class(name)
        error = _instantiate(kind, info) if kind else None
        if error:
            error.__cause__ = load_error(info.cause) if info.cause else None
            return error
    return Exception(info.message)


def as_recorded(error: Exception) -> Exception:
    """What a replay would raise, so that a first run behaves no differently. It keeps the traceback."""
    return load_error(dump_error(error)).with_traceback(error.__traceback__)


def _dump_value(value: object) -> Any:
    if isinstance(value, bytes):  # Such as a failed command's output, which JSON would turn into Base64 text.
        return {_BYTES_KEY: value.decode("latin-1")}
    return to_jsonable(value)


def _load_value(data: Any) -> Any:
    if isinstance(data, dict) and data.keys() == {_BYTES_KEY}:
        return data[_BYTES_KEY].encode("latin-1")
    return data


def _instantiate(kind: type[Exception], info: ErrorInfo) -> Exception | None:
    attributes = {name: _load_value(value) for name, value in info.attributes.items()}
    with suppress(Exception):
        error = kind(*map(_load_value, info.args))
        vars(error).update(attributes)
        if str(error) == info.message:
            return error
    with suppress(Exception):  # Its constructor takes something other than its `args`.
        error = kind.__new__(kind)
        vars(error).update(attributes)
        error.args = (info.message,)
        str(error)  # This raises if its `__str__` needs something that was not stored.
        return error
    return None


def _class_name(kind: type) -> str:
    return f"{_stable_module_name(kind.__module__)}:{kind.__qualname__}"


def _stable_module_name(module: str) -> str:
    """A script's module is named anew for each run, with a suffix that starts with `-run`."""
    return module.partition("-run")[0]


def _find_class(name: str) -> type[Exception] | None:
    module, _, qualified_name = name.partition(":")
    for namespace in _namespaces(module):
        kind = namespace.get(qualified_name)
        if isinstance(kind, type) and issubclass(kind, Exception):
            return kind
    namesakes = [kind for kind in _subclasses(Exception) if _class_name(kind) == name]
    return namesakes[-1] if namesakes else None


def _namespaces(module: str) -> Iterator[dict[str, Any]]:
    """The globals of a module. Every run of a script has classes of its own, so the running code's come first."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if _stable_module_name(str(frame.f_globals.get("__name__"))) == module:
            yield frame.f_globals
    for name in (module, f"{module}-run"):
        if name in sys.modules:
            yield vars(sys.modules[name])


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)
