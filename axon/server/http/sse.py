"""Entries as server-sent events."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from axon.core.entries import Closed, Entry, Event, Time
from axon.core.errors import NotFound, StoreError, clip
from axon.core.ids import now_ms
from axon.core.json import to_json
from axon.core.states import ACTIVE
from axon.runs.patches.tasks import TaskExit
from axon.runs.subscription import Subscription
from axon.runtime.error_log import log_error
from axon.runtime.open_project import current_project
from axon.runtime.remote_subscription import RemoteSubscription
from axon.server.http.caller import Caller, caller_of
from axon.server.http.iterable_source import IterableSource
from axon.server.http.responses import LOG_FAILURE
from axon.store import queries
from axon.store.log import Log

SEND_SECONDS = 60
WRITE_BYTES = 1 << 16

_HEADERS = {"Cache-Control": "no-store, no-transform", "Connection": "keep-alive", "X-Accel-Buffering": "no"}
_PING = b": ping\n\n"

_open_streams: "set[EntryStream]" = set()


class EntrySource(Protocol):
    """Where a stream's entries come from: a subscription to a run, or a route's own iterable."""

    run_id: str
    ready: deque[Entry]

    async def fill(self) -> bool:
        """Waits until `ready` has an entry. Returns False if no more will come."""

    def close(self) -> None:
        """Says that nobody reads it any more."""


class _ServerStopping(Exception):
    """Ends a stream that would outlast the server."""


class EntryStream(Response):
    """A response that sends a source's entries, as the caller may see them."""

    media_type = "text/event-stream"

    def __init__(self, caller: Caller, source: EntrySource) -> None:
        self._caller = caller
        self._source = source
        self._waiting_writer: asyncio.Task[Any] | None = None  # It is set only while the writer waits for entries.
        self._is_ending = False
        self._ping_seconds = current_project().settings.server.ping_seconds
        self.status_code = 200
        self.background = None
        self.init_headers(_HEADERS)

    async def begin(self) -> None:
        """Raises what a route's generator raises before its first entry, while a status can still say so."""
        if isinstance(self._source, IterableSource):
            await self._source.begin()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _open_streams.add(self)
        try:
            if self._source.run_id:
                self.headers["X-Axon-Run"] = self._source.run_id
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            with suppress(TimeoutError):  # The client has stopped reading. It can rejoin.
                if scope["method"] != "HEAD":
                    await self._stream(receive, send)
                await _send_in_time(send, {"type": "http.response.body", "body": b""})
        finally:
            _open_streams.discard(self)
            self._source.close()
        if self.background:
            await self.background()

    def end(self) -> None:
        """Ends the stream as soon as it has to wait. What it already has is still sent."""
        self._is_ending = True
        if self._waiting_writer:
            self._waiting_writer.cancel()
            self._waiting_writer = None

    def frame(self, entry: Entry) -> bytes:
        """The entry's event, or nothing if it is hidden. Only a stored entry has an id to rejoin at."""
        shown = self._caller.view(entry)
        if shown is None:
            return b""
        if shown.type.endswith(":delta") or shown.type == "stream:closed":
            return b"data: %b\n\n" % to_json(shown)
        return b"id: %b\ndata: %b\n\n" % (shown.id.encode(), to_json(shown))

    async def _stream(self, receive: Receive, send: Send) -> None:
        """Has the entries written, and pings meanwhile, until they end or the client leaves."""
        tasks = [asyncio.create_task(self._write_body(send)), asyncio.create_task(wait_for_disconnect(receive))]
        try:
            while True:
                done, _ = await asyncio.wait(tasks, timeout=self._ping_seconds, return_when=asyncio.FIRST_COMPLETED)
                if done:
                    return done.pop().result()
                await _send_in_time(send, _body_part(_PING))
        finally:
            for task in tasks:
                task.cancel()

    async def _write_body(self, send: Send) -> None:
        """Writes the entries, and then a `stream:closed` if it has to stop before their end."""
        try:
            await self._write_entries(send)
            return
        except _ServerStopping:
            reason = "The server is shutting down."
        except StoreError as error:
            log_error("A stream", error)
            reason = LOG_FAILURE
        except (Exception, SystemExit, TaskExit) as error:
            log_error("A stream", error)
            reason = "The stream failed. The server's log has the details."
        closed: Any = Event(
            id="",
            type="stream:closed",
            thread_id="",
            run_id=self._source.run_id,
            time=Time(ms=now_ms(), seq=0),
            payload=Closed(reason),
        )
        await send(_body_part(self.frame(closed)))

    async def _write_entries(self, send: Send) -> None:
        """Sends the frames that are ready together in one write.

        A deadline for each write would cost as much as the write, so only the pings have one.
        """
        source = self._source
        while source.ready or await self._wait_for_entries():
            frames = bytearray()
            while source.ready and len(frames) < WRITE_BYTES:
                frames += self.frame(source.ready.popleft())
            if frames:
                await send(_body_part(bytes(frames)))

    async def _wait_for_entries(self) -> bool:
        writer = asyncio.current_task()
        self._waiting_writer = writer
        if self._is_ending:
            asyncio.get_running_loop().call_soon(self.end)
        try:
            return await self._source.fill()
        except asyncio.CancelledError:
            was_ended = self._waiting_writer is None
            if writer and was_ended and writer.uncancel() == 0:  # Nobody but `end` has cancelled it.
                raise _ServerStopping from None
            raise
        finally:
            self._waiting_writer = None


def _body_part(data: bytes) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": True}


async def _send_in_time(send: Send, message: Message) -> None:
    async with asyncio.timeout(SEND_SECONDS):
        await send(message)


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def end_open_streams() -> None:
    for stream in _open_streams:
        stream.end()


def follow(request: Request, run_id: str) -> Response:
    """A stream of a run's entries, from its start or from after `Last-Event-ID`."""
    project = current_project()
    caller = caller_of(request)
    is_active = caller.find_run(run_id).status in ACTIVE
    last_id = request.headers.get("last-event-id")
    if last_id and not last_id.startswith(f"{run_id}."):
        raise NotFound(f"Last-Event-ID {clip(last_id, 80)!r} is not an entry of the run {run_id}.")
    after = queries.position(project.log, last_id) if last_id else 0
    if not is_active and not _has_more(project.log, run_id, after):
        return Response(status_code=204, headers={"X-Axon-Run": run_id})  # This stops a browser's reconnecting.

    run = project.supervisor.live.get(run_id)
    if not run:
        return EntryStream(caller, RemoteSubscription(project.supervisor, run_id, after, deltas=is_active))
    # A client that rejoins may already have the start of the message that is under way.
    so_far = not last_id or "so_far" in request.query_params
    return EntryStream(caller, Subscription(run, after=after, so_far=so_far))


def _has_more(log: Log, run_id: str, after: int) -> bool:
    """Whether there is anything to rejoin for. A `stream:opened` that was stored after the run's end is not."""
    page, _ = log.read_run(run_id, after)
    return any(entry.type != "stream:opened" for entry in page)
