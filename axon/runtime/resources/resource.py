"""One resource, from its opening to its close."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from contextvars import Context, ContextVar
from enum import Enum, auto
from typing import Any

from axon.core.errors import ResourceError
from axon.core.tracebacks import with_location
from axon.runs.durable.claim import WorldFuture
from axon.runs.patches.tasks import unwrap
from axon.runs.scope import in_user_code
from axon.runtime.resources.definitions import Opener, place_of
from axon.runtime.start_context import Identity, current_identity

CLOSE_SECONDS = 5
CANCEL_SECONDS = 1

# Set in a resource's own code, and in whatever that starts.
current_resource: ContextVar["Resource | None"] = ContextVar("axon.resource", default=None)


class State(Enum):
    OPENING = auto()
    OPEN = auto()
    CLOSING = auto()
    CLOSED = auto()


class _Mistake(ResourceError):
    """A generator did not keep to the rules. The message has its place already."""


class Resource:
    """One execution of a resource's generator. Constructing it starts it.

    It has a task of its own, since a task group or a cancel scope must end in the task that began it. The task's
    context is empty, so that nothing of its first user's run, principal or replay is shared with the next.
    """

    def __init__(
        self,
        name: str,
        opener: Opener,
        *,
        on_open: Callable[["Resource"], object],
        on_end: Callable[["Resource"], object],
        report: Callable[[ResourceError], object],
    ) -> None:
        self.name = name
        self.state = State.OPENING
        self.has_opened = False
        self.uses: set[Resource] = set()  # Those that it asked for as it opened.
        self._opener = opener
        self._on_open = on_open
        self._on_end = on_end
        self._report = report  # For a failure that no user is waiting to hear of.
        self._value: Any = None
        self._waiters: set[asyncio.Future[Any]] = set()
        self._told_to_close = asyncio.Event()
        self._task = Context().run(asyncio.create_task, self._live(), name=f"resource {name}")
        self._task.add_done_callback(lambda _: self._end(), context=Context())

    async def value(self) -> Any:
        """Waits until it is open. A user that is cancelled meanwhile leaves it opening for the others."""
        if self.state is not State.OPENING:
            return self._value
        waiter = WorldFuture()
        self._waiters.add(waiter)
        try:
            return await waiter
        finally:
            self._waiters.discard(waiter)

    def begin_close(self) -> None:
        """Lets the generator go on from its `yield`, or cancels it if it has not got that far."""
        self._told_to_close.set()
        if self.state is State.OPENING:
            self._task.cancel()
        elif self.state is State.OPEN:
            self.state = State.CLOSING

    async def close(self) -> None:
        """Closes it, and cancels a close that takes too long."""
        self.begin_close()
        await asyncio.wait([self._task], timeout=CLOSE_SECONDS)
        if self._task.cancel():
            self._report(self._mistake(f"took over {CLOSE_SECONDS} s to close, and was cancelled"))
            await asyncio.wait([self._task], timeout=CANCEL_SECONDS)

    async def _live(self) -> None:
        current_resource.set(self)
        in_user_code.set(True)
        current_identity.set(Identity())
        try:
            async with aclosing(_as_generator(self._opener())) as generator:
                await self._drive(generator)
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # A `SystemExit` that left the task would end the event loop.
            if not (isinstance(error, asyncio.CancelledError) and self._told_to_close.is_set()):
                self._fail(unwrap(error))

    async def _drive(self, generator: AsyncGenerator[Any, None]) -> None:
        try:
            self._value = await anext(generator)
        except StopAsyncIteration:
            raise self._mistake("ended without a `yield`. Have it yield its value") from None
        self.state = State.OPEN
        self.has_opened = True
        self._on_open(self)
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(self._value)

        try:
            try:
                await self._told_to_close.wait()
            except asyncio.CancelledError as cancelled:  # As from its own task group, when one of the tasks fails.
                self._on_end(self)
                await generator.athrow(cancelled)
            else:
                await anext(generator)
        except StopAsyncIteration:
            return
        raise self._mistake("has a second `yield`. Have it yield once")

    def _fail(self, cause: BaseException) -> None:
        verbs = {State.OPENING: "could not open", State.OPEN: "failed while it was open"}
        verb = verbs.get(self.state, "could not close")
        message = f"The resource {self.name!r} {verb}: {with_location(cause)}"
        if self.state is State.OPENING and isinstance(cause, ResourceError):  # It says which resource, and where.
            message = str(cause)
        if not self._fail_waiters(message, cause):
            self._report(cause if isinstance(cause, _Mistake) else _error(message, cause))
        self._end()

    def _end(self) -> None:
        if self.state is not State.CLOSED:
            self._fail_waiters(f"The resource {self.name!r} was closed while it was opening.", None)
            self.state = State.CLOSED
            self._on_end(self)

    def _fail_waiters(self, message: str, cause: BaseException | None) -> bool:
        """Gives each waiter an error of its own, so that their tracebacks stay apart. False means there was none."""
        waiters = [waiter for waiter in self._waiters if not waiter.done()]
        for waiter in waiters:
            waiter.set_exception(_error(message, cause))
        return bool(waiters)

    def _mistake(self, problem: str) -> ResourceError:
        return _Mistake(f"{place_of(self._opener)}: the resource {self.name!r} {problem}.")


def _error(message: str, cause: BaseException | None) -> ResourceError:
    error = ResourceError(message)
    error.__cause__ = cause
    return error


def _as_generator(made: Any) -> AsyncGenerator[Any, None]:
    """What an opener returned, which is a context manager if it is under `@asynccontextmanager`."""

    async def entered() -> AsyncGenerator[Any, None]:
        async with made as value:
            yield value

    return entered() if isinstance(made, AbstractAsyncContextManager) else made
