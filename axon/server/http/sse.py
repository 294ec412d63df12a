"""Entries as server-sent events."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import Any, Protocol

from sse_starlette.sse import AppStatus, EventSourceResponse, SendTimeoutError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from axon.core.entries import Closed, Entry, Event, Time
from axon.core.errors import ConfigError, NotFound, StoreError, clip
from axon.core.ids import now_ms, root_of
from axon.core.json import to_json
from axon.core.states import ACTIVE
from axon.runs.patches.tasks import TaskExit
from axon.runs.subscription import Subscription
from axon.runtime.error_log import log_error
from axon.runtime.open_project import current_project
from axon.runtime.remote_subscription import RemoteSubscription
from axon.server.http.caller import Caller, caller_of
from axon.server.http.responses import LOG_FAILURE
from axon.store import queries
from axon.store.log import Log

SEND_SECONDS = 60
WRITE_BYTES = 1 << 16

# Left to itself, the library cuts every stream at SIGTERM. Ours end when their runs do.
AppStatus.enable_automatic_graceful_drain = False


class Source(Protocol):
    run_id: str
    ready: deque[Entry]

    async def fill(self) -> bool: ...

    def close(self) -> None: ...


class Closing(Exception):
    """Ends a stream whose run has not ended. Its text is for the client."""


class EntryStream(EventSourceResponse):
    open: "set[EntryStream]" = set()  # noqa: RUF012 - Shared on purpose, for the shutdown.

    def __init__(self, caller: Caller, source: Source) -> None:
        self._caller, self._source = caller, source
        self._filling: asyncio.Task[Any] | None = None  # The writer, while it waits for entries.
        self._closing = False
        ping = current_project().settings.server.ping_seconds
        headers = {"Cache-Control": "no-store, no-transform"}
        super().__init__(self._body(), headers=headers, ping=ping, sep="\n", send_timeout=SEND_SECONDS)

    async def begin(self) -> None:
        """Raises what a route's generator raises before its first entry, while a status can still say so."""
        if isinstance(self._source, IterableFeed):
            await self._source.begin()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.open.add(self)
        self._send = send
        try:
            if self._source.run_id:
                self.headers["X-Axon-Run"] = self._source.run_id
            with suppress(SendTimeoutError):  # The client has stopped reading. It can rejoin.
                await super().__call__(scope, receive, send)
        finally:
            self.open.discard(self)
            self._source.close()

    def end(self) -> None:
        """For a stream that would outlast the server. What it already has is still sent."""
        self._closing = True
        if self._filling:
            self._filling.cancel()
            self._filling = None

    def frame(self, entry: Entry) -> bytes:
        shown = self._caller.view(entry)
        if shown is None:
            return b""
        if shown.type.endswith(":delta") or shown.type == "stream:closed":
            return b"data: %b\n\n" % to_json(shown)
        return b"id: %b\ndata: %b\n\n" % (shown.id.encode(), to_json(shown))

    async def _body(self) -> AsyncIterator[bytes]:
        try:
            await self._write_all()
            return
        except Closing as closing:
            reason = str(closing)
        except StoreError as error:
            log_error("A stream", error)
            reason = LOG_FAILURE
        except (Exception, SystemExit, TaskExit) as error:
            log_error("A stream", error)
            reason = "The stream failed. The server's log has the details."
        closed: Any = Event("", "stream:closed", "", self._source.run_id, Time(now_ms(), 0), Closed(reason))
        yield self.frame(closed)

    async def _write_all(self) -> None:
        """Frames that are ready together share one write.

        The library's deadline for each write costs as much as the write, so only its pings have one.
        """
        source = self._source
        while source.ready or await self._fill():
            write = bytearray()
            while source.ready and len(write) < WRITE_BYTES:
                write += self.frame(source.ready.popleft())
            if write:
                await self._send({"type": "http.response.body", "body": bytes(write), "more_body": True})

    async def _fill(self) -> bool:
        task = self._filling = asyncio.current_task()
        if self._closing:
            asyncio.get_running_loop().call_soon(self.end)
        try:
            return await self._source.fill()
        except asyncio.CancelledError:
            if task and not self._filling and not task.uncancel():
                raise Closing("The server is shutting down.") from None
            raise
        finally:
            self._filling = None


class IterableFeed:
    """A route's own iterable, such as a generator that filters a stream."""

    def __init__(self, caller: Caller, entries: AsyncIterable[Entry]) -> None:
        self.ready: deque[Entry] = deque()
        self.run_id = ""
        self._caller, self._earlier = caller, [run for run in caller.runs if run.done.done()]
        self._wanted, self._news = asyncio.Event(), asyncio.Event()
        self._pump = current_project().loop.create_task(self._read(entries))
        self._pump.add_done_callback(lambda _: self._news.set())

    async def begin(self) -> None:
        """A generator starts its run only when it is first read, and the header must name that run."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), 0.2)
        if self.ready:
            self.run_id = root_of(self.ready[0].run_id)
        elif self._pump.done():
            self._pump.result()
        elif runs := [run for run in self._caller.runs if run not in self._earlier and self._caller.sees_run(run.id)]:
            self.run_id = runs[-1].id

    async def fill(self) -> bool:
        while not self.ready and not self._pump.done():
            self._news.clear()
            self._wanted.set()
            await self._news.wait()
        if not self.ready:
            self._pump.result()
        return bool(self.ready)

    def close(self) -> None:
        """It goes on unread for as long as it has a run, since it may start another when that one ends."""
        self.ready = deque(maxlen=0)
        self._wanted.set()
        loop = self._pump.get_loop()

        def look(idle: bool) -> None:
            busy = any(not run.done.done() for run in self._caller.runs)
            if self._pump.done() or (idle and not busy):
                self._pump.cancel()
            else:
                loop.call_later(0.25, look, not busy)

        look(False)

    async def _read(self, entries: AsyncIterable[Entry]) -> None:
        last = ""
        try:
            async for entry in entries:
                if not isinstance(entry, Event):
                    raise ConfigError(f"send_stream got {clip(repr(entry), 80)}, which is not an entry.")
                self._caller.note_streamed(root_of(entry.run_id), output=False)
                self.ready.append(entry)
                self._news.set()
                last = entry.type
                if len(self.ready) >= 64:
                    self._wanted.clear()
                    await self._wanted.wait()
                elif not self.ready:
                    await asyncio.sleep(0)
        except Exception as error:
            # A run's failure is raised after its entry, which has told the client all that it may know.
            is_told = any(run.error is error for run in self._caller.runs) and last.startswith("pathway:")
            if isinstance(error, StoreError) or not is_told:
                raise


def follow(request: Request, run_id: str) -> Response:
    """A run's entries, from its start or from after `Last-Event-ID`."""
    project, caller = current_project(), caller_of(request)
    log, last = project.log, request.headers.get("last-event-id")
    row = caller.find_run(run_id)
    if last and not last.startswith(f"{run_id}."):
        raise NotFound(f"Last-Event-ID {clip(last, 80)!r} is not an entry of the run {run_id}.")
    after = queries.position(log, last) if last else 0
    if row.status not in ACTIVE and not _has_more(log, run_id, after):
        return Response(status_code=204, headers={"X-Axon-Run": run_id})  # This stops a browser's reconnecting.
    if not (run := project.supervisor.live.get(run_id)):
        return EntryStream(caller, RemoteSubscription(project.supervisor, run_id, after, deltas=row.status in ACTIVE))
    so_far = not last or "so_far" in request.query_params  # One who rejoins may have a message's start already.
    return EntryStream(caller, Subscription(run, after=after, so_far=so_far))


def _has_more(log: Log, run_id: str, after: int) -> bool:
    """A run that had ended before it was streamed has `stream:opened` after its end, which is nothing to rejoin for."""
    page, _ = log.read_run(run_id, after)
    return any(entry.type != "stream:opened" for entry in page)
