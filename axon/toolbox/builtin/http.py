"""An HTTP request for a tool, under the network rules and the address guard."""

import socket
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from axon import __version__
from axon.core.errors import PolicyDenied, ToolError, clip
from axon.policy import network
from axon.policy.rules import Layer, PolicyVerdict
from axon.toolbox.io import disk

LARGEST_BODY = 5 << 20
MAX_REDIRECTS = 10


async def fetch(tool_id: str, method: str, url: str, **options: Any) -> tuple[aiohttp.ClientResponse, bytes]:
    """A successful response, and its body, which is read until it is over `LARGEST_BODY`.

    Each redirect is judged anew. Only a GET follows one, as a POST would carry its key along.
    """
    layers = disk.scope().run.layers
    connector = aiohttp.TCPConnector(resolver=_GuardedResolver(tool_id, layers))
    async with aiohttp.ClientSession(connector=connector, headers={"User-Agent": f"axon/{__version__}"}) as session:
        for _ in range(MAX_REDIRECTS + 1):
            _enforce(tool_id, network.judge(layers, url))
            async with session.request(method, url, allow_redirects=False, **options) as response:
                if method == "GET" and 300 < response.status < 400 and "Location" in response.headers:
                    url = str(response.url.join(URL(response.headers["Location"])))
                    continue
                body = await _read_body(response)
                _raise_for_status(response.status, url, body)
                return response, body
    raise ToolError(f"{clip(url)} redirects more than {MAX_REDIRECTS} times.")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while len(body) <= LARGEST_BODY and (data := await response.content.readany()):
        body += data
    return bytes(body)


def _raise_for_status(status: int, url: str, body: bytes) -> None:
    if status < 300:
        return
    message = f"HTTP {status} from {clip(url)}: {clip(body[:400].decode(errors='replace'))}"
    if status == 429 or status >= 500:
        raise ConnectionError(message)  # The gate retries this one.
    raise ToolError(message)


def _enforce(tool_id: str, verdict: PolicyVerdict | None) -> None:
    if verdict:
        raise PolicyDenied(tool_id, verdict.layer, verdict.rule)


class _GuardedResolver(aiohttp.ThreadedResolver):
    """A resolver that refuses private addresses.

    The addresses that it checks are the ones that are dialled, so a name cannot change in between.
    """

    def __init__(self, tool_id: str, layers: tuple[Layer, ...]) -> None:
        super().__init__()
        self._tool_id = tool_id
        self._layers = layers

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        for address in found:
            _enforce(self._tool_id, network.guard(self._layers, host, address["host"]))
        return found
