"""Exceptions as data, so that a replay raises what the first run raised.

An exception is rebuilt without its constructor. If its class is not loaded, or an attribute could not be stored, it
comes back as a stand-in: a subclass with the same name, which the same `except` clauses catch.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

import msgspec

from axon.core.entries import ErrorInfo
from axon.core.errors import ConfigError
from axon.core.tables import is_instance
from axon.runs.durable.values.classes import ClassFinder, Namespace, belongs_to_a_run, class_name
from axon.runs.durable.values.forms import FormReader, FormWriter
from axon.runs.durable.values.library_errors import HTTP_CODECS, new_validation_error
from axon.runs.durable.values.records import attributes_of, native_base, set_attributes, slots_of

_MAX_CAUSES = 8
_BYTES_KEY = "$bytes"  # How format 1 marks bytes.
_VALIDATION = "$validation"  # Stands beside the attributes, for the title and lines of pydantic's ValidationError.


class _Exact(msgspec.Struct):
    """The content of `ErrorInfo.exact`: the form of each attribute, `args` among them, and the names of the rest."""

    forms: dict[str, Any]
    unstored: list[str]


class _StandIn:
    """A base of every stand-in class."""

    __slots__ = ()


class _Unstored:
    """An attribute of a stand-in that could not be stored.

    Reading it raises no AttributeError, which `getattr` with a default would hide.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, error: BaseException | None, kind: type) -> "_Unstored":
        if error is None:
            return self
        raise ConfigError(
            f"The attribute `{self.name}` of this {kind.__name__} could not be stored for a replay. "
            "Catch the exception inside the step or tool, and return what the script needs from it."
        )

    def __set__(self, error: BaseException, value: object) -> None:
        setattr(type(error), self.name, value)  # Each stand-in has a class of its own.


def dump_error(error: BaseException, namespace: Namespace | None = None) -> ErrorInfo:
    """An exception's stored form, with its causes and a group's members. `namespace` is the script's globals."""
    return _ErrorWriter(ClassFinder(namespace=namespace)).dump(error, _MAX_CAUSES)


def load_error(info: ErrorInfo, namespace: Namespace | None = None) -> Exception:
    """The exception again, as an instance of all of its classes that are loaded. Nothing is imported."""
    return _ErrorReader(ClassFinder(namespace=namespace)).load(info)


def as_recorded(error: Exception, namespace: Namespace | None = None) -> Exception:
    """What a replay would raise, so that a first run behaves no differently. It keeps the traceback."""
    return load_error(dump_error(error, namespace), namespace).with_traceback(error.__traceback__)


def is_instance_of(info: ErrorInfo, *classes: type[BaseException]) -> bool:
    """`isinstance` for a stored exception."""
    return any(kind is BaseException or class_name(kind) in info.types for kind in classes)


class _ErrorWriter(FormWriter):
    """Writes exceptions, whose attributes may also be other exceptions, or HTTP requests and responses."""

    def dump(self, error: BaseException, causes: int) -> ErrorInfo:
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        names = (class_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception))
        return ErrorInfo(
            types=tuple(dict.fromkeys(names)),
            message=error.message if isinstance(error, BaseExceptionGroup) else _message_of(error),
            args=[],
            attributes={},
            cause=self.dump(error.__cause__, causes - 1) if error.__cause__ is not None and causes else None,
            members=tuple(self.dump(member, causes and causes - 1) for member in members),
            exact=msgspec.structs.asdict(self._write_state(error)),
        )

    def write_other(self, value: Any) -> Any:
        if isinstance(value, Exception):
            return ["exception", msgspec.to_builtins(self.dump(value, causes=0))]
        if isinstance(value, type) and self.classes.find(class_name(value)) is value:  # As `decimal` has in `args`.
            return ["class", class_name(value)]
        for codec in HTTP_CODECS.values():
            if codec.handles(type(value)):
                return [codec.tag, *map(self.write, codec.split(value))]
        return super().write_other(value)

    def _write_state(self, error: Any) -> _Exact:
        unstored = [name for name, member in vars(type(error)).items() if isinstance(member, _Unstored)]
        exact = _Exact({}, unstored)
        for name, value in _state_of(error).items():
            if name in unstored:
                continue
            try:
                exact.forms[name] = self.write(value)
            except Exception:
                unstored.append(name)
        return exact


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"  # As a traceback has it.


def _error_slots(kind: type) -> dict[str, MemberDescriptorType]:
    """The slots to store, among them those of built-in classes, such as `errno`."""
    slots = slots_of(kind)
    del slots["__suppress_context__"]
    if issubclass(kind, BaseExceptionGroup):
        del slots["message"], slots["exceptions"]
    if issubclass(kind, AttributeError):
        del slots["obj"]  # It may be any object at all, and is only there for a traceback's suggestions.
    return slots


def _state_of(error: Any) -> dict[str, Any]:
    slots = _error_slots(type(error))
    state = attributes_of(error, slots)
    for name, slot in slots.items():
        # An empty slot of a built-in class reads as None, but one that is set to None shows in the message.
        if slot.__objclass__.__module__ == "builtins" and state.get(name) is None:
            state.pop(name, None)
    if not isinstance(error, BaseExceptionGroup):
        state["args"] = vars(BaseException)["args"].__get__(error)
    if is_instance(error, "pydantic_core", "ValidationError"):
        lines = native_base(type(error)).errors(error)  # A stand-in may hide the method.
        state[_VALIDATION] = (error.title, lines)
    return state


class _ErrorReader(FormReader):
    """Reads what `_ErrorWriter` wrote, and the exceptions of format 1."""

    def load(self, info: ErrorInfo) -> Exception:
        members = [self.load(member) for member in info.members]
        kinds = [kind for name in info.types for kind in self._find(name)]
        if info.exact is None:
            error = ExceptionGroup(info.message, members) if members else _load_format_1(info, kinds)
        else:
            error = self._rebuild(info, kinds, members)
        if info.cause:
            vars(BaseException)["__cause__"].__set__(error, self.load(info.cause))  # Its class may be frozen.
        return error

    def read_other(self, form: list[Any]) -> Any:
        tag, *parts = form
        if tag == "exception":
            return self.load(msgspec.convert(parts[0], ErrorInfo))
        if tag == "class" and (kind := self.classes.find(parts[0])):
            return kind
        if tag in HTTP_CODECS:
            return HTTP_CODECS[tag].build([self.read(part) for part in parts])
        return super().read_other(form)

    def _find(self, name: str) -> list[type[Exception]]:
        """The class of this name. A library may have made several, as botocore does for each session."""
        kind = self.classes.find(name)
        if kind is not None and issubclass(kind, Exception):
            return [kind]
        namesakes = (kind for kind in _subclasses(Exception) if class_name(kind) == name)
        return [kind for kind in namesakes if not belongs_to_a_run(kind) and not issubclass(kind, _StandIn)]

    def _rebuild(self, info: ErrorInfo, kinds: list[type[Exception]], members: list[Exception]) -> Exception:
        state, unstored = self._read_state(msgspec.convert(info.exact, _Exact))
        for start in range(len(kinds)):
            bases = _most_particular(kinds[start:])
            error: Exception | None = None
            with suppress(Exception):  # The class may have state that Python cannot set. Its bases are tried next.
                error = _instantiate(bases[0], info, state, members)
                is_same_class = len(bases) == 1 and class_name(bases[0]) == info.types[0]
                if not (is_same_class and not unstored and (members or _message_of(error) == info.message)):
                    error = _instantiate(_stand_in(info, bases, unstored), info, state, members)
            if error is not None:
                return error
        return Exception(info.message)

    def _read_state(self, exact: _Exact) -> tuple[dict[str, Any], list[str]]:
        state = {}
        unstored = list(exact.unstored)
        for name, form in exact.forms.items():
            try:
                state[name] = self.read(form)
            except Exception:  # Its class is gone, or no longer fits.
                unstored.append(name)
        if _VALIDATION in unstored:
            unstored += ["errors", "error_count", "json", "title"]
        return state, unstored


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from _subclasses(subclass)


def _most_particular(kinds: list[type[Exception]]) -> tuple[type[Exception], ...]:
    """The classes that are not a base of another of them."""
    inherited = {base for kind in kinds for base in kind.__mro__[1:]}
    return tuple(kind for kind in dict.fromkeys(kinds) if kind not in inherited)


def _stand_in(info: ErrorInfo, bases: tuple[type[Exception], ...], unstored: list[str]) -> Any:
    module, _, qualified_name = info.types[0].partition(":")
    body: dict[str, Any] = {name: _Unstored(name) for name in unstored}
    body |= {"__module__": module, "__qualname__": qualified_name}
    if not info.members:
        body["__str__"] = lambda self: info.message
    return type(qualified_name.rpartition(".")[2], (*bases, _StandIn), body)


def _instantiate(kind: Any, info: ErrorInfo, state: dict[str, Any], members: list[Exception]) -> Any:
    """An instance with this state. No `__new__` or `__init__` that is written in Python runs."""
    attributes = dict(state)
    args = attributes.pop("args", (info.message,))
    if members:
        error = BaseExceptionGroup.__new__(kind, info.message, members)
    elif _is_validation_error(kind):
        error = new_validation_error(kind, *attributes.pop(_VALIDATION, ("", [])))
    else:
        error = native_base(kind).__new__(kind)
        vars(BaseException)["args"].__set__(error, args)
    set_attributes(error, _error_slots(kind), attributes)
    return error


def _is_validation_error(kind: type) -> bool:
    core = sys.modules.get("pydantic_core")
    return core is not None and issubclass(kind, core.ValidationError)


def _load_format_1(info: ErrorInfo, kinds: list[type[Exception]]) -> Exception:
    """Format 1 has arguments and attributes only as JSON. It gives the nearest class that can be made from them."""
    attributes = {name: _format_1_value(value) for name, value in info.attributes.items()}
    for kind in kinds:
        with suppress(Exception):
            error: Exception = kind(*map(_format_1_value, info.args))
            vars(error).update(attributes)
            if str(error) == info.message:
                return error
        with suppress(Exception):  # Its constructor takes something other than its `args`.
            error = kind.__new__(kind)
            vars(error).update(attributes)
            error.args = (info.message,)
            str(error)  # This raises if its `__str__` needs something that was not stored.
            return error
    return Exception(info.message)


def _format_1_value(data: Any) -> Any:
    if isinstance(data, dict) and data.keys() == {_BYTES_KEY}:
        return data[_BYTES_KEY].encode("latin-1")
    return data
