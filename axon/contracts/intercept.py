"""Sends a tool through the gate when other code calls its function directly, as its siblings do."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

Route = Callable[..., Any]


class Door:
    """`routes` is filled in when the catalog makes tools of the function: one for each object that it is bound to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.routes: dict[int | None, Route] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args and (route := self.routes.get(id(args[0]))):
            return route(*args[1:], **kwargs)
        return self.routes.get(None, self.function)(*args, **kwargs)


def door_of(function: Callable[..., Any]) -> Door | None:
    """`functools.wraps` copies the attribute to outer wrappers, which are not doors themselves."""
    wrapper, door = getattr(function, "__axon_door__", (None, None))
    return door if wrapper is function else None


def fit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` behind a door, which until it has a route only passes calls on."""
    door = Door(function)

    async def awaits(*args: Any, **kwargs: Any) -> Any:
        return await door(*args, **kwargs)

    def returns(*args: Any, **kwargs: Any) -> Any:
        return door(*args, **kwargs)

    wrapper = wraps(function)(awaits if inspect.iscoroutinefunction(function) else returns)
    vars(wrapper)["__axon_door__"] = wrapper, door
    return wrapper
