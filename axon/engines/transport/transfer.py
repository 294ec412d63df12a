"""One request in flight: from libcurl's callbacks to a response, or to the reader of a stream."""

import asyncio
import re
from collections.abc import Callable
from contextvars import Context, copy_context
from time import monotonic
from typing import Protocol

import pycurl
from msgspec import Struct

LINGER_SECONDS = 0.1  # How long a body that is no longer needed may take to end, so that its connection is kept.
STALL_SECONDS = 1  # After this long with no bytes, nothing shows that a connection still works.
TICK_SECONDS = 0.02  # Among many streams, the longest that bytes wait for those that follow them.
PROMPT_DELIVERIES = 8  # So many never wait. That is enough for each protocol's opening events and its first token.
_STATUS_LINE = re.compile(rb"HTTP/[\d.]+\s+(\d{3})")
_ABORT = 0  # A write callback that takes no bytes ends its transfer.


class Response(Struct):
    """A server's answer, of any status."""

    status: int
    header_lines: list[bytes]
    body: bytes  # Empty if a reader has taken it.
    is_cut: bool  # The body passed its limit, and the rest was not read.

    def headers(self) -> dict[str, str]:
        """The headers, by their names in lower case."""
        fields = (line.decode(errors="replace").partition(":") for line in self.header_lines)
        return {name.lower(): value.strip() for name, colon, value in fields if colon}


class Reader(Protocol):
    """Takes the body of a response with status 200 as it comes. What it raises ends the request."""

    limit: int  # The most bytes that it takes.

    def feed(self, data: bytes) -> bool:
        """Takes more of the body, and says whether it now has all that it needs. The first piece may be empty."""


class Transfer:
    """One request, on a handle that is ready to send it.

    libcurl's callbacks only collect bytes. The reader gets all that one read of the socket brought at once, outside
    libcurl, and with the context variables of the task that made the request.

    While `is_crowded` says so, the middle of a body is delivered on the ticks of a clock that all transfers share. To
    pass a piece on costs far more than to read it, and hardly more for several pieces than for one.
    """

    def __init__(
        self,
        multi: pycurl.AsyncCurlMulti,
        handle: pycurl.Curl,
        limit: int,
        reader: Reader | None,
        is_crowded: Callable[[], bool],
    ) -> None:
        self._multi = multi
        self._handle = handle
        self._reader = reader
        self._is_crowded = is_crowded
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()

        self._status = 0
        self._header_lines: list[bytes] = []
        self._chunks: list[bytes] = []
        self._size = 0
        self._limit = limit
        self._is_streaming = False  # The body goes to the reader.

        self._delivery: asyncio.Handle | None = None
        self._deliveries = 0
        self._linger: asyncio.TimerHandle | None = None  # Set once the reader needs no more.
        self._error: BaseException | None = None  # What the reader raised.
        self._outcome: asyncio.Future[pycurl.Curl]
        self._is_stopped = False
        self._last_active_at = monotonic()

    @property
    def may_have_stalled(self) -> bool:
        return monotonic() - self._last_active_at >= STALL_SECONDS

    async def run(self) -> Response:
        """The response. Raises `pycurl.error`, or what the reader raised."""
        self._handle.setopt(pycurl.HEADERFUNCTION, self._on_header)
        self._handle.setopt(pycurl.WRITEFUNCTION, self._on_body)
        # The client's timers and socket watchers serve every request, so they get no request's context. In a durable
        # script's, a timer would be recorded as the script's own.
        self._outcome = Context().run(self._multi.add_handle, self._handle)
        task = asyncio.current_task()
        assert task
        earlier_cancels = task.cancelling()
        try:
            await self._until_body_ends()
        except asyncio.CancelledError:
            if not self._is_stopped or task.cancelling() > earlier_cancels:
                raise
        except pycurl.error:
            if not (self._is_stopped or self._linger or self._size > self._limit):
                raise
        finally:
            if self._linger:
                self._linger.cancel()
        if self._error:
            raise self._error
        return Response(self._status, self._header_lines, b"".join(self._chunks), is_cut=self._size > self._limit)

    async def _until_body_ends(self) -> None:
        """However the body ends, the reader gets what was still waiting for a tick."""
        try:
            await self._outcome
        finally:
            if self._delivery:
                self._delivery.cancel()
                self._deliver()

    def _on_header(self, line: bytes) -> None:
        if self._status < 200 and (status_line := _STATUS_LINE.match(line)):
            self._status = int(status_line[1])
            self._header_lines.clear()  # They were an interim response's.
            if self._status == 200 and self._reader:
                self._is_streaming = True
                self._limit = self._reader.limit
                self._delivery = self._schedule_delivery()
        else:
            self._header_lines.append(line)

    def _on_body(self, data: bytes) -> int | None:
        self._chunks.append(data)
        self._size += len(data)
        if self._is_streaming and not self._delivery:
            self._delivery = self._schedule_delivery()
        return _ABORT if self._size > self._limit else None

    def _schedule_delivery(self) -> asyncio.Handle:
        self._deliveries += 1
        if self._deliveries <= PROMPT_DELIVERIES or not self._is_crowded():
            return self._loop.call_soon(self._deliver, context=self._context)
        until_tick = -self._loop.time() % TICK_SECONDS
        return self._loop.call_later(until_tick, self._deliver, context=self._context)

    def _deliver(self) -> None:
        assert self._reader
        self._delivery = None
        self._last_active_at = monotonic()
        data = b"".join(self._chunks)
        self._chunks.clear()
        if self._linger or self._is_stopped or self._outcome.cancelled():
            return
        try:
            if self._reader.feed(data):
                self._linger = self._loop.call_later(LINGER_SECONDS, self._stop)
        except BaseException as error:
            self._error = error
            self._stop()

    def _stop(self) -> None:
        self._is_stopped = True
        self._outcome.cancel()
