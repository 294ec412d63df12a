"""Exceptions as data, so that a replay raises what the first run raised."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from axon.core.entries import ErrorInfo
from axon.core.json import to_jsonable

_BYTES = "$bytes"


def dump_error(error: BaseException, depth: int = 3) -> ErrorInfo:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) and depth else ()
    args = error.args
    if isinstance(error, OSError) and error.filename is not None:
        args = (*args, error.filename)
    return ErrorInfo(
        tuple(_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)),
        error.message if isinstance(error, BaseExceptionGroup) else str(error),
        [] if members else [_frozen(arg) for arg in args],
        {name: _frozen(value) for name, value in vars(error).items() if not name.startswith("__")},
        dump_error(error.__cause__, depth - 1) if error.__cause__ and depth else None,
        tuple(dump_error(member, depth - 1) for member in members),
    )


def as_recorded(error: Exception) -> Exception:
    """What a replay would raise, so that a first run behaves no differently. It keeps the traceback."""
    return load_error(dump_error(error)).with_traceback(error.__traceback__)


def _frozen(value: object) -> Any:
    """A failed command's output is bytes, which JSON would turn into Base64 text."""
    return {_BYTES: value.decode("latin-1")} if isinstance(value, bytes) else to_jsonable(value)


def _thawed(value: Any) -> Any:
    return value[_BYTES].encode("latin-1") if isinstance(value, dict) and value.keys() == {_BYTES} else value


def load_error(fault: ErrorInfo) -> Exception:
    """As the nearest of its classes that is loaded and can be made. Nothing is imported for it."""
    if fault.members:
        return ExceptionGroup(fault.message, [load_error(member) for member in fault.members])
    for kind in filter(None, map(_find, fault.types)):
        if error := _make(kind, fault):
            error.__cause__ = load_error(fault.cause) if fault.cause else None
            return error
    return Exception(fault.message)


def _make(kind: type[Exception], fault: ErrorInfo) -> Exception | None:
    error: Any
    attributes = {name: _thawed(value) for name, value in fault.attributes.items()}
    with suppress(Exception):
        vars(error := kind(*map(_thawed, fault.args))).update(attributes)
        if str(error) == fault.message:
            return error  # type: ignore[no-any-return]
    with suppress(Exception):  # Its constructor takes something other than its `args`.
        vars(error := kind.__new__(kind)).update(attributes)
        error.args = (fault.message,)
        str(error)
        return error  # type: ignore[no-any-return]
    return None


def _name(kind: type) -> str:
    return f"{kind.__module__.partition('-run')[0]}:{kind.__qualname__}"  # A script's module is named anew each run.


def _find(name: str) -> type[Exception] | None:
    """Every run of a script has classes of its own, so the running code's come first."""
    module, _, path = name.partition(":")
    frames = (frame.f_globals for frame, _ in traceback.walk_stack(None))
    homes = [*(names for names in frames if str(names.get("__name__")).partition("-run")[0] == module)]
    homes += [vars(sys.modules[each]) for each in (module, f"{module}-run") if each in sys.modules]
    for names in homes:
        if isinstance(kind := names.get(path), type) and issubclass(kind, Exception):
            return kind
    return next((kind for kind in reversed(list(_subclasses(Exception))) if _name(kind) == name), None)


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)
