"""One budget for a run and all below it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf

from axon.core.entries import Usage
from axon.core.errors import BudgetExceeded
from axon.core.settings import Budget


@dataclass(eq=False)
class _Hold:
    """A request in flight: the tokens and dollars that it could use at most, and those that it has used so far."""

    most: tuple[float, float]
    used: tuple[float, float] = (0, 0)


class BudgetTracker:
    """Counts what a run and all below it spend, against the run's budget.

    Requests run side by side only while the most that they could use still fits, and replies count as they stream.
    So however wide the fan-out, a cap is passed by one request at most.
    """

    def __init__(self, limits: Budget, usage: Usage, tool_calls: int) -> None:
        self.limits, self._tool_calls = limits, tool_calls
        self._caps = (limits.max_tokens or inf, limits.max_cost_usd or inf)
        self._spent = [usage.tokens, usage.cost_usd or 0.0]
        self._largest: list[float] | None = None
        self._held: list[_Hold] = []
        self._turnstile, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def caps_requests(self) -> bool:
        return self._caps != (inf, inf)

    @asynccontextmanager
    async def reserve(self, tokens: float, dollars: float) -> AsyncIterator[Callable[[Usage], None]]:
        """Waits for room for a request. Gives a function that takes its usage so far, and raises past a cap."""
        hold = _Hold((tokens, dollars))

        def check_usage(usage: Usage) -> None:
            hold.used = (usage.tokens, usage.cost_usd or 0.0)
            self.check()

        async with self._turnstile:
            self.check(room=True)
            while self._held and not self._fits(hold):
                self._freed.clear()
                await self._freed.wait()
                self.check(room=True)
        self._held.append(hold)
        try:
            yield check_usage
        finally:
            self._held.remove(hold)
            self._freed.set()

    def _fits(self, new: _Hold) -> bool:
        if self._largest is None:  # The first goes alone, to show how this provider counts.
            return False
        holds = [*self._held, new]
        return all(
            cap == inf
            or self._spent[n] + sum(max(hold.most[n], hold.used[n], self._largest[n]) for hold in holds) <= cap
            for n, cap in enumerate(self._caps)
        )

    def spend(self, usage: Usage) -> None:
        amounts = (usage.tokens, usage.cost_usd or 0.0)
        self._spent = [spent + amount for spent, amount in zip(self._spent, amounts, strict=True)]
        self._largest = [max(pair) for pair in zip(self._largest or amounts, amounts, strict=True)]

    def _used(self) -> list[float]:
        """The tokens and dollars that are spent, with those of the replies that are still streaming."""
        return [spent + sum(hold.used[n] for hold in self._held) for n, spent in enumerate(self._spent)]

    def check(self, *, room: bool = False, text: str = "") -> None:
        """Raises if a cap is passed or, with `room`, reached. `text` is what the last reply said."""
        (tokens, dollars), (most_tokens, most_dollars) = self._used(), self._caps
        if tokens > most_tokens or (room and tokens == most_tokens):
            raise BudgetExceeded(f"{tokens:,.0f} of {most_tokens:,} tokens", "max_tokens", text)
        if dollars > most_dollars or (room and dollars == most_dollars):
            raise BudgetExceeded(f"${dollars:.4f} of ${most_dollars:g}", "max_cost_usd", text)

    @property
    def is_out(self) -> bool:
        out_of_calls = 0 < self.limits.max_tool_calls <= self._tool_calls
        return out_of_calls or any(used >= cap for used, cap in zip(self._used(), self._caps, strict=True))

    def check_call(self) -> None:
        if 0 < self.limits.max_tool_calls <= self._tool_calls:
            raise BudgetExceeded(f"all {self.limits.max_tool_calls} tool calls", "max_tool_calls")

    def count_call(self) -> None:
        self._tool_calls += 1
