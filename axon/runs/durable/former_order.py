"""Keeps the order that records had before a rewind, so that a race among them ends as it did."""

import asyncio
import heapq
from collections.abc import Callable
from functools import cached_property
from itertools import count

from axon.runs.durable.claim import HandOver
from axon.runs.durable.records import Record


class FormerOrder:
    """After a rewind, lets a script have its released results, sleeps and reads first, in the order that they had.

    Retries, new operations and other timers are held back until the script can get no further without them. From then
    on, a released result is reused as soon as the script asks for it.
    """

    def __init__(self, finished: list[Record], pump: Callable[[], None]) -> None:
        self._is_followed = False
        self._has_rewound = False
        self._finished = finished
        self._pump = pump
        self._asked_for: list[tuple[int, int, HandOver]] = []  # A heap, by former position and then by arrival.
        self._arrivals = count()
        self._held: list[HandOver] = []

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {record.id: position for position, record in enumerate(self._finished)}

    def record(self, id: str) -> Record | None:
        """The outcome or event that had this id before the rewind."""
        position = self._positions.get(id) if self._has_rewound else None
        return None if position is None else self._finished[position]

    def follow(self) -> None:
        """The script has been rewound."""
        self._has_rewound = self._is_followed = True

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
