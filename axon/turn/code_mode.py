"""Code mode: runs a model's Python in pydantic-monty, and its calls through the gate.

Nothing of the interpreter is stored. A resumed turn runs its earlier code again, on the results in the log. That
takes the same path, as the clock and the seed are the turn's, and results are handed over in the order of the calls.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sized
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any

import pydantic_monty as monty

from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core import entries
from axon.core.errors import AxonError, BudgetExceeded, ToolError
from axon.core.json import as_text, map_text, to_jsonable
from axon.core.settings import Code
from axon.runs.run import Run

MOST_CALLS = 10_000  # In one piece of code.
CALLS_AT_ONCE = 16
MOST_PRINTED = 200_000
LARGEST_VALUE = 10 << 20
_GONE = "The interpreter was stopped, and its variables are gone."

# Makes one call: the tool, its arguments, its id, and the id of the code that made it.
Caller = Callable[[Tool, dict[str, Any], str, str], Awaitable[Any]]


class Interpreter:
    """One turn's. Its variables last as long as it does."""

    def __init__(self, run: Run, tools: dict[str, Tool], limits: Code, call: Caller, cleanup: AsyncExitStack) -> None:
        self._run, self._tools, self._limits, self._call = run, tools, limits, call
        self._held = AsyncExitStack()
        cleanup.push_async_callback(self._held.aclose)
        self._session: monty.AsyncMontySession | None = None
        self._clock_ms = run.saved.code[0].clock_ms if run.saved.code else time.time_ns() // 10**6
        self._earlier = list(run.saved.code)
        self._slots = asyncio.Semaphore(CALLS_AT_ONCE)

    async def answer(self, call_id: str, code: str) -> None:
        """Runs the code of one `run_code` call, and records that call."""
        run, began = self._run, time.monotonic()
        if call_id not in run.saved.records:
            run.emit(entries.Call(call_id, "run_code", "run_code", {"code": code}, "none", "model"))
            run.emit(entries.CallInput(call_id, code, self._clock_ms))
        while self._earlier and (step := self._earlier.pop(0)).call_id != call_id:
            outcome = run.saved.records[step.call_id].outcome
            if isinstance(outcome, entries.CallResult) and outcome.interpreter_reset:
                self._session = None
            else:
                await _Step(self, step.call_id, finished=True).run(step.code)
        ok, text = await (current := _Step(self, call_id, finished=False)).run(code)
        took = round((time.monotonic() - began) * 1000)
        run.emit(
            entries.CallResult(
                call_id, ok, text if ok else None, None if ok else text, took, interpreter_reset=current.was_reset
            )
        )
        if current.over_budget:
            raise current.over_budget

    async def session(self) -> monty.AsyncMontySession:
        if self._session is None:
            await self._held.aclose()
            pool = await self._held.enter_async_context(monty.AsyncMonty(max_processes=1))
            limits: Any = {"max_feed_duration_secs": self._limits.seconds, "max_memory": self._limits.memory_mb << 20}
            clock = datetime.fromtimestamp(self._clock_ms / 1000, UTC)
            world: Any = {"datetime": clock, "sleep": "zero", "random_start": {"seed": self._run.id}}
            checkout = pool.checkout(limits=limits | {"max_suspensions": 10**9}, os_policy=world)
            self._session = await self._held.enter_async_context(checkout)
        return self._session


class _Step:
    """One piece of code. One that has `finished` before is run only for its variables, and makes no new call."""

    def __init__(self, interpreter: Interpreter, call_id: str, finished: bool) -> None:
        self._of, self._run, self._call_id, self._finished = interpreter, interpreter._run, call_id, finished
        self._calls: dict[int, asyncio.Task[Any]] = {}
        self._awaited: set[int] = set()
        self._printed: list[str] = []
        self._room, self._asks = MOST_PRINTED, 0
        self.was_reset = False
        self.over_budget: BudgetExceeded | None = None

    async def run(self, code: str) -> tuple[bool, str]:
        async with asyncio.TaskGroup() as self._group:  # A call that was started is seen through, awaited or not.
            ok, ending = await self._interpret(code)
        for id, task in self._calls.items():
            if id not in self._awaited and (failure := task.result().get("exception")):
                ending += f"\nA call that was never awaited failed: {failure}"
        if self._room < 0:
            self._printed.append(f"\n[... cut: it printed over {MOST_PRINTED:,} characters ...]\n")
        return ok, "".join([*self._printed, ending]).rstrip() or "It printed nothing."

    async def _interpret(self, code: str) -> tuple[bool, str]:
        try:
            session = await self._work(self._of.session())
            at = await self._work(session.feed_start(code, print_callback=self._print))
            while not isinstance(at, monty.MontyComplete):
                at = await self._resume(at)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            said = error.display()
            if not isinstance(error.exception(), TimeoutError):
                return False, said  # Only where the clock stopped it would a resume not get the same variables.
        except (monty.MontyError, ToolError) as error:
            said = str(error)
        else:
            try:
                return True, "" if at.output is None else as_text(_plain(at.output))
            except ValueError as error:
                return False, f"Its last value cannot be shown: {error}"
        self._of._session = None
        self.was_reset = True
        return False, f"{said} {_GONE}"

    async def _work(self, step: Awaitable[Any]) -> Any:
        with self._run.tree.busy(self):
            return await step

    async def _resume(self, at: Any) -> Any:
        tools = self._of._tools
        if isinstance(at, monty.AsyncFutureSnapshot):
            self._awaited.add(first := min(at.pending_call_ids, default=-1))
            if first not in self._calls:
                raise ToolError("It awaited a call of an earlier piece of code.")
            return await self._work(at.resume({first: await asyncio.shield(self._calls[first])}))
        if isinstance(at, monty.AsyncNameLookupSnapshot) and at.variable_name in tools:
            return await self._work(at.resume(value=_named(at.variable_name)))
        if isinstance(at, monty.AsyncFunctionSnapshot) and not at.is_os_function and at.function_name in tools:
            if len(self._calls) >= MOST_CALLS or self.over_budget:
                raise ToolError(str(self.over_budget or f"It made over {MOST_CALLS:,} calls."))
            id = f"{self._call_id}-{len(self._calls) + 1}"
            self._calls[at.call_id] = self._group.create_task(
                self._call(tools[at.function_name], at.args, at.kwargs, id)
            )
            return await self._work(at.resume({"future": ...}))
        self._asks += 1
        if self._asks > MOST_CALLS:
            raise ToolError("It kept asking for what is not there.")
        return await self._work(at.resume_auto())

    async def _call(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any], id: str) -> dict[str, Any]:
        run = self._run
        try:
            if any(isinstance(value, bytes) for value in (*args, *kwargs.values())):
                raise ValidationError(f"{tool.name} takes JSON values, and not bytes. Decode them.")
            given = _plain(tool.parameters.name(args, kwargs))
            record = run.saved.records.get(id)
            if (record and (record.name, record.args) != (f"call {tool.id}", given)) or (self._finished and not record):
                raise ToolError("Not run: on its resume, this code took another path than before.")
            async with self._of._slots:  # First come, first served, so the calls reach the gate in their order.
                value = await self._of._call(tool, given, id, self._call_id)
        except (AxonError, ValueError) as error:
            if isinstance(error, BudgetExceeded) and any(meter.is_out for meter in run.budgets):
                self.over_budget = error
            return {"exception": RuntimeError(run.log.secrets.redact(str(error)))}
        # Code could spell a secret out in a way that the log would not know it by.
        return {"return_value": map_text(to_jsonable(value), run.log.secrets.redact)}

    def _print(self, stream: str, text: str) -> None:
        if self._room > 0:
            self._printed.append(text[: self._room])
        self._room -= len(text)


def _plain(value: Any) -> Any:
    """A list that holds one text many times is small in the interpreter, and would be huge as JSON."""
    room, parts = LARGEST_VALUE, [value]
    while parts:
        part = parts.pop()
        room -= 1 + (len(part) if isinstance(part, Sized) else part.bit_length() // 3 if isinstance(part, int) else 0)
        if room < 0:
            raise ValueError(f"it is over {LARGEST_VALUE >> 20} MiB. Pass less at a time.")
        if isinstance(part, list | tuple | set | frozenset | deque | dict):
            parts += [*part, *part.values()] if isinstance(part, dict) else part
        else:
            parts += getattr(part, "__dict__", {}).values()
    return to_jsonable(value)


def _named(name: str) -> Callable[..., None]:
    """A tool as a value. The interpreter keeps only its name, and calls back with that."""

    def function() -> None: ...

    function.__name__ = function.__qualname__ = name
    return function
