"""Keeps the order that records had before a rewind, so that a race among them ends as it did."""

import asyncio
import heapq
from collections.abc import Callable
from itertools import count

from axon.runs.durable.claim import HandOver
from axon.runs.durable.records import Record


class FormerOrder:
    """After a rewind, lets a script have its released results, timers and reads first, in the order that they had.

    Retries, new operations and other timers are held back until the script can get no further without them. From then
    on, a released result is reused as soon as the script asks for it.
    """

    def __init__(self, pump: Callable[[], None]) -> None:
        self.is_in_place = True  # So far, the script has asked for each thing just where it had before.
        self._pump = pump
        self._is_followed = False
        self._records: list[Record] = []
        self._positions: dict[str, int] = {}
        self._asked_for: list[tuple[int, int, HandOver]] = []  # A heap, by former position and then by arrival.
        self._arrivals = count()
        self._held: list[HandOver] = []

    def follow(self, records: list[Record]) -> None:
        self._records = records
        self._positions = {record.id: position for position, record in enumerate(records)}
        self._is_followed = bool(records)

    def record(self, id: str) -> Record | None:
        """The outcome or event that had this id before the rewind."""
        return self._records[self._positions[id]] if id in self._positions else None

    def has_place_for(self, id: str) -> bool:
        return self._is_followed and id in self._positions

    def in_turn(self, id: str, queue_outcome: HandOver) -> None:
        """Calls `queue_outcome` once the script has had each earlier outcome that it asks for."""
        if not self.has_place_for(id):
            queue_outcome()
            return
        heapq.heappush(self._asked_for, (self._positions[id], next(self._arrivals), queue_outcome))
        self._pump()

    async def until_turn(self, id: str) -> None:
        turn = asyncio.Event()
        self.in_turn(id, turn.set)
        await turn.wait()

    def afterwards(self, action: HandOver) -> None:
        """Holds back something new."""
        if self._is_followed:
            self._held.append(action)
            self._pump()
        else:
            action()

    async def until_over(self) -> None:
        if self._is_followed:
            is_over = asyncio.Event()
            self.afterwards(is_over.set)
            await is_over.wait()

    def advance(self) -> bool:
        """Takes the next step for a script that is at rest. False means that there is none."""
        if self._asked_for:
            _, _, queue_outcome = heapq.heappop(self._asked_for)
            queue_outcome()
            return True
        if not self._held:
            return False
        self._is_followed = False
        for action in self._held:
            action()
        self._held.clear()
        return True

    def end(self) -> None:
        """Lets everything go, since the script has ended."""
        while self.advance():
            pass
        self._is_followed = False
