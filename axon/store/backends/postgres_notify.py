"""Carries news of a run between the processes that share a Postgres database: its deltas, and that it has written."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import msgspec
import psycopg
from msgspec import Struct
from psycopg.sql import SQL, Identifier

from axon.core.entries import Entry, Event, Text
from axon.core.errors import StoreError
from axon.core.json import to_json
from axon.store.backends.postgres import Postgres

BATCH_SECONDS = 0.03
_CHUNK_CHARACTERS = 1000  # A notification holds 8,000 bytes, and JSON may spend six on one.


class DeltaChunk(Struct):
    """A part of a streaming message, `offset` characters in. The run had got to the position `after` by then."""

    delta: Event[str, Text]
    offset: int
    after: int


Subscriber = Callable[[DeltaChunk | None], object]


@dataclass
class _UnsentText:
    """Consecutive deltas of one message, which wait for the next batch. The fields are those of `DeltaChunk`."""

    first_delta: Event[str, Text]
    offset: int
    after: int
    parts: list[str]

    def chunks(self) -> Iterator[DeltaChunk]:
        """The text, in chunks that each fit a notification."""
        text = "".join(self.parts)
        for start in range(0, len(text), _CHUNK_CHARACTERS):
            delta = msgspec.structs.replace(self.first_delta, payload=Text(text[start : start + _CHUNK_CHARACTERS]))
            yield DeltaChunk(delta, self.offset + start, self.after)


class _Publisher:
    """Follows the entries of one root run, and adds its deltas to the next batch."""

    def __init__(self, pubsub: "PgPubSub", root_id: str) -> None:
        self._pubsub = pubsub
        self._root_id = root_id
        self._streaming: dict[str, tuple[str, int]] = {}  # The run and the length so far, by message id.
        self._last_position = 0

    def on_entry(self, entry: Any, position: int, size: int) -> None:
        unsent = self._pubsub.batch_for(self._root_id)
        if position:
            self._on_stored(entry, position)
        else:
            self._on_delta(entry, unsent)

    def _on_stored(self, entry: Entry, position: int) -> None:
        self._last_position = position
        self._streaming.pop(entry.id, None)
        if entry.type == "engine:retry":  # The run's messages start again from nothing.
            restarted = [id for id, (run_id, _) in self._streaming.items() if run_id == entry.run_id]
            for id in restarted:
                del self._streaming[id]

    def _on_delta(self, delta: Event[str, Text], unsent: list[_UnsentText]) -> None:
        text = delta.payload.content
        _, offset = self._streaming.get(delta.id, (delta.run_id, 0))
        self._streaming[delta.id] = (delta.run_id, offset + len(text))
        if offset and unsent and unsent[-1].first_delta.id == delta.id:
            unsent[-1].parts.append(text)
        else:
            unsent.append(_UnsentText(delta, offset=offset, after=self._last_position, parts=[text]))


class PgPubSub:
    """Publish and subscribe over Postgres's LISTEN and NOTIFY, with a channel for each root run.

    A notification holds a `DeltaChunk`, or is empty to say that the log has more. Delivery is not guaranteed.
    """

    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._batch: dict[str, list[_UnsentText]] = {}  # By root run.
        self._timer: asyncio.TimerHandle | None = None
        self._subscribers: dict[str, list[Subscriber]] = {}
        self._connection: psycopg.Connection[Any] | None = None  # The one that listens.
        self._socket = -1  # Kept apart, since a connection that has ended no longer gives it.

    def publisher(self, root_id: str) -> Callable[[Entry, int, int], None]:
        """A listener for one of this process's runs, which publishes what the run does."""
        return _Publisher(self, root_id).on_entry

    def batch_for(self, root_id: str) -> list[_UnsentText]:
        """Puts a run in the next batch, and returns its text that waits there."""
        if self._timer is None:
            self._timer = self._loop.call_later(BATCH_SECONDS, self.send, context=Context())
        return self._batch.setdefault(root_id, [])

    def send(self) -> None:
        """Sends the batch now."""
        batch = self._batch
        self._batch = {}
        if self._timer:
            self._timer.cancel()
            self._timer = None
        channels: list[str] = []
        payloads: list[str] = []
        for root_id, texts in batch.items():
            chunks = [to_json(chunk).decode() for text in texts for chunk in text.chunks()]
            for payload in (*chunks, ""):
                channels.append(root_id)
                payloads.append(payload)
        if channels:
            with suppress(StoreError):  # Subscribers also poll the log.
                sql = "SELECT count(pg_notify(c, p)) FROM unnest(?::text[], ?::text[]) AS news(c, p)"
                self._database.query(sql, (channels, payloads))

    def listen(self, root_id: str, subscriber: Subscriber) -> None:
        """Subscribes to a run. The subscriber gets None when there is more in the log.

        Call it again after a lost connection, to make a new one.
        """
        subscribers = self._subscribers.setdefault(root_id, [])
        if subscriber not in subscribers:
            subscribers.append(subscriber)
        try:
            if self._connection is None:
                self._connect()
            elif len(subscribers) == 1:
                self._command("LISTEN", root_id)
        except psycopg.Error:
            self._disconnect()

    def leave(self, root_id: str, subscriber: Subscriber) -> None:
        """Unsubscribes from a run."""
        subscribers = self._subscribers.get(root_id, [])
        if subscriber not in subscribers:
            return
        subscribers.remove(subscriber)
        if not subscribers:
            del self._subscribers[root_id]
            with suppress(psycopg.Error):
                self._command("UNLISTEN", root_id)

    @property
    def is_listening(self) -> bool:
        return self._connection is not None

    def close(self) -> None:
        self.send()
        self._disconnect()

    def _connect(self) -> None:
        connection = psycopg.connect(self._database.conninfo, autocommit=True)
        connection.add_notify_handler(lambda notify: self._deliver(notify.channel, notify.payload))
        self._socket = connection.fileno()
        self._connection = connection
        self._loop.add_reader(self._socket, self._on_readable)
        for channel in self._subscribers:
            self._command("LISTEN", channel)

    def _disconnect(self) -> None:
        if self._connection:
            self._loop.remove_reader(self._socket)
            self._connection.close()
            self._connection = None

    def _command(self, verb: str, channel: str) -> None:
        if self._connection:
            self._connection.execute(SQL("{} {}").format(SQL(verb), Identifier(channel)))

    def _on_readable(self) -> None:
        assert self._connection
        libpq = self._connection.pgconn
        try:
            libpq.consume_input()
        except psycopg.Error:
            self._disconnect()
            return
        while notify := libpq.notifies():
            self._deliver(notify.relname.decode(), notify.extra.decode())

    def _deliver(self, root_id: str, payload: str) -> None:
        with suppress(msgspec.DecodeError):
            chunk = msgspec.json.decode(payload, type=DeltaChunk) if payload else None
            for subscriber in self._subscribers.get(root_id, ()):
                subscriber(chunk)
