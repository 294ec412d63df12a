"""Sends a tool through the gate when other code calls its function directly, as the other tools of its file do."""

import dis
import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, wraps
from itertools import pairwise
from types import CodeType, FrameType, MethodType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

Function = Callable[..., Any]


class Route(NamedTuple):
    """Where the direct calls of one tool go."""

    awaited: Function  # For `await f()`, where `f` is sync. It returns a coroutine.
    other: Function | None  # For any other call. With None, that is just part of the caller's body.


class Interceptor:
    """Stands between a function and its callers, who hold `wrapper` in its place.

    It only passes calls on, until the catalog makes a tool of the function and adds a route.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        # A method has a route for each object that it is a tool of, by the object's id. A function's key is None.
        self._routes: dict[int | None, Route] = {}
        self.wrapper = self._make_wrapper()

    def add_route(self, function: Function, route: Route) -> None:
        """`function` is the wrapper, or the wrapper as a bound method. The first tool to claim it keeps it."""
        key = id(function.__self__) if inspect.ismethod(function) else None
        self._routes.setdefault(key, route)

    def _make_wrapper(self) -> Function:
        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await self._dispatch(args, kwargs, caller=None)

        def sync_wrapper(*args: Any, **kwargs: Any) -> Any:
            return self._dispatch(args, kwargs, caller=sys._getframe().f_back)

        function = self.function
        wrapper = wraps(function)(async_wrapper if inspect.iscoroutinefunction(function) else sync_wrapper)
        for name in dir(function):  # `wraps` leaves out methods, such as the `cache_clear` of a cached function.
            if not name.startswith("_"):
                setattr(wrapper, name, getattr(function, name))
        return wrapper

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType | None) -> Any:
        route = self._routes.get(id(args[0])) if args else None
        tool_args = args[1:] if route else args  # A tool's arguments do not include `self`.
        route = route or self._routes.get(None)
        if route and caller and _is_awaiting_call(caller):
            return route.awaited(*tool_args, **kwargs)
        if route and route.other:
            return route.other(*tool_args, **kwargs)
        return self.function(*args, **kwargs)


# By the id of the wrapper. A wrapper and its interceptor keep each other alive, so an id here is never stale.
_INTERCEPTORS: WeakValueDictionary[int, Interceptor] = WeakValueDictionary()


def wrap(function: Function) -> Function:
    """`function` behind a new interceptor."""
    interceptor = Interceptor(function)
    _INTERCEPTORS[id(interceptor.wrapper)] = interceptor
    return interceptor.wrapper


def interceptor_of(function: object) -> Interceptor | None:
    """The interceptor whose wrapper this function or bound method is."""
    return _INTERCEPTORS.get(id(function.__func__ if inspect.ismethod(function) else function))


def unwrap(function: Any) -> Any:
    """What is behind an interceptor's wrapper, bound as that is. Anything else is returned as it is."""
    interceptor = interceptor_of(function)
    if interceptor is None:
        return function
    if inspect.ismethod(function):
        return MethodType(interceptor.function, function.__self__)
    return interceptor.function


def _is_awaiting_call(frame: FrameType) -> bool:
    """Whether the call that a frame is making is written `await f(...)`.

    A sync function must know that before it runs: `f()` needs the value at once, and `await f()` needs the gate's
    verdict first. Only the caller's next instruction tells the two apart.
    """
    return frame.f_lasti in _awaited_offsets(frame.f_code)


@lru_cache(1024)
def _awaited_offsets(code: CodeType) -> frozenset[int]:
    """The bytecode offsets within each instruction whose result is awaited."""
    offsets: set[int] = set()
    for instruction, following in pairwise(dis.get_instructions(code)):
        if following.opname == "GET_AWAITABLE":
            offsets.update(range(instruction.offset, following.offset))
    return frozenset(offsets)
