"""Code mode: runs a model's Python in pydantic-monty, and its calls through the gate.

Nothing of the interpreter is stored. A resumed turn runs its earlier code again, on the results in the log. That
takes the same path, as the clock and the seed are the turn's, and results are handed over in the order of the calls.
"""

import asyncio
import atexit
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sized
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import pydantic_monty as monty

from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core.cuts import before_cut
from axon.core.entries import CallInput, CallResult
from axon.core.errors import AxonError, BudgetExceeded, ConfigError, ToolError, suggest
from axon.core.ids import now_ms
from axon.core.json import as_text, map_text, to_jsonable
from axon.core.settings import Code
from axon.runs.patches.tasks import unwrap
from axon.runs.run import Run
from axon.turn.context.toolset import Toolset
from axon.turn.monty_exit import wait_for_native_threads

MAX_CALLS = 10_000  # In one piece of code.
MAX_LOOKUPS = 5 * MAX_CALLS  # Of tools and their namespaces. The time limit does not count the time that they take.
MAX_CONCURRENT_CALLS = 16
MAX_PRINTED_CHARACTERS = 200_000
MAX_VALUE_BYTES = 10 << 20

# Makes one call: the tool, its arguments, its id, and the id of the code that made it.
CallTool = Callable[[Tool, dict[str, Any], str, str], Awaitable[Any]]

atexit.register(wait_for_native_threads)


class Tools:
    """A namespace of tools, such as `kanban`, as a value. The interpreter asks for each of its attributes."""

    def __repr__(self) -> str:
        return "Tools()"


class Interpreter:
    """One turn's Python interpreter. Its variables last from one `run_code` call to the next."""

    def __init__(self, run: Run, toolset: Toolset, limits: Code, call_tool: CallTool, cleanup: AsyncExitStack) -> None:
        self.run = run
        self.tools = toolset.tools
        self.spellings = toolset.spellings
        self.namespaces = {name: monty.ClassInstance(Tools()) for name in self.spellings.namespaces}
        self._namespace_names = {value.id: name for name, value in self.namespaces.items()}
        self.budget_error: BudgetExceeded | None = None  # Set if the latest code spent the run's budget.
        self._limits = limits
        self._call_tool = call_tool
        self._call_slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._clock_ms = run.saved.code[0].clock_ms if run.saved.code else now_ms()
        self._code_to_replay = deque(run.saved.code)
        self._session: monty.AsyncMontySession | None = None
        self._session_cleanup = AsyncExitStack()
        cleanup.push_async_callback(self._session_cleanup.aclose)

    async def execute(self, call_id: str, code: str) -> CallResult:
        """Runs the code of one `run_code` call, and gives that call's result."""
        began = time.monotonic()
        self.budget_error = None
        if call_id not in self.run.saved.records:
            self.run.emit(CallInput(call_id, code, self._clock_ms))
        await self._replay_until(call_id)
        snippet = _Snippet(self, call_id, is_replay=False)
        ok, text = await snippet.execute(code)
        self.budget_error = snippet.budget_error
        return CallResult(
            call_id=call_id,
            ok=ok,
            data=text if ok else None,
            error=None if ok else text,
            duration_ms=round((time.monotonic() - began) * 1000),
            interpreter_reset=snippet.did_reset,
        )

    async def _replay_until(self, call_id: str) -> None:
        """Rebuilds the variables of a resumed turn, by running the code that came before this call."""
        while self._code_to_replay:
            earlier = self._code_to_replay.popleft()
            if earlier.call_id == call_id:
                return
            outcome = self.run.saved.records[earlier.call_id].outcome
            if isinstance(outcome, CallResult) and outcome.interpreter_reset:
                self.reset()
            else:
                await _Snippet(self, earlier.call_id, is_replay=True).execute(earlier.code)

    async def session(self) -> monty.AsyncMontySession:
        """The session that holds the variables. It is started at first use, and again after a reset."""
        if self._session is None:
            await self._session_cleanup.aclose()
            pool = await self._start_pool()
            limits: Any = {
                "max_feed_duration_secs": self._limits.seconds,
                "max_memory": self._limits.memory_mb << 20,
                "max_suspensions": 10**9,
            }
            os_policy: Any = {
                "datetime": datetime.fromtimestamp(self._clock_ms / 1000, UTC),
                "sleep": "zero",
                "random_start": {"seed": self.run.id},
            }
            checkout = pool.checkout(limits=limits, os_policy=os_policy)
            self._session = await self._session_cleanup.enter_async_context(checkout)
        return self._session

    async def _start_pool(self) -> monty.AsyncMonty:
        try:
            return await self._session_cleanup.enter_async_context(monty.AsyncMonty(max_processes=1))
        except (OSError, RuntimeError) as error:
            raise ConfigError(
                f"Code mode cannot start the `monty` program. Install pydantic-monty for {sys.executable}, "
                f"or set MONTY_BIN to the program's path. The cause: {error}"
            ) from None

    def reset(self) -> None:
        """Drops the variables."""
        self._session = None

    def full_name(self, owner: UUID | None, name: str) -> str:
        """The dotted name of a global, or of an attribute of the namespace whose id is `owner`."""
        return name if owner is None else f"{self._namespace_names.get(owner)}.{name}"

    async def call_tool(self, tool: Tool, given: dict[str, Any], call_id: str, within: str) -> Any:
        async with self._call_slots:  # First come, first served, so the calls reach the gate in their order.
            return await self._call_tool(tool, given, call_id, within)


class _Snippet:
    """One piece of code as it runs. A replay is run only for its variables, and makes no new call."""

    def __init__(self, interpreter: Interpreter, call_id: str, *, is_replay: bool) -> None:
        self.did_reset = False
        self.budget_error: BudgetExceeded | None = None
        self._interpreter = interpreter
        self._run = interpreter.run
        self._call_id = call_id
        self._is_replay = is_replay
        self._group = asyncio.TaskGroup()
        self._calls: dict[int, asyncio.Task[Any]] = {}  # By the interpreter's number for each.
        self._awaited: set[int] = set()
        self._unknown_requests = 0
        self._lookups = 0
        self._printed: list[str] = []
        self._print_room = MAX_PRINTED_CHARACTERS

    async def execute(self, code: str) -> tuple[bool, str]:
        """Whether the code succeeded, and what the model is told: its prints, and then its last value or error."""
        try:
            async with self._group:  # A call that was started is seen through, awaited or not.
                ok, ending = await self._interpret(code)
        except ExceptionGroup as group:
            raise unwrap(group) from None
        for number, task in self._calls.items():
            failure = task.result().get("exception")
            if failure and number not in self._awaited:
                ending += f"\nA call that was never awaited failed: {failure}"
        printed = "".join(self._printed)
        if self._print_room < 0:
            printed = before_cut(printed)
            printed += f"\n[... cut: it printed over {MAX_PRINTED_CHARACTERS:,} characters ...]\n"
        return ok, (printed + ending).rstrip() or "It printed nothing."

    async def _interpret(self, code: str) -> tuple[bool, str]:
        try:
            value = await self._run_to_end(code)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            if isinstance(error.exception(), TimeoutError):  # A replay would be stopped at another line.
                return False, self._reset(error.display())
            return False, error.display()
        except (monty.MontyError, ToolError) as error:
            return False, self._reset(str(error))
        try:
            return True, "" if value is None else as_text(_to_bounded_json(value))
        except ValueError as error:
            return False, f"Its last value cannot be shown: {error}"

    def _reset(self, reason: str) -> str:
        """Drops variables that a replay could not rebuild, and gives the error for the model."""
        self._interpreter.reset()
        self.did_reset = True
        return f"{reason} The interpreter was stopped, and its variables are gone."

    async def _run_to_end(self, code: str) -> Any:
        session = await self._while_busy(self._interpreter.session())
        snapshot = await self._while_busy(session.feed_start(code, print_callback=self._print))
        while not isinstance(snapshot, monty.MontyComplete):
            snapshot = await self._resume(snapshot)
        return snapshot.output

    async def _while_busy(self, step: Awaitable[Any]) -> Any:
        """Keeps the run from parking while the interpreter works."""
        with self._run.tree.busy(self):
            return await step

    async def _resume(self, snapshot: Any) -> Any:
        """Gives the suspended code what it has asked for, and runs it until it is next suspended."""
        step: Awaitable[Any]
        if isinstance(snapshot, monty.AsyncFutureSnapshot):
            step = snapshot.resume(await self._oldest_result(snapshot.pending_call_ids))
        elif isinstance(snapshot, monty.AsyncNameLookupSnapshot):
            step = self._answer_lookup(snapshot)
        else:
            step = self._answer_call(snapshot)
        return await self._while_busy(step)

    def _answer_lookup(self, snapshot: monty.AsyncNameLookupSnapshot) -> Awaitable[Any]:
        """The interpreter asks only for a name that the code has not set, so the code's own variables come first."""
        interpreter = self._interpreter
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS:
            raise ToolError(f"It looked up over {MAX_LOOKUPS:,} names.")
        name = interpreter.full_name(snapshot.object_id, snapshot.variable_name)
        if alias := interpreter.spellings.aliases.get(name):
            return snapshot.resume(value=_placeholder_function(alias))
        if name in interpreter.namespaces:
            return snapshot.resume(value=interpreter.namespaces[name])
        self._count_unknown_request()
        return snapshot.resume_auto()

    def _answer_call(self, snapshot: monty.AsyncFunctionSnapshot) -> Awaitable[Any]:
        interpreter = self._interpreter
        name = interpreter.full_name(snapshot.object_id, snapshot.function_name)
        alias = None if snapshot.is_os_function else interpreter.spellings.aliases.get(name)
        if alias:
            self._start_call(interpreter.tools[alias], snapshot)
            return snapshot.resume({"future": ...})
        self._count_unknown_request()
        if snapshot.object_id is None:
            return snapshot.resume_auto()
        hint = suggest(name, interpreter.spellings.shown.values())
        return snapshot.resume({"exception": AttributeError(f"There is no function {name}. {hint}")})

    def _count_unknown_request(self) -> None:
        self._unknown_requests += 1
        if self._unknown_requests > MAX_CALLS:
            raise ToolError("It kept asking for what is not there.")

    async def _oldest_result(self, pending: Iterable[int]) -> dict[int, Any]:
        oldest = min(pending, default=-1)
        self._awaited.add(oldest)
        if oldest not in self._calls:
            raise ToolError("It awaited a call of an earlier piece of code.")
        return {oldest: await asyncio.shield(self._calls[oldest])}

    def _start_call(self, tool: Tool, snapshot: monty.AsyncFunctionSnapshot) -> None:
        if self.budget_error:
            raise ToolError(str(self.budget_error))
        if len(self._calls) >= MAX_CALLS:
            raise ToolError(f"It made over {MAX_CALLS:,} calls.")
        call_id = f"{self._call_id}-{len(self._calls) + 1}"
        call = self._call(tool, snapshot.args, snapshot.kwargs, call_id)
        self._calls[snapshot.call_id] = self._group.create_task(call)

    async def _call(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: str) -> dict[str, Any]:
        """The call's return value or exception, in the form that the interpreter takes."""
        redact = self._run.log.secrets.redact
        try:
            if any(isinstance(value, bytes) for value in (*args, *kwargs.values())):
                raise ValidationError(f"{tool.name} takes JSON values, and not bytes. Decode them.")
            given = _to_bounded_json(tool.parameters.name(args, kwargs))
            if self._has_diverged(tool, given, call_id):
                raise ToolError("Not run: on its resume, this code took another path than before.")
            value = await self._interpreter.call_tool(tool, given, call_id, self._call_id)
        except (AxonError, ValueError) as error:
            if isinstance(error, BudgetExceeded) and self._run.is_out_of_budget:
                self.budget_error = error
            return {"exception": RuntimeError(redact(str(error)))}
        # Code could spell a secret out in a way that the log would not know it by.
        return {"return_value": map_text(to_jsonable(value), redact)}

    def _has_diverged(self, tool: Tool, given: dict[str, Any], call_id: str) -> bool:
        """Whether the code made another call, or none, at this point in an earlier process."""
        record = self._run.saved.records.get(call_id)
        if record is None:
            return self._is_replay
        return record.name != f"call {tool.id}" or record.args != given

    def _print(self, stream: str, text: str) -> None:
        if self._print_room > 0:
            self._printed.append(text[: self._print_room])
        self._print_room -= len(text)


def _to_bounded_json(value: Any) -> Any:
    """A value as JSON data. It is measured first: a list that holds one text many times is small until then."""
    size = 0
    unmeasured = [value]
    while unmeasured:
        part = unmeasured.pop()
        size += 1 + _own_size(part)
        if size > MAX_VALUE_BYTES:
            raise ValueError(f"it is over {MAX_VALUE_BYTES >> 20} MiB. Pass less at a time.")
        unmeasured += _members(part)
    return to_jsonable(value)


def _own_size(value: Any) -> int:
    if isinstance(value, Sized):
        return len(value)
    return value.bit_length() // 3 if isinstance(value, int) else 0


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    return list(getattr(value, "__dict__", {}).values())


def _placeholder_function(name: str) -> Callable[..., None]:
    """A tool as a value. The interpreter keeps only its name, and calls back with that."""

    def function() -> None: ...

    function.__name__ = function.__qualname__ = name
    return function
