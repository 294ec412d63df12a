"""Sets that iterate in a stored order. A built-in set's order depends on its process's hash seed."""

from collections.abc import Iterable, Iterator
from typing import Any


class OrderedSet(set[Any]):
    """A set that yields its first members in the order given, and then any that were added."""

    __slots__ = ("_order",)

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(members)
        super().__init__(self._order)

    def __iter__(self) -> Iterator[Any]:
        present = {member: member for member in super().__iter__()}
        first = [present.pop(member) for member in self._order if member in present]
        return iter([*first, *present])

    def __repr__(self) -> str:
        return _in_braces(self) if self else "set()"

    def copy(self) -> "OrderedSet":
        return OrderedSet(iter(self))

    def pop(self) -> Any:
        while self._order:
            member = next(iter(self._order))
            del self._order[member]
            if member in self:
                self.remove(member)
                return member
        return super().pop()


class OrderedFrozenSet(frozenset[Any]):
    """A frozenset that yields its members in the order given."""

    __slots__ = ("_order",)
    _order: tuple[Any, ...]

    def __new__(cls, members: Iterable[Any] = ()) -> "OrderedFrozenSet":
        order = tuple(dict.fromkeys(members))
        self = super().__new__(cls, order)
        self._order = order
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order)

    def __repr__(self) -> str:
        return f"frozenset({_in_braces(self)})" if self else "frozenset()"


def _in_braces(members: Iterable[Any]) -> str:
    return "{" + ", ".join(map(repr, members)) + "}"


# A script that prints a value's type, or an error that names it, says the same as in a plain run.
OrderedSet.__name__ = "set"
OrderedFrozenSet.__name__ = "frozenset"
