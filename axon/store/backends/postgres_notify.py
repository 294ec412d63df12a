"""Carries news of a run between the processes that share a Postgres database: its deltas, and that it has written."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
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
_PIECE = 1000  # Characters. A notification holds 8,000 bytes, and JSON may spend six on one.


class DeltaChunk(Struct):
    """A part of a streaming message, `offset` characters in. The run had got to the position `after` by then."""

    delta: Event[str, Text]
    offset: int
    after: int


Subscriber = Callable[[DeltaChunk | None], object]


class PgPubSub:
    def __init__(self, database: Postgres) -> None:
        self._database, self._loop = database, asyncio.get_running_loop()
        self._news: dict[str, list[tuple[Any, list[str], int, int]]] = {}  # By root run.
        self._timer: asyncio.TimerHandle | None = None
        self._hearers: dict[str, list[Subscriber]] = {}
        self._listening: tuple[psycopg.Connection[Any], int] | None = None

    def publisher(self, root_id: str) -> Callable[[Entry, int, int], None]:
        """A listener for one of this process's runs."""
        lengths: dict[str, tuple[str, int]] = {}
        last = 0

        def tell(entry: Any, position: int, size: int) -> None:
            nonlocal last
            news = self._news.setdefault(root_id, [])
            self._timer = self._timer or self._loop.call_later(BATCH_SECONDS, self.send, context=Context())
            if position:
                last = position
                lengths.pop(entry.id, None)
                if entry.type == "engine:retry":
                    for id in [id for id, (run_id, _) in lengths.items() if run_id == entry.run_id]:
                        del lengths[id]
                return
            offset = lengths.get(entry.id, ("", 0))[1]
            lengths[entry.id] = entry.run_id, offset + len(entry.payload.content)
            if not (offset and news and news[-1][0].id == entry.id):
                news.append((entry, [], offset, last))
            news[-1][1].append(entry.payload.content)

        return tell

    def send(self) -> None:
        news, self._news = self._news, {}
        if self._timer:
            self._timer.cancel()
        self._timer, sent = None, list[tuple[str, str]]()
        for root_id, parts in news.items():
            for first, texts, offset, after in parts:
                text = "".join(texts)
                for at in range(0, len(text), _PIECE):
                    delta = msgspec.structs.replace(first, payload=Text(text[at : at + _PIECE]))
                    sent.append((root_id, to_json(DeltaChunk(delta, offset + at, after)).decode()))
            sent.append((root_id, ""))
        if sent:
            with suppress(StoreError):  # Readers also look for themselves.
                sql = "SELECT count(pg_notify(c, p)) FROM unnest(?::text[], ?::text[]) AS news(c, p)"
                self._database.query(sql, list(map(list, zip(*sent, strict=True))))

    def listen(self, root_id: str, hearer: Subscriber) -> None:
        """It gets None when there is more in the log. It may be called again, after a lost connection."""
        hearers = self._hearers.setdefault(root_id, [])
        hearers += [hearer] * (hearer not in hearers)
        try:
            if self._listening is None:
                connection = psycopg.connect(self._database.conninfo, autocommit=True)
                connection.add_notify_handler(lambda news: self._hear(news.channel, news.payload))
                self._listening = connection, connection.fileno()
                self._loop.add_reader(connection.fileno(), self._read)
                for channel in self._hearers:
                    self._command("LISTEN", channel)
            elif len(hearers) == 1:
                self._command("LISTEN", root_id)
        except psycopg.Error:
            self._hang_up()

    def leave(self, root_id: str, hearer: Subscriber) -> None:
        if hearer in (hearers := self._hearers.get(root_id, [])):
            hearers.remove(hearer)
            if not hearers:
                del self._hearers[root_id]
                with suppress(psycopg.Error):
                    self._command("UNLISTEN", root_id)

    @property
    def is_listening(self) -> bool:
        return self._listening is not None

    def close(self) -> None:
        self.send()
        self._hang_up()

    def _command(self, word: str, channel: str) -> None:
        if self._listening:
            self._listening[0].execute(SQL(f"{word} {{}}").format(Identifier(channel)))

    def _read(self) -> None:
        assert self._listening
        raw = self._listening[0].pgconn
        try:
            raw.consume_input()
        except psycopg.Error:
            return self._hang_up()
        while news := raw.notifies():
            self._hear(news.relname.decode(), news.extra.decode())
        return None

    def _hear(self, root_id: str, payload: str) -> None:
        with suppress(msgspec.DecodeError):
            piece = msgspec.json.decode(payload, type=DeltaChunk) if payload else None
            for hearer in self._hearers.get(root_id, ()):
                hearer(piece)

    def _hang_up(self) -> None:
        if self._listening:
            self._loop.remove_reader(self._listening[1])
            self._listening[0].close()
        self._listening = None
