"""The connections to one server, and the libcurl handles that use them."""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Any

import pycurl

from axon import __version__
from axon.engines.transport.environment import find_proxy, proxy_exemptions, trusted_certificates
from axon.engines.transport.transfer import Reader, Response, Transfer

CONNECT_SECONDS = 20  # Every other deadline is the caller's.
KEPT_IDLE = 256  # How many connections, and how many handles, wait for another request.
CROWD = 8  # With so many requests in flight, their streams are delivered in batches.

# Takes the IP address that is about to be dialled, and raises to refuse.
Guard = Callable[[str], None]

_SUPPRESS_CONNECT_HEADERS = 265  # PycURL has no name for this option of libcurl's.
_OPTIONS: dict[int, object] = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.USERAGENT: f"axon/{__version__}",
    pycurl.CONNECTTIMEOUT: CONNECT_SECONDS,
    pycurl.TCP_KEEPALIVE: True,
    pycurl.NOSIGNAL: True,
    pycurl.ACCEPT_ENCODING: "identity",  # Compression would delay a stream. What comes compressed anyway is decoded.
    _SUPPRESS_CONNECT_HEADERS: True,  # A proxy's status must not be taken for the server's.
}


class Pool:
    """The connections to one origin. With HTTP/2, requests share them. With HTTP/1.1, each request has its own.

    A pool with a guard uses no proxy, so the address that is checked is the server's.
    """

    def __init__(self, scheme: str, host: str, port: str, guard: Guard | None) -> None:
        self.is_retired = False  # It should get no more requests, and closes after its last one.
        self._multi = pycurl.AsyncCurlMulti(close_handles=True)
        self._multi.setopt(pycurl.M_MAXCONNECTS, KEPT_IDLE)
        self._idle_handles: list[pycurl.Curl] = []
        self._active_requests = 0
        self._is_http2 = None if scheme == "https" else False  # None until the first handshake has told.
        self._handshake: asyncio.Event | None = None  # Is there while a request is finding that out.
        self._host = host
        self._port = port
        self._guard = guard
        self._refusal: Exception | None = None

        proxy = "" if guard else find_proxy(scheme, host)
        self._options = _OPTIONS | {pycurl.PROXY: proxy, pycurl.NOPROXY: proxy_exemptions(port)}
        if scheme == "https" or proxy:
            file, folder = trusted_certificates()
            self._options |= {pycurl.CAINFO: file, pycurl.PROXY_CAINFO: file}
            self._options |= {pycurl.CAPATH: folder, pycurl.PROXY_CAPATH: folder}
        if guard:
            self._options[pycurl.OPENSOCKETFUNCTION] = self._open_socket

    @property
    def is_closed(self) -> bool:
        return bool(self._multi.closed)

    async def close(self) -> None:
        await self._multi.aclose()
        while self._idle_handles:
            self._idle_handles.pop().close()

    async def send(
        self, url: str, header_lines: list[bytes], body: bytes | None, limit: int, reader: Reader | None
    ) -> Response:
        """Makes a POST, or with no body a GET. Raises `pycurl.error`, or what the reader or the guard raised."""
        self._active_requests += 1
        handle = self._idle_handles.pop() if self._idle_handles else self._new_handle()
        try:
            if self._guard:
                handle.setopt(pycurl.RESOLVE, [await self._resolve()])
            if self._handshake:
                await self._handshake.wait()
            handle.setopt(pycurl.URL, url)
            handle.setopt(pycurl.HTTPHEADER, header_lines)
            handle.setopt(pycurl.PIPEWAIT, bool(self._is_http2))
            if body is None:
                handle.setopt(pycurl.HTTPGET, True)
            else:
                handle.setopt(pycurl.POSTFIELDS, body)
            transfer = Transfer(self._multi, handle, limit, reader, self._is_crowded)
            return await self._run(transfer, handle)
        except pycurl.error as error:
            if self._refusal and error.args[0] == pycurl.E_COULDNT_CONNECT:
                raise self._refusal from None
            raise
        finally:
            self._put_back(handle)
            self._active_requests -= 1
            if self.is_retired and not self._active_requests:
                await self.close()

    def _is_crowded(self) -> bool:
        return self._active_requests >= CROWD

    async def _run(self, transfer: Transfer, handle: pycurl.Curl) -> Response:
        try:
            if self._is_http2 is None and not self._handshake:
                return await self._run_first(transfer, handle)
            return await transfer.run()
        except asyncio.CancelledError:
            # A shared connection outlives its request. If it may be dead, no retry must be sent down it.
            if self._is_http2 and transfer.may_have_stalled:
                self.is_retired = True
            raise

    async def _run_first(self, transfer: Transfer, handle: pycurl.Curl) -> Response:
        """Runs a transfer that finds out whether the server speaks HTTP/2. Other requests wait for its handshake.

        `PIPEWAIT` is libcurl's own way to wait, but with an HTTP/1.1 server it waits for the whole first response.
        Before the response, only the request line that libcurl reports tells which version was agreed.
        """
        loop = asyncio.get_running_loop()
        handshake = self._handshake = asyncio.Event()

        def end_handshake() -> None:
            if not handshake.is_set():
                handle.setopt(pycurl.VERBOSE, False)
                self._handshake = None
                handshake.set()

        def on_report(kind: int, data: bytes) -> None:
            if kind == pycurl.INFOTYPE_HEADER_OUT and data.startswith((b"GET ", b"POST ")):
                self._is_http2 = data.partition(b"\r\n")[0].endswith(b" HTTP/2")
                loop.call_soon(end_handshake)

        handle.setopt(pycurl.DEBUGFUNCTION, on_report)
        handle.setopt(pycurl.VERBOSE, True)
        try:
            return await transfer.run()
        finally:
            end_handshake()

    async def _resolve(self) -> str:
        """The server's addresses, as an entry of libcurl's `RESOLVE`.

        Closing a pool blocks until libcurl's own lookups end. A guarded request's name is a stranger's choice, and a
        slow answer for it must not stop the event loop.
        """
        name = self._host.strip("[]").encode()
        try:
            found = await asyncio.get_running_loop().getaddrinfo(name, self._port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise pycurl.error(pycurl.E_COULDNT_RESOLVE_HOST, f"Could not resolve host: {error.strerror}") from None
        addresses = [f"[{address[0]}]" if family == socket.AF_INET6 else address[0] for family, *_, address in found]
        return f"*:{self._port}:{','.join(map(str, addresses))}"

    def _new_handle(self) -> pycurl.Curl:
        handle = pycurl.Curl()
        for option, value in self._options.items():
            handle.setopt(option, os.fsencode(value) if isinstance(value, str) else value)  # Text must be ASCII.
        return handle

    def _put_back(self, handle: pycurl.Curl) -> None:
        """Keeps a handle for another request, without the last one's body and callbacks."""
        if self.is_closed or len(self._idle_handles) >= KEPT_IDLE:
            handle.close()
            return
        handle.setopt(pycurl.POSTFIELDS, b"")
        handle.unsetopt(pycurl.HEADERFUNCTION)
        handle.unsetopt(pycurl.WRITEFUNCTION)
        self._idle_handles.append(handle)

    def _open_socket(self, _purpose: int, address: Any) -> socket.socket | int:
        assert self._guard
        try:
            self._guard(address.addr[0])
        except Exception as refusal:
            self._refusal = refusal
            return int(pycurl.SOCKET_BAD)
        try:
            opened = socket.socket(address.family, address.socktype, address.protocol)
        except OSError:  # As for IPv6 on a machine without it. libcurl tries the next address.
            return int(pycurl.SOCKET_BAD)
        asyncio.get_running_loop().call_soon(opened.close)  # PycURL gives libcurl a duplicate.
        return opened
