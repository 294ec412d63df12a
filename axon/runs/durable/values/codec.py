"""How a class of the standard library, or of a well-known package, is taken apart and put together."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Codec:
    """Splits the values of one class into storable parts, and joins those again.

    `join` gets the class and then the parts. By default, it calls the class with them.
    """

    module: str
    name: str
    split: Callable[[Any], Sequence[Any]]
    join: Callable[..., Any] = lambda kind, *parts: kind(*parts)
    subclasses: bool = False  # Whether it is for the subclasses that the same package defines too.

    @property
    def tag(self) -> str:
        return f"{self.module}.{self.name}"

    def handles(self, kind: type) -> bool:
        own = getattr(sys.modules.get(self.module), self.name, None)
        if own is None or not self.subclasses:
            return kind is own
        return issubclass(kind, own) and kind.__module__.partition(".")[0] == self.module.partition(".")[0]

    def build(self, parts: Sequence[Any]) -> Any:
        return self.join(getattr(import_module(self.module), self.name), *parts)
