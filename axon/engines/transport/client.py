"""The HTTP client of the engines and the web tools."""

import re
from collections.abc import Mapping
from functools import lru_cache

import pycurl
from msgspec import Struct

from axon.engines.transport.environment import certificate_remedy
from axon.engines.transport.pool import Guard, Pool
from axon.engines.transport.transfer import Reader, Response

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CERTIFICATE_ERRORS = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)
_PERMANENT_ERRORS = (pycurl.E_UNSUPPORTED_PROTOCOL, pycurl.E_URL_MALFORMAT)


class HttpError(Exception):
    """A request that got no whole response. It is `transient` if another try might."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class Origin(Struct, frozen=True):
    """The server that a URL names."""

    scheme: str
    host: str
    port: str
    name: str  # For messages. It has no password, and the port only if the URL does.


class Client:
    """Sends requests, and keeps their connections open. It keeps no cookies and follows no redirects.

    Clients share no connections, so every connection of a client with a guard has passed that guard.
    """

    def __init__(self, guard: Guard | None = None) -> None:
        self._guard = guard
        self._pools: dict[Origin, Pool] = {}
        self._retired: list[Pool] = []

    async def close(self) -> None:
        for pool in (*self._pools.values(), *self._retired):
            await pool.close()

    async def send(
        self, url: str, headers: Mapping[str, str], body: bytes | None, *, limit: int, reader: Reader | None = None
    ) -> Response:
        """Makes a POST, or with no body a GET. Raises `HttpError`, or what the reader or the guard raised.

        Args:
            limit: The size of a body, decompressed, past which it is cut.
            reader: Takes the body as it comes, if the status is 200.
        """
        url, origin = parse_url(url)
        try:
            return await self._pool_for(origin).send(url, _header_lines(headers), body, limit, reader)
        except pycurl.error as error:
            raise _explain(error, origin) from None

    def _pool_for(self, origin: Origin) -> Pool:
        pool = self._pools.get(origin)
        if pool and pool.is_retired:
            self._retired = [old for old in (*self._retired, pool) if not old.is_closed]
        if not pool or pool.is_retired:
            pool = self._pools[origin] = Pool(origin.scheme, origin.host, origin.port, self._guard)
        return pool


@lru_cache(256)
def parse_url(url: str) -> tuple[str, Origin]:
    """A URL as libcurl reads it, and its origin. Raises `HttpError` unless it is a valid HTTP or HTTPS one."""
    if not url.isascii() or " " in url:
        url = _encode_url(url)
    try:
        parsed = pycurl.CurlUrl(url)
    except (pycurl.error, ValueError) as error:
        raise HttpError(f"the URL is not valid ({error.args[-1]})") from None
    if parsed.scheme not in ("http", "https"):
        raise HttpError("the URL must start with http:// or https://")
    name = f"{parsed.scheme}://{parsed.host}"
    if parsed.port:
        name = f"{name}:{parsed.port}"
    default_port = 443 if parsed.scheme == "https" else 80
    return parsed.url, Origin(parsed.scheme, parsed.host, port=str(parsed.port or default_port), name=name)


def _encode_url(url: str) -> str:
    from yarl import URL

    try:
        return str(URL(url))
    except ValueError as error:
        raise HttpError(f"the URL is not valid ({error})") from None


def _header_lines(headers: Mapping[str, str]) -> list[bytes]:
    """Headers as libcurl takes them. It sends a line as it is, so a line break would start another header."""
    lines = [b"Expect:"]  # Without this, a large body waits for the server's consent.
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise HttpError(f"{name!r} is not a valid name for a header")
        if "\r" in value or "\n" in value or "\0" in value:
            raise HttpError(f"the header {name} has a line break or a null character in its value. Remove it")
        line = f"{name}: {value}" if value.strip() else f"{name};"
        lines.append(line.encode(errors="surrogateescape"))
    return lines


def _explain(error: pycurl.error, origin: Origin) -> HttpError:
    code, reason = error.args
    if code in _CERTIFICATE_ERRORS:
        return HttpError(f"the certificate of {origin.name} cannot be verified: {reason}\n{certificate_remedy()}")
    return HttpError(f"no reply from {origin.name}: {reason}", transient=code not in _PERMANENT_ERRORS)
