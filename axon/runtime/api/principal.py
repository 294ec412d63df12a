"""Who the caller is: `axon.Principal`, `axon.acting_as` and `axon.context`."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from math import isfinite
from typing import Any, NoReturn

from msgspec.structs import replace

from axon.core.errors import ConfigError, InputError, TooLarge, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.core.json import to_json
from axon.runs.scope import current_scope
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import UNNAMED, Identity, current_identity

RESERVED_NAMES = (OPERATOR, ANONYMOUS)
LARGEST_CONTEXT = 16 << 10
DEEPEST_CONTEXT = 20


class ReadOnlyContext(dict[str, Any]):
    """A copy of a context. It refuses a change, which would reach nobody."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("axon.context is read-only. Change a copy of your own: dict(axon.context).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Principal:
    """A user, with what the application knows of them. `server/auth.py` may return one.

    Args:
        name: Threads and memory go by it, so no two users may share one. With tenants, write "acme/ann".
        context: A JSON object, which the user's runs read as `axon.context`.
    """

    def __init__(self, name: str, context: Mapping[str, Any] | None = None) -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InputError(f"A principal's name cannot be {clip(repr(name), 80)}. Give one line of text.")
        self.name = name
        self._context = _checked_context({} if context is None else context)

    @property
    def context(self) -> Mapping[str, Any]:
        return ReadOnlyContext(deepcopy(self._context))

    def __repr__(self) -> str:
        return f"Principal({self.name!r}, {self._context!r})"


@contextmanager
def acting_as(name: str | Principal, context: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Names the principal of the runs that start inside the block, in this task and those that it starts."""
    if isinstance(name, Principal):
        principal = name if context is None else Principal(name.name, context)
    else:
        principal = Principal(name, context)
    _check_not_reserved(principal.name)
    _check_can_name()
    if project := OpenProject.current:
        outer = current_identity.get()
        project.has_principals = True
        project.names_callers |= outer is UNNAMED or outer.is_named  # A plugin or a route says nothing of the program.
    with act_as(principal):
        yield


@contextmanager
def acting_as_operator(context: Mapping[str, Any] | None = None) -> Iterator[None]:
    """As `acting_as`, for the one who owns the project. A program that names its users has to name the operator too."""
    _check_can_name()
    with act_as(Principal(OPERATOR, context)):
        yield


def _check_can_name() -> None:
    if scope := current_scope.get():
        raise ConfigError(
            f"axon.acting_as cannot be used in the {scope.run.kind} {scope.run.name!r}: a run keeps the principal "
            "and the context that it started with. Use it around the code that starts the run."
        )
    if OpenProject.current and asyncio._get_running_loop() is not OpenProject.current.loop:
        # A framework gives a sync dependency a copy of the variables, so its route would not get the name.
        raise ConfigError("axon.acting_as holds for one task, so a thread cannot use it. Move it into an `async def`.")


@contextmanager
def act_as(principal: Principal) -> Iterator[None]:
    """`acting_as` without its checks. What a route knows of its own caller is not passed on to another."""
    outer = current_identity.get()
    identity = outer if outer.principal == principal.name else Identity(principal=principal.name)
    identity = replace(identity, context=dict(principal.context), on_start=outer.on_start, is_named=True)
    token = current_identity.set(identity)
    try:
        yield
    finally:
        with suppress(ValueError):  # An abandoned generator is closed by another task, which never had the name.
            current_identity.reset(token)


def named_or_operator(name: str | None, context: Mapping[str, Any] | None) -> Principal:
    """The principal that a command or a schedule names. With no name, the context is the operator's."""
    if name is None:
        return Principal(OPERATOR, context)
    _check_not_reserved(name)
    return Principal(name, context)


def _check_not_reserved(name: str) -> None:
    """A user who signed up under such a name would have the threads and the rights that go with it."""
    if name in RESERVED_NAMES:
        raise InputError(f"The name {name!r} is reserved. Give your users' names a prefix, as in 'user:{name}'.")


def _checked_context(context: object) -> dict[str, Any]:
    if not isinstance(context, Mapping):
        raise InputError(f'A context is a JSON object such as {{"tenant": "acme"}}, not {clip(repr(context), 80)}.')
    copied: dict[str, Any] = _copy_json(context, "context", depth=0)
    size = len(to_json(copied))
    if size > LARGEST_CONTEXT:
        raise TooLarge(f"The context is {size:,} bytes, and the limit is {LARGEST_CONTEXT:,}. Keep only ids in it.")
    return copied


def _copy_json(value: object, place: str, depth: int) -> Any:
    """A copy of plain data. It raises for a value that a resume would not get back as it was."""
    if depth > DEEPEST_CONTEXT:
        raise InputError(f"{clip(place, 80)} is nested over {DEEPEST_CONTEXT} deep. Flatten the context.")
    if isinstance(value, Mapping):
        for key in value:
            if not _is_text(key):
                raise InputError(f"{place} has the key {clip(repr(key), 80)}. In JSON, a key is a str.")
        return {key: _copy_json(item, f"{place}[{key!r}]", depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy_json(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    if value is None or type(value) in (bool, int) or _is_text(value) or (type(value) is float and isfinite(value)):
        return value
    raise InputError(f"{place} is {clip(repr(value), 80)}, which is not JSON. Convert it, as with str().")


def _is_text(value: object) -> bool:
    """Whether it is a plain str that UTF-8 can hold."""
    return type(value) is str and value.encode(errors="replace").decode() == value
