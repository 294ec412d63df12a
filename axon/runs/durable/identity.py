"""What makes two steps the same, beyond their name and arguments: the plain values that their functions read."""

import dataclasses
import dis
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from axon.core.entries import OperationKey
from axon.runs.durable.values.classes import RUN_SUFFIX

# A larger value is left out, or a loop whose steps each read one item of a list would take quadratic time.
MAX_PARTS = 200
MAX_TEXT = 20_000
_SCALARS = frozenset((NoneType, bool, float))
_MODULES_OF_VALUES = ("datetime", "decimal", "fractions", "uuid")
PROJECT_PACKAGES = ("src.", "modules.")
_OPAQUE = "?"


class _TooLarge(Exception):
    """A value has more parts than are compared."""


class _Allowance(Struct):
    """How many more parts a value may have, and how long each text in it may be."""

    parts: int
    text: int


def digest(text: str, length: int = 16) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:length]


def changed_reads(recorded: OperationKey | None, asked: OperationKey) -> list[str]:
    """The names whose values differ. An edit may add a name, drop one or rename one."""
    if not (recorded and recorded.reads and asked.reads) or recorded.reads == asked.reads:
        return []
    changed = [name for name, value in asked.reads.items() if recorded.reads.get(name, value) != value]
    gone = [value for name, value in recorded.reads.items() if name not in asked.reads]
    new = [name for name in asked.reads if name not in recorded.reads]
    if len(gone) == len(new) and sorted(gone) != sorted(asked.reads[name] for name in new):
        changed += new
    return changed


class StepInputs:
    """The plain values that one script's steps read. `portable` removes from text what a process may change.

    A variable that a step changes, such as a cache, is left out: a replay skips that step, and so has another value.
    """

    def __init__(self, portable: Callable[[str], str]) -> None:
        self._portable = portable
        self._assigned: set[str] = set()  # The names that a step's function assigns to.
        self._left_out: dict[int, object] = {}  # By id.

    def of(self, function: Callable[..., Any], arguments: Sequence[Any]) -> dict[str, tuple[str, Any]]:
        """By name, the digest of each value and the value itself."""
        # The digest of the arguments has only the text of such an object, which is often the same for all.
        objects = [(f"argument {n}", value) for n, value in enumerate(arguments, 1) if _is_projects_object(value)]
        inputs = {}
        for name, value in (*objects, *_variables(function, "", set(), self._assigned)):
            if id(value) in self._left_out or name.rpartition(".")[2] in self._assigned:
                continue
            if found := self.digest(value):
                inputs[name] = found, value
        return inputs

    def unchanged(self, inputs: dict[str, tuple[str, Any]]) -> dict[str, str]:
        """The digests of those inputs that their step has left as they were."""
        kept = {}
        for name, (before, value) in inputs.items():
            if isinstance(value, str | int | float) or self.digest(value) == before:
                kept[name] = before
            else:
                self.leave_out(value)
        return kept

    def leave_out(self, value: object) -> None:
        """Keeps an object out of the identity of the steps that read it."""
        self._left_out[id(value)] = value

    def digest(self, value: Any, *, scale: int = 1) -> str | None:
        """None is for a value that is too large to compare, or is a library's object. `scale` widens the limits."""
        try:
            text = _describe(value, _Allowance(MAX_PARTS * scale, MAX_TEXT * scale))
        except (_TooLarge, RuntimeError):  # The second is for a value that another thread is changing.
            return None
        return None if text == _OPAQUE else digest(self._portable(text), 10)


def _variables(function: Any, prefix: str, seen: set[int], assigned: set[str]) -> Iterator[tuple[str, Any]]:
    """What a callable has been bound to, and what the project's functions that it names have.

    It adds the variables that they assign to `assigned`.
    """
    if id(function) in seen:
        return
    seen.add(id(function))
    if isinstance(function, FunctionType):
        found = _variables_of_function(function, prefix, assigned)
    elif isinstance(function, partial):
        found = [(f"{prefix}args", (function.args, function.keywords)), (f"{prefix}func", function.func)]
    elif isinstance(function, MethodType | BuiltinMethodType):
        found = [(f"{prefix}self", function.__self__)]
    else:
        return
    for name, value in found:
        if callable(value):
            yield from _variables(value, f"{name}.", seen, assigned)
        elif not isinstance(value, ModuleType):
            yield name, value


def _variables_of_function(function: FunctionType, prefix: str, assigned: set[str]) -> list[tuple[str, Any]]:
    names = function.__globals__
    module = str(names.get("__name__"))
    if not module.startswith(PROJECT_PACKAGES):
        return []
    code = function.__code__
    assigned.update(_assigned_names(code))
    found = []
    if function.__closure__:
        for name, cell in zip(code.co_freevars, function.__closure__, strict=True):
            with suppress(ValueError):  # It has no value yet.
                found.append((prefix + name, cell.cell_contents))
    if function.__defaults__:
        parameters = code.co_varnames[: code.co_argcount]
        defaults = zip(reversed(parameters), reversed(function.__defaults__), strict=False)
        found += [(prefix + name, value) for name, value in defaults]
    if function.__kwdefaults__:
        found += [(prefix + name, value) for name, value in function.__kwdefaults__.items()]
    if RUN_SUFFIX in module:  # It is a script's, whose globals are part of its state.
        found += [(name, names[name]) for name in _global_names(code) if name in names]
    return found


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> tuple[str, ...]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _global_names(constant)
    return tuple(dict.fromkeys(names))


@lru_cache(maxsize=1024)
def _assigned_names(code: CodeType) -> frozenset[str]:
    """The names that it declares `global` or `nonlocal`, and assigns to."""
    return frozenset(
        each.argval
        for each in dis.get_instructions(code)
        if each.opname == "STORE_GLOBAL" or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
    )


def _describe(value: Any, allowed: _Allowance) -> str:
    """The same text for equal plain values, in any process."""
    allowed.parts -= 1
    if allowed.parts < (len(value) if type(value) in (list, dict) else 0):
        raise _TooLarge
    kind = type(value)
    if isinstance(value, Enum):
        return str(value.name)
    if isinstance(value, int) and kind is not bool:
        return hex(value)
    if isinstance(value, str | bytes | PurePath):
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        if len(text) > allowed.text:
            raise _TooLarge
        return f"'{text}'"
    if kind in _SCALARS or kind.__module__ in _MODULES_OF_VALUES:
        return str(value)
    if isinstance(value, list | tuple | deque):
        return f"[{','.join(_describe(item, allowed) for item in value)}]"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(_describe(item, allowed) for item in value))}}}"
    fields = _fields(value)
    if fields is None:
        return _OPAQUE
    pairs = sorted(f"{_describe(key, allowed)}:{_describe(item, allowed)}" for key, item in fields.items())
    return f"{{{','.join(pairs)}}}"


def _fields(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, Struct):
        return asdict(value)
    if hasattr(type(value), "__dataclass_fields__"):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    is_data = hasattr(type(value), "model_fields") or _is_projects_object(value)
    return getattr(value, "__dict__", None) if is_data else None


def _is_projects_object(value: object) -> bool:
    return type(value).__module__.startswith(PROJECT_PACKAGES)
