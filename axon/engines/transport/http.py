"""Posts a request and feeds its event stream to a protocol's assembler."""

import asyncio
from contextlib import suppress
from functools import cache
from io import BytesIO
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from axon.core.errors import ProviderError, clip
from axon.core.settings import LOOPBACK
from axon.engines.assembler import Assembler
from axon.engines.base import ModelResponse
from axon.engines.errors import failure
from axon.engines.transport.sse import Framer

LARGEST_REPLY = 256 << 20
_ERROR_BYTES = 1 << 16


class Http:
    """The HTTP client that a project's engines share. It keeps connections open between requests."""

    def __init__(self) -> None:
        # Deadlines belong to the retry layer. `trust_env` would read the proxy settings for every request.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=20),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Accept-Encoding"],
        )
        self._route = cache(_route)

    async def close(self) -> None:
        await self._session.close()

    async def stream(self, url: str, headers: dict[str, str], body: bytes, assembler: Assembler) -> ModelResponse:
        return await assembler.assemble(self._post(url, headers, body, assembler))

    async def _post(self, url: str, headers: dict[str, str], body: bytes, assembler: Assembler) -> None:
        target, proxy = self._route(url)
        data = body if len(body) < 1 << 20 else BytesIO(body)  # aiohttp warns of large bodies given as bytes.
        try:
            # A redirect would carry the key to another host.
            async with self._session.post(
                target, data=data, headers=headers, proxy=proxy, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise failure(await _read_error_body(response), response.status, response.headers)
                assembler.listener.accepted()
                await _read_events(response, assembler)
        except (aiohttp.ClientError, OSError) as error:
            reason = f"no reply from {target.origin()}: {error or type(error).__name__}"
            transient = not isinstance(error, aiohttp.ClientSSLError)
            raise ProviderError(reason, transient=transient) from None


def _route(url: str) -> tuple[URL, str | None]:
    """The parsed URL, and the proxy to reach it through, if any."""
    target = URL(url)
    host = target.host or ""
    if host in LOOPBACK or proxy_bypass(host):
        return target, None
    return target, getproxies().get(target.scheme)


async def _read_error_body(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while len(body) < _ERROR_BYTES:
        data = await response.content.readany()
        if not data:
            break
        body += data
    return body


async def _read_events(response: aiohttp.ClientResponse, assembler: Assembler) -> None:
    """Feeds the assembler until the protocol's last event, or the end of the body."""
    content = response.content
    framer = Framer()
    size = 0
    has_events = False
    opening = b""  # The start of the body, in case it is an error and not an event stream.
    while not assembler.ended:
        data = await content.readany()
        size += len(data)
        if size > LARGEST_REPLY:
            raise ProviderError(f"it sent a reply of over {LARGEST_REPLY >> 20} MiB")
        events = framer.feed(data or b"\n\n")  # The end of the body ends its last event too.
        if events:
            has_events = True
            _feed(assembler, events)
        elif not has_events and len(opening) < _ERROR_BYTES:
            opening += data
        if not data:
            if not has_events:
                _reject_document(opening)
            return
    if not content.is_eof():  # The connection can be used again only if the body is read to its end.
        with suppress(TimeoutError):
            await asyncio.wait_for(content.wait_eof(), 0.1)


def _feed(assembler: Assembler, events: list[bytes]) -> None:
    for event in events:
        try:
            assembler.feed(event)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            shown = clip(event[:400].decode(errors="replace"))
            raise ProviderError(f"it sent an unreadable event ({error}): {shown}", transient=True) from None


def _reject_document(body: bytes) -> None:
    """Raises if a body with no events is JSON or HTML, which is how some servers send an error with status 200."""
    if body.lstrip().startswith((b"{", b"[", b"<")):
        error = failure(body)
        message = f"it did not answer with an event stream: {error}"
        raise type(error)(message, error.status, problem=error.problem)
