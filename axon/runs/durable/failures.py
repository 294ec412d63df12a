"""Traces the exception that ends a durable script back to the outcome at which things went wrong."""

import asyncio
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

COLLECTED_DEPTH = 3  # How deep in a variable errors are looked for, as in a list of pairs.
_Identity = tuple[int, int, type]
_ARGS = vars(BaseException)["args"]  # A subclass may have put anything in its place.


class Failures:
    """For each exception that the script has met, how many outcomes it had been given before that began."""

    def __init__(self) -> None:
        self._began: dict[_Identity, int] = {}
        self._failed_outcomes: set[int] = set()
        self._unwrapped_parts: set[int] = set()

    def note_outcome(self, error: BaseException, order: int) -> None:
        """The error comes from the outcome with that number."""
        self._began[_identity(error)] = order
        self._failed_outcomes.add(order)

    def note_raised(self, error: BaseException, outcomes_given: int) -> None:
        """The error has ended one of the script's tasks."""
        self._began.setdefault(_identity(error), outcomes_given)

    def note_unwrapped(self, raised: BaseException) -> None:
        """The script has ended with a group or an exit, and its run reports another error in place of that."""
        self._unwrapped_parts = self.parts_of(raised)

    def parts_of(self, error: BaseException) -> set[int]:
        """The numbers of the outcomes behind the error, and behind those that the script had collected with it."""
        errors = (each for collected in (error, *_collected_with(error)) for each in related_errors(collected))
        known = (self._began.get(_identity(each)) for each in errors)
        return {order for order in known if order is not None} | self._unwrapped_parts

    def has_others_than(self, parts: set[int]) -> bool:
        return not self._failed_outcomes <= parts


def _collected_with(error: BaseException) -> Iterator[BaseException]:
    """The errors in each variable that holds this one or its cause, such as the `errors` of `raise errors[0]`."""
    related = list(related_errors(error))
    related_ids = set(map(id, related))
    frames = {frame for each in related for frame, _ in traceback.walk_tb(each.__traceback__)}
    variables = {id(value): value for frame in frames for value in list(frame.f_locals.values())}
    for value in variables.values():
        found = list(_errors_in(value, COLLECTED_DEPTH))
        if not related_ids.isdisjoint(map(id, found)):
            yield from found


def _errors_in(value: Any, depth: int) -> Iterator[BaseException]:
    kind = type(value)  # Unlike `isinstance`, this runs no code of a proxy.
    if issubclass(kind, BaseException):
        yield value
    elif depth:
        for member in _members(value):
            yield from _errors_in(member, depth - 1)


def _members(value: Any) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, list | tuple | set | deque):
        return list(value)
    if issubclass(kind, dict):
        return list(value.values())
    if issubclass(kind, asyncio.Future):
        return [value.exception()] if value.done() and not value.cancelled() else []
    return [getattr(value, field.name, None) for field in fields(kind)] if is_dataclass(kind) else []


def _identity(error: BaseException) -> _Identity:
    """To hold the exception would keep all of its frames, and most exceptions take no weak reference."""
    return id(error), id(_ARGS.__get__(error)), type(error)


def related_errors(error: BaseException) -> Iterator[BaseException]:
    """The error, its causes, its contexts and its members."""
    seen = set()
    pending = [error]
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        pending += [other for other in (each.__cause__, each.__context__) if other is not None]
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
