"""`around_model`, as middleware."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import Any

from axon.core.errors import HookError
from axon.engines.base import ModelRequest, ModelResponse
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.turn.hooks.calling import call_hook, outside_hook, wrong_return
from axon.turn.hooks.definitions import HOOKS_FILE, Hook

_CallNext = Callable[[ModelRequest], Awaitable[ModelResponse]]


class AroundModel:
    """The middleware that calls the hook for each of one turn's model requests."""

    def __init__(self, hook: Hook, run: Run, agent: str) -> None:
        self._hook = hook
        self._run = run
        self._agent = agent

    async def __call__(self, request: ModelRequest, call_next: _CallNext) -> ModelResponse:
        onward = _Onward(self._run, call_next)
        returned = await call_hook(self._hook, self._run, self._agent, request, onward, passed_on=onward.failures)
        if returned is None:
            if onward.failures and not onward.response:
                raise onward.failures[-1]
            return onward.response or await call_next(request)
        if not isinstance(returned, ModelResponse):
            raise wrong_return(self._hook, returned, "Return what call_next(request) gives.")
        if onward.response and returned != onward.response:  # Its deltas have been shown as they were.
            raise HookError(f"around_model in {HOOKS_FILE} changed the model's reply. Use on_output for that.")
        return returned


class _Onward:
    """The `call_next` of one request. An async hook awaits it, and in a sync hook's thread it blocks."""

    def __init__(self, run: Run, call_next: _CallNext) -> None:
        self.response: ModelResponse | None = None
        self.failures: list[Exception] = []  # The turn may be able to mend one, as it can an overflow.
        self._run = run
        self._call_next = call_next
        self._loop_thread = threading.get_ident()

    def __call__(self, request: ModelRequest) -> Any:
        if not isinstance(request, ModelRequest):
            raise TypeError(f"call_next takes a request, not {type(request).__name__}. Make one with request.replace")
        if threading.get_ident() == self._loop_thread:
            return self._send(request)
        return asyncio.run_coroutine_threadsafe(self._send(request), self._run.loop).result()

    async def _send(self, request: ModelRequest) -> ModelResponse:
        scope = current_scope.get()
        assert scope
        if scope.has_ended:  # A sync hook's thread has outlived its turn.
            raise asyncio.CancelledError
        with scope.owning_current_task(), outside_hook(self._run):
            try:
                self.response = await self._call_next(request)
            except Exception as error:
                self.failures.append(error)
                raise
        return deepcopy(self.response)
