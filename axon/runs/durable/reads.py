"""A durable script's reading of a stream. Each entry that it reads is an event, so a replay sees the same text."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from axon.core.entries import End, Entry, Event, Read, Start, Text, Time
from axon.core.ids import is_within, now_ms
from axon.runs.durable.claim import Claim
from axon.runs.durable.journal import read_key
from axon.runs.durable.records import EventRecord

if TYPE_CHECKING:
    from axon.runs.subscription import Feed


class RecordedFeed:
    """A child run's entries, as its durable parent reads them: first those that it read before, and then the rest."""

    def __init__(self, claim: Claim, feed: "Feed", thread_id: str) -> None:
        self._replay = claim.replay
        self._stream = claim.key.path
        self._former_stream = None  # Its path before a rewind.
        if claim.record:
            self._former_stream = claim.replay.released.former_paths.get(claim.record.id, claim.key.path)
        self._feed = feed
        self._thread_id = thread_id
        self._count = 0
        self._next: tuple[Entry, asyncio.Event] | None = None  # It outlasts a read that is cancelled.
        self._opened: set[str] = set()
        # By type of delta, the pieces that were replayed of a message which the feed has yet to bring.
        self._replayed: dict[str, list[str]] = defaultdict(list)

    def is_read_by_its_script(self) -> bool:
        """False in a step or a tool that was handed the stream, which no replay enters."""
        return self._replay.stepping is not None and not self._replay.stepping.is_executing

    async def read(self) -> Entry | None:
        """The next entry, in its turn. None is the end."""
        if self._next is None:
            self._next = await self._take()
        if self._next is None:
            return None
        entry, turn = self._next
        await turn.wait()
        self._next = None
        return entry

    async def _take(self) -> tuple[Entry, asyncio.Event] | None:
        replay = self._replay
        key = read_key(self._stream, self._count)
        record = replay.run.saved.events.get(key)
        known = record or self._former_read()
        if known and known.delta:
            entry: Entry | None = self._replay_delta(known.delta)
        else:
            entry = await self._from_feed(with_deltas=known is None)
        if entry is None:
            return None
        number = self._count
        self._count += 1
        turn = asyncio.Event()
        branch = replay.current_branch.path
        if record:
            replay.on_event_turn(record, turn.set)
        elif known:
            record_again = partial(self._record, entry, number, branch, turn, at_once=False)
            replay.when_live(partial(replay.former_order.in_turn, known.id, record_again))
        elif replay.is_live:
            self._record(entry, number, branch, turn, at_once=replay.is_alone)
        else:
            replay.stalls.hold(
                turn,
                on_live=lambda: self._record(entry, number, branch, turn, at_once=False),
                on_stall=turn.set,
                due_ms=replay.clock_ms,
            )
        return entry, turn

    def _former_read(self) -> EventRecord | None:
        """The next read, as it was before a rewind released it."""
        if self._former_stream is None:
            return None
        read = self._replay.former_order.record(read_key(self._former_stream, self._count))
        if not isinstance(read, EventRecord) or (read.delta and not is_within(read.delta.id, self._feed.run_id)):
            return None  # Another stream may have had that path in between.
        return read

    def _record(self, entry: Any, number: int, branch: str, turn: asyncio.Event, *, at_once: bool) -> None:
        run = self._replay.run
        delta = Read(entry.type, entry.id, entry.payload.content) if _is_delta(entry) else None
        run.tree.note_read(run, self._stream, branch, number, delta)
        if at_once:
            self._replay.give_new_outcome_at_once()
            turn.set()
        else:
            self._replay.queue_new_outcome(turn.set)

    def _replay_delta(self, delta: Read) -> Entry:
        self._replayed[delta.type].append(delta.text)
        run_id = delta.id.rpartition(".")[0]
        return cast(Entry, Event(delta.id, delta.type, self._thread_id, run_id, Time(now_ms(), 0), Text(delta.text)))

    async def _from_feed(self, *, with_deltas: bool) -> Entry | None:
        while self._feed.ready or await self._feed.fill():
            entry: Any = self._feed.ready.popleft()
            if self._is_superseded(entry):
                continue
            if _is_delta(entry):
                rest = self._unread_part(entry.type, entry.payload.content) if with_deltas else ""
                if rest:
                    return cast(Entry, replace(entry, payload=Text(rest)))
            elif not (self._is_of_a_resume(entry) or self._was_retried(entry)):
                self._forget_replayed(entry)
                return cast(Entry, entry)
        return None

    def _is_of_a_resume(self, entry: Entry) -> bool:
        """Whether it only closes a run for a stop, or opens it again. A script that ran straight on sees neither."""
        if isinstance(entry.payload, Start):
            is_repeated = entry.run_id in self._opened
            self._opened.add(entry.run_id)
            return is_repeated
        return isinstance(entry.payload, End) and entry.payload.cut

    def _is_superseded(self, entry: Entry) -> bool:
        """Whether it is a partial message, or the delta of one, that a resume replaces with a new reply."""
        saved = self._replay.run.tree.saved_runs.get(entry.run_id)
        return saved is not None and saved.is_superseded(entry.id)

    def _was_retried(self, entry: Entry) -> bool:
        """Whether it is a failure of the run that a resume has undone, and so is not the run's last word."""
        if not isinstance(entry.payload, End) or entry.run_id != self._feed.run_id:
            return False
        saved = self._replay.run.tree.saved_runs.get(entry.run_id)
        return saved is not None and entry.id in saved.end_ids and (saved.is_open or entry.id != saved.end_ids[-1])

    def _forget_replayed(self, entry: Entry) -> None:
        if entry.type in ("engine:retry", "engine:reply"):
            self._replayed.clear()
        else:
            self._replayed.pop(f"{entry.type}:delta", None)

    def _unread_part(self, type: str, text: str) -> str:
        """The part of a delta that comes after what was replayed of its message."""
        if not self._replayed.get(type):
            return text
        replayed = "".join(self._replayed.pop(type))
        if text.startswith(replayed):
            return text.removeprefix(replayed)
        if replayed.startswith(text):
            self._replayed[type].append(replayed.removeprefix(text))
            return ""
        if self._replay.run.tree.mode.force:
            return text
        self._replay.diverge("It acted on the start of a reply that was then cut off, and the new reply differs.")
        raise asyncio.CancelledError


def _is_delta(entry: Entry) -> bool:
    return entry.type.endswith(":delta")
