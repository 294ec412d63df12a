"""One budget for a run and all below it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from axon.core.entries import Usage
from axon.core.errors import BudgetExceeded
from axon.core.settings import Budget


class _Cost(NamedTuple):
    """An amount of the two things that model requests use up."""

    tokens: float = 0
    dollars: float = 0

    @classmethod
    def of(cls, usage: Usage) -> "_Cost":
        return cls(usage.tokens, usage.cost_usd or 0.0)


def _total(*costs: _Cost) -> _Cost:
    return _Cost(sum(cost.tokens for cost in costs), sum(cost.dollars for cost in costs))


def _largest(*costs: _Cost) -> _Cost:
    return _Cost(max(cost.tokens for cost in costs), max(cost.dollars for cost in costs))


@dataclass(eq=False)
class _Reservation:
    """A request in flight: what it could use at most, and what it has used so far."""

    most: _Cost
    used: _Cost


def effective_budget(project: Budget, own: Budget, given: Budget) -> Budget:
    """Returns a root run's budget: the tighter of the project's and its own, unless a limit was given at launch."""
    return project.tightened(own).overridden(given)


class BudgetTracker:
    """Counts what a run and all below it spend, against the run's budget.

    Requests run side by side only while the most that they could use still fits, and replies count as they stream.
    So however wide the fan-out, a cap is passed by one request at most.
    """

    def __init__(self, run_id: str, limits: Budget, usage: Usage, tool_calls: int) -> None:
        self._run_id = run_id
        self.limits = limits
        self._tool_calls = tool_calls
        self._cap = _Cost(limits.max_tokens or inf, limits.max_cost_usd or inf)
        self._spent = _Cost.of(usage)
        self._largest_request: _Cost | None = None
        self._reservations: list[_Reservation] = []
        self._lock = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def caps_requests(self) -> bool:
        return self._cap != (inf, inf)

    @property
    def is_out(self) -> bool:
        used = self._used()
        return self._is_out_of_calls or used.tokens >= self._cap.tokens or used.dollars >= self._cap.dollars

    @asynccontextmanager
    async def reserve(self, tokens: float, dollars: float) -> AsyncIterator[Callable[[Usage], None]]:
        """Waits for room for a request. Gives a function that takes its usage so far, and raises past a cap."""
        reservation = _Reservation(most=_Cost(tokens, dollars), used=_Cost())

        def check_usage(usage: Usage) -> None:
            reservation.used = _Cost.of(usage)
            self.check()

        async with self._lock:
            self.check(room=True)
            while self._reservations and not self._fits(reservation):
                self._freed.clear()
                await self._freed.wait()
                self.check(room=True)
        self._reservations.append(reservation)
        try:
            yield check_usage
        finally:
            self._reservations.remove(reservation)
            self._freed.set()

    def spend(self, usage: Usage) -> None:
        cost = _Cost.of(usage)
        self._spent = _total(self._spent, cost)
        self._largest_request = _largest(self._largest_request or cost, cost)

    def check(self, *, room: bool = False, text: str = "") -> None:
        """Raises if a cap is passed or, with `room`, reached. `text` is what the last reply said."""
        used = self._used()
        cap = self._cap
        if used.tokens > cap.tokens or (room and used.tokens == cap.tokens):
            raise BudgetExceeded(f"{used.tokens:,.0f} of {cap.tokens:,} tokens", "max_tokens", text, self._run_id)
        if used.dollars > cap.dollars or (room and used.dollars == cap.dollars):
            raise BudgetExceeded(f"${used.dollars:.4f} of ${cap.dollars:g}", "max_cost_usd", text, self._run_id)

    def check_call(self) -> None:
        if self._is_out_of_calls:
            raise BudgetExceeded(f"all {self.limits.max_tool_calls} tool calls", "max_tool_calls", run_id=self._run_id)

    def count_call(self) -> None:
        self._tool_calls += 1

    @property
    def _is_out_of_calls(self) -> bool:
        return 0 < self.limits.max_tool_calls <= self._tool_calls

    def _used(self) -> _Cost:
        """What is spent, with the replies that are still streaming."""
        return _total(self._spent, *(reservation.used for reservation in self._reservations))

    def _fits(self, new: _Reservation) -> bool:
        if self._largest_request is None:  # The first goes alone, to show how this provider counts.
            return False
        worst_cases = [_largest(each.most, each.used, self._largest_request) for each in (*self._reservations, new)]
        worst = _total(self._spent, *worst_cases)
        return worst.tokens <= self._cap.tokens and worst.dollars <= self._cap.dollars
