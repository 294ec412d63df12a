"""The entries that the sender of a steer reads."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextvars import Context
from typing import Any

from msgspec.structs import replace

from axon.core.entries import End, Entry, Joined, Text
from axon.runs.run import BaseRun
from axon.runs.subscription import Subscription
from axon.runtime.remote_subscription import RemoteSubscription
from axon.runtime.supervisor import Supervisor
from axon.store import queries


class SteerFeed:
    """A run's own entries, and after its `user:joined` those of the turn that it joined, from its message on."""

    def __init__(self, supervisor: Supervisor, run: BaseRun, *, deltas: bool = True, so_far: bool = False) -> None:
        self.ready: deque[Entry] = deque()
        self.run_id = run.id
        self._supervisor = supervisor
        self._own = Subscription(run, deltas=deltas, so_far=so_far)
        self._wants_deltas = deltas
        self._turn: _JoinedTurn | None = None

    async def fill(self) -> bool:
        """Waits until `ready` holds an entry. False means that there are no more."""
        own = self._own
        while not self.ready:
            if self._turn and (entries := await self._turn.read()):
                self.ready.extend(entries)
            elif own.ready or await own.fill():
                while own.ready and not self._take(own.ready.popleft()):
                    pass
            else:
                return False
        return True

    def close(self) -> None:
        self._own.close()
        if self._turn:
            self._turn.stop_following()
        self.ready.clear()

    def _take(self, entry: Entry) -> bool:
        """Passes on one of the run's own entries. True means that the joined turn's come next."""
        payload = entry.payload
        if isinstance(payload, Joined) and entry.run_id == self.run_id:
            if self._turn is None:  # Each resume joins it again.
                self._turn = _JoinedTurn(self._supervisor, payload, deltas=self._wants_deltas)
                self.ready.append(entry)
            return True
        if self._turn and isinstance(payload, End):  # The turn may have parked, and gone on while nobody followed.
            while entries := self._turn.read_stored():
                self.ready.extend(entries)
        self.ready.append(entry)
        return False


class _JoinedTurn:
    """Reads another run's turn, in any process: first what is stored, and then what comes until the turn stops."""

    def __init__(self, supervisor: Supervisor, joined: Joined, *, deltas: bool) -> None:
        self._supervisor = supervisor
        self._log = supervisor.log
        self._id = joined.turn_id
        self._wants_deltas = deltas
        self._position = queries.position(self._log, joined.message_id) - 1
        self._last_live_id: str | None = None  # Of the last stored entry that was read, if that came with no position.
        self._source: Subscription | RemoteSubscription | None = None
        self._has_stopped = False
        self._has_ended = False
        self._begun: set[str] = set()  # The messages of which it has given a delta.

    async def read(self) -> list[Entry]:
        """The next entries. There are none once the turn has stopped."""
        if self._source is None:
            # What is stored is read with no wait, so a durable script's replay has it at once.
            entries = self.read_stored()
            if entries or self._has_stopped:
                return entries
            self._source = self._subscribe()
        source = self._source
        # A subscription's timers are no part of the reader's code, which may be a durable script's.
        has_more = await asyncio.create_task(source.fill(), context=Context())
        if not has_more:
            self.stop_following()
            return []
        taken = list(source.ready)
        source.ready.clear()
        stored_ids = [entry.id for entry in taken if not entry.type.endswith(":delta")]
        if stored_ids:
            self._last_live_id = stored_ids[-1]
        return self._pass_on(taken)

    def read_stored(self) -> list[Entry]:
        if self._has_ended:
            return []
        if self._last_live_id:
            self._position = queries.position(self._log, self._last_live_id)
            self._last_live_id = None
        page, self._position = self._log.read_run(self._id, self._position)
        return self._pass_on(page)

    def stop_following(self) -> None:
        self._has_stopped = True
        if self._source:
            self._source.close()
            self._source = None

    def _subscribe(self) -> Subscription | RemoteSubscription:
        if run := self._supervisor.live.get(self._id):
            return Subscription(run, deltas=self._wants_deltas, after=self._position, so_far=self._wants_deltas)
        return RemoteSubscription(self._supervisor, self._id, self._position, deltas=self._wants_deltas)

    def _pass_on(self, entries: Iterable[Any]) -> list[Entry]:
        """A message whose deltas were missed brings one, so that a reader which adds them up gets all the text."""
        passed: list[Any] = []
        for entry in entries:
            if entry.type.endswith(":delta"):
                self._begun.add(entry.id)
            elif entry.type == "axon:agent:message" and self._wants_deltas and entry.id not in self._begun:
                passed.append(replace(entry, type=f"{entry.type}:delta", payload=Text(entry.payload.content)))
            passed.append(entry)
            if entry.run_id == self._id and isinstance(entry.payload, End) and not entry.payload.cut:
                self._has_ended = True
                self.stop_following()
                break
        return passed
