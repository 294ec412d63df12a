"""Runs a test and its async fixtures on one event loop, where no other plugin does."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import Context, ContextVar, Token, copy_context
from typing import Any

_MISSING = object()


class EventLoop:
    """The event loop of one test. It is made at first use."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner()

    def run(self, awaitable: Awaitable[Any], context: Context | None = None) -> Any:
        __tracebackhide__ = True

        async def wait() -> Any:
            __tracebackhide__ = True
            return await awaitable

        return self._runner.run(wait(), context=copy_context() if context is None else context)

    def close(self) -> None:
        self._runner.close()

    def as_sync_fixture(self, function: Callable[..., Any], before: Callable[[], object]) -> Callable[..., Any]:
        """A fixture that calls `before`, and then runs an async one here. The test gets its context variables."""

        def fixture(*args: Any, **kwargs: Any) -> Generator[Any]:
            __tracebackhide__ = True
            before()
            steps = _as_generator(function(*args, **kwargs))
            context = copy_context()
            value = self.run(anext(steps), context)
            tokens = _adopt(context)
            yield value
            for variable, token in tokens:
                variable.reset(token)
            if self.run(anext(steps, _MISSING), context) is not _MISSING:
                raise AssertionError(f"The fixture {function.__name__} has more than one `yield`.")

        return fixture


def _as_generator(called: Any) -> AsyncGenerator[Any]:
    async def give() -> AsyncGenerator[Any]:
        yield await called

    return called if isinstance(called, AsyncGenerator) else give()


def _adopt(context: Context) -> list[tuple[ContextVar[Any], Token[Any]]]:
    """Sets the variables that differ in `context`, and returns what undoes that."""
    changed = [variable for variable in context if variable.get(_MISSING) is not context[variable]]
    return [(variable, variable.set(context[variable])) for variable in changed]
