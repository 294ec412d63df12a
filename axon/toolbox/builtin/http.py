"""An HTTP request for a tool, under the network rules and the address guard."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from yarl import URL

from axon.core.errors import PolicyDenied, ToolError, clip
from axon.engines.transport.client import Client, HttpError, parse_url
from axon.engines.transport.transfer import Response
from axon.policy import network
from axon.policy.rules import Layer, PolicyVerdict
from axon.toolbox.io import disk

LARGEST_BODY = 5 << 20
MAX_REDIRECTS = 10


@dataclass(frozen=True)
class Page:
    """A successful response."""

    url: str  # After any redirects.
    content_type: str
    body: bytes  # It is read until it is over `LARGEST_BODY`.

    @property
    def media_type(self) -> str:
        return self.content_type.partition(";")[0].strip().lower() or "application/octet-stream"

    @property
    def charset(self) -> str | None:
        match = re.search(r'(?i);\s*charset="?([^\s";]+)', self.content_type)
        return match[1] if match else None


async def fetch(tool_id: str, url: str, *, json: object = None, headers: dict[str, str] | None = None) -> Page:
    """Gets `url`, or posts `json` to it.

    Each redirect is judged anew. Only a GET follows one, as a POST would carry its key along.
    """
    layers = disk.scope().run.layers
    headers = {"Accept-Encoding": "gzip, deflate", **(headers or {})}
    body = None
    if json is not None:
        body = msgspec.json.encode(json)
        headers["Content-Type"] = "application/json"
    for _ in range(MAX_REDIRECTS + 1):
        try:
            response = await _send(tool_id, layers, url, headers, body)
        except HttpError as error:
            raise _failure(f"{clip(url)} cannot be fetched: {error}", transient=error.transient) from None
        received = response.headers()
        if body is None and 300 < response.status < 400 and "location" in received:
            url = str(URL(url).join(URL(received["location"])))
            continue
        if response.status >= 300:
            said = clip(response.body.decode(errors="replace"))
            transient = response.status == 429 or response.status >= 500
            raise _failure(f"HTTP {response.status} from {clip(url)}: {said}", transient=transient)
        return Page(url, received.get("content-type", ""), response.body)
    raise ToolError(f"{clip(url)} redirects more than {MAX_REDIRECTS} times.")


async def _send(
    tool_id: str, layers: Sequence[Layer], url: str, headers: dict[str, str], body: bytes | None
) -> Response:
    """One request, on a connection of its own, since one that is open already would not pass the guard again."""
    _enforce(tool_id, network.judge(layers, url))
    # libcurl may read a host differently, as it does `%61.example`. The rules must hold for the one that it dials.
    url, origin = parse_url(str(URL(url)))
    _enforce(tool_id, network.judge(layers, origin.name))
    host = origin.host.strip("[]")
    client = Client(guard=lambda address: _enforce(tool_id, network.guard(layers, host, address)))
    try:
        return await client.send(url, headers, body, limit=LARGEST_BODY)
    finally:
        await client.close()


def _failure(message: str, *, transient: bool) -> Exception:
    return ConnectionError(message) if transient else ToolError(message)  # The gate retries only the first.


def _enforce(tool_id: str, verdict: PolicyVerdict | None) -> None:
    if verdict:
        raise PolicyDenied(tool_id, verdict.layer, verdict.rule)
