"""Names classes for the log, and finds them again among those that are loaded. Nothing is imported."""

import asyncio
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import FrameType
from typing import Any, get_args, get_origin

from axon.core.project.aliases import with_alias, without_alias

Namespace = Mapping[str, Any]

RUN_SUFFIX = "-run"  # A script's module is named anew for each run, with a suffix that starts like this.


def class_name(kind: type) -> str:
    """A name for a class that is the same in every run and process."""
    return f"{_stable(kind.__module__)}:{kind.__qualname__}"


def display_name(kind: type) -> str:
    return class_name(kind).removeprefix("builtins:").replace(":", ".")


def belongs_to_a_run(kind: type) -> bool:
    """Whether a script defines the class, so that each of its runs has a class of that name."""
    return RUN_SUFFIX in kind.__module__


class ClassFinder:
    """Finds classes by name: in a type hint, then in the running code, then in the loaded modules."""

    def __init__(self, hint: Any = Any, namespace: Namespace | None = None) -> None:
        self._hint = hint
        self._namespace = namespace
        self._found: dict[str, type | None] = {}

    def find(self, name: str) -> type | None:
        if name not in self._found:
            matches = (kind for kind in self._candidates(name) if _is_class(kind) and class_name(kind) == name)
            self._found[name] = next(matches, None)
        return self._found[name]

    def _candidates(self, name: str) -> Iterator[Any]:
        yield from self._hinted
        module, _, qualified_name = name.partition(":")
        function, _, path = qualified_name.rpartition(".<locals>.")
        homes = self._globals_of(module)
        if function:
            for frame in _live_frames():
                if any(frame.f_globals is home for home in homes):
                    yield from _classes_in(frame.f_locals, path)
        for home in homes:
            yield from _classes_in(home, path)
        if self._namespace:
            yield from _classes_in(self._namespace, path)

    @cached_property
    def _hinted(self) -> list[type]:
        """The classes in the hint, and in the annotations of their fields."""
        found: list[type] = []
        pending = [self._hint]
        while pending:
            hint = pending.pop()
            pending += get_args(hint)
            kind = get_origin(hint) or hint
            if _is_class(kind) and kind not in found:
                found.append(kind)
                pending += vars(kind).get("__annotations__", {}).values() if _has_annotations(kind) else ()
        return found

    def _globals_of(self, module: str) -> list[Namespace]:
        """A module's globals. Those of the running code win, since `sys.modules` may hold another run's."""
        if self._namespace and _is_module(self._namespace, module):
            return [self._namespace]
        for frame in _running_frames():
            if _is_module(frame.f_globals, module):
                return [frame.f_globals]
        names = (with_alias(module), with_alias(module + RUN_SUFFIX), module)
        return [vars(sys.modules[name]) for name in dict.fromkeys(names) if sys.modules.get(name)]


def _stable(module: str) -> str:
    return without_alias(module.partition(RUN_SUFFIX)[0])


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)  # `isinstance` would ask a lazy proxy for its class, and so wake it.


def _has_annotations(kind: type) -> bool:
    return isinstance(vars(kind).get("__annotations__"), dict)


def _is_module(namespace: Namespace, module: str) -> bool:
    return _stable(str(namespace.get("__name__"))) == module


def _classes_in(namespace: Namespace, path: str) -> Iterator[Any]:
    """What the dotted path leads to, and then every value, since a class may be kept under another name."""
    first, *rest = path.split(".")
    found = namespace.get(first)
    for name in rest:
        found = vars(found).get(name) if _is_class(found) else None
    yield found
    yield from list(namespace.values())


def _running_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _live_frames() -> Iterator[FrameType]:
    """The running frames, and then those of waiting tasks, such as a `main` that waits in `gather`."""
    yield from _running_frames()
    try:
        tasks = asyncio.all_tasks()
    except RuntimeError:  # This thread has no event loop.
        return
    for task in tasks:
        coroutine: Any = task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            yield frame
            coroutine = coroutine.cr_await
