"""One HTTP exchange for a tool, under the network rules and the address guard."""

import socket
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from axon import __version__
from axon.core.errors import PolicyDenied, ToolError, clip
from axon.policy import network
from axon.policy.rules import Layer, PolicyVerdict
from axon.runs.scope import current_scope

LARGEST_BODY = 5 << 20
MOST_REDIRECTS = 10


async def exchange(id: str, method: str, url: str, **sent: Any) -> tuple[aiohttp.ClientResponse, bytes]:
    """Each redirect is judged anew. Only a GET follows one, as the other would carry its key along."""
    scope = current_scope.get()
    assert scope
    resolver = _Guarded(id, scope.run.layers)
    connector, agent = aiohttp.TCPConnector(resolver=resolver), {"User-Agent": f"axon/{__version__}"}
    async with aiohttp.ClientSession(connector=connector, headers=agent) as session:
        for _ in range(MOST_REDIRECTS + 1):
            resolver.refuse(network.judge(scope.run.layers, url))
            async with session.request(method, url, allow_redirects=False, **sent) as response:
                if method == "GET" and 300 < response.status < 400 and "Location" in response.headers:
                    url = str(response.url.join(URL(response.headers["Location"])))
                    continue
                body = bytearray()
                while len(body) <= LARGEST_BODY and (data := await response.content.readany()):
                    body += data
                if response.status < 300:
                    return response, bytes(body)
                said = f"HTTP {response.status} from {clip(url)}: {clip(body[:400].decode(errors='replace'))}"
                raise (ConnectionError if response.status == 429 or response.status >= 500 else ToolError)(said)
    raise ToolError(f"{clip(url)} redirects more than {MOST_REDIRECTS} times.")


class _Guarded(aiohttp.ThreadedResolver):
    """The addresses that are checked are the ones that are dialled, so a name cannot change in between."""

    def __init__(self, id: str, layers: tuple[Layer, ...]) -> None:
        super().__init__()
        self._id, self._layers = id, layers

    def refuse(self, verdict: PolicyVerdict | None) -> None:
        if verdict:
            raise PolicyDenied(self._id, verdict.layer, verdict.rule)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        for each in found:
            self.refuse(network.guard(self._layers, host, each["host"]))
        return found
