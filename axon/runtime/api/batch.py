"""`axon.map`: calls a function for each item of a batch, some at a time, and reports how far it has got."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, overload

from axon.core.entries import ItemFailure
from axon.core.errors import BudgetExceeded, ConfigError, clip
from axon.core.ids import is_within
from axon.core.json import as_text, to_jsonable
from axon.core.tracebacks import with_location
from axon.runs.scope import BatchItem, Scope, current_item, current_scope, item_of
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.api.batch_progress import ProgressReporter
from axon.runtime.caller import keeps_caller
from axon.runtime.open_project import current_project

Item = TypeVar("Item")
T = TypeVar("T")
Function = Callable[[Item], Awaitable[T]]
ITEM_SCALE = 100  # An item is read only once, so it may be so many times larger than a value that a step reads.


@overload
async def map(
    function: Function[Item, T], items: Iterable[Item], concurrency: int = 20, errors: Literal["raise"] = "raise"
) -> list[T]: ...
@overload
async def map(
    function: Function[Item, T], items: Iterable[Item], concurrency: int = 20, *, errors: Literal["keep"]
) -> list[T | Exception]: ...
@keeps_caller
async def map(
    function: Function[Item, T], items: Iterable[Item], concurrency: int = 20, errors: str = "raise"
) -> list[Any]:
    """Calls an async function for each item, and returns the results in order. Each item's requests get a new thread.

    Args:
        concurrency: How many items are worked on at a time.
        errors: With "raise", the first failure cancels the rest. With "keep", it takes its item's place in the list.
    """
    _check_usage(function, items, concurrency, errors)
    listed = list(items)

    def run_batch(scope: Scope) -> Awaitable[list[Any]]:
        return _Batch(scope, function, listed, keeps_errors=errors == "keep").run(concurrency)

    if scope := current_scope.get():
        return await run_batch(scope)
    spec = RunSpec(kind="script", name="axon.map", body=lambda run: run_batch(run.scope), resumable=False)
    results: list[Any] = (await drain(current_project().start(spec))).output
    return results


def _check_usage(function: object, items: object, concurrency: object, errors: object) -> None:
    if not callable(function):
        raise ConfigError("axon.map takes an async function and then the items: axon.map(summarise, rows).")
    if isinstance(items, AsyncIterable) and not isinstance(items, Iterable):
        raise ConfigError("axon.map takes a list of items. Collect them first: [item async for item in items].")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise ConfigError(f"axon.map takes a list of items, and not a {type(items).__name__}. Pass list(...) of them.")
    if type(concurrency) is not int or concurrency < 1:
        raise ConfigError(f"The concurrency of axon.map cannot be {clip(repr(concurrency), 80)}. Give 1 or more.")
    if errors not in ("raise", "keep"):
        raise ConfigError(f'The errors of axon.map cannot be {clip(repr(errors), 80)}. Give "raise" or "keep".')


def _describe_not_async(function: object, result: object) -> str:
    """What to tell an author whose function gave a `result` that cannot be awaited."""
    name = getattr(function, "__name__", "")
    subject = name if name.isidentifier() else "this one"
    if inspect.isasyncgen(result):
        remedy = "Collect what it yields in a list, and return that."
        return f"axon.map takes an async function that returns its result, and {subject} yields. {remedy}"
    if inspect.isfunction(function) and name.isidentifier():
        return f"axon.map takes an async function. Write `async def {name}`."
    return (
        f"axon.map takes an async function, and {subject} gave a value of type {type(result).__name__}. "
        "Pass a function that is written with `async def`, or a lambda that calls one."
    )


class _Batch:
    """One use of `axon.map`. Each item has a task, and those start in order, so a replay finds each in its place."""

    def __init__(self, scope: Scope, function: Function[Any, Any], items: list[Any], *, keeps_errors: bool) -> None:
        self._scope = scope
        self._function = function
        self._items = items
        self._keeps_errors = keeps_errors
        self._results: list[Any] = [None] * len(items)
        self._tasks: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None  # The one that ends the batch.
        self._item_ended = asyncio.Event()
        self._reporter = ProgressReporter(scope, getattr(function, "__name__", "map"), len(items))

    async def run(self, concurrency: int) -> list[Any]:
        self._reporter.report_soon()
        replay = self._scope.replay
        if replay and replay.released:
            replay.released.expect_items([label for value in self._items if (label := self._label_by_value(value))])
        try:
            for index in range(len(self._items)):
                await self._until_fewer_than(concurrency)
                task = asyncio.create_task(self._work_on(index))
                self._tasks.add(task)
                task.add_done_callback(self._on_item_end)
            await self._until_fewer_than(1)
        finally:
            try:
                await self._cancel_the_rest()
            finally:
                self._reporter.close()
        return self._results

    async def _until_fewer_than(self, count: int) -> None:
        while len(self._tasks) >= count and not self._error:
            self._item_ended.clear()
            await self._item_ended.wait()
        if self._error:
            raise self._error

    async def _cancel_the_rest(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks and not self._scope.is_unwinding:
            await asyncio.wait(self._tasks)

    def _on_item_end(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        self._error = self._error or error
        self._item_ended.set()

    async def _work_on(self, index: int) -> None:
        run = self._scope.run
        value = self._items[index]
        item = BatchItem(run, self._label(index), run.log.thread(run.thread.principal))
        current_item.set(item)
        if self._scope.replay:
            self._scope.replay.current_branch.item = value
        try:
            result = self._function(value)
            if inspect.isawaitable(result):
                self._results[index] = await result
        except Exception as error:
            if self._has_spent_the_budget(error):
                raise
            shown = clip(as_text(to_jsonable(value)))
            self._reporter.add(ItemFailure(index, shown, clip(with_location(error), 500), item.thread.id))
            if not self._keeps_errors:
                raise
            self._results[index] = error
            return
        if not inspect.isawaitable(result):
            raise ConfigError(_describe_not_async(self._function, result))
        self._reporter.add(None)

    def _label(self, index: int) -> str:
        """An item is known by its value, so that others can be added before it. A huge one is known by its place."""
        return self._label_by_value(self._items[index]) or self._within_outer_item(str(index))

    def _label_by_value(self, value: object) -> str | None:
        replay = self._scope.replay
        label = replay.step_inputs.digest(value, scale=ITEM_SCALE) if replay else None
        return label and self._within_outer_item(label)

    def _within_outer_item(self, label: str) -> str:
        outer = item_of(self._scope.run)
        return f"{outer.label}/{label}" if outer else label

    def _has_spent_the_budget(self, error: Exception) -> bool:
        """Whether the budget of the whole batch is spent. That is no item's failure: all the rest would fail too."""
        owner = error.run_id if isinstance(error, BudgetExceeded) else None
        return owner is not None and is_within(self._scope.run.id, owner)
