"""Posts a request and feeds its event stream to a protocol's assembler."""

from axon.core.errors import ProviderError
from axon.engines.assembler import Assembler
from axon.engines.base import ModelResponse
from axon.engines.errors import failure
from axon.engines.transport.client import Client, HttpError
from axon.engines.transport.sse import Framer
from axon.engines.transport.transfer import Reader

LARGEST_REPLY = 256 << 20
LARGEST_DOCUMENT = 16 << 20
_ERROR_BYTES = 1 << 16


class Http:
    """The HTTP client that a project's engines share. Whatever goes wrong with a request is a `ProviderError`.

    Deadlines belong to the retry layer. A redirect is an error, since it would carry the key to another host.
    """

    def __init__(self) -> None:
        self._client = Client()

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, url: str, headers: dict[str, str], body: bytes, assembler: Assembler) -> ModelResponse:
        """Posts `body`, and returns the reply that `assembler` builds from the events of the response."""
        return await assembler.assemble(self._read_events(url, headers, body, assembler))

    async def post_json(self, url: str, headers: dict[str, str], body: bytes) -> bytes:
        """Posts JSON, and returns the whole body of the response."""
        if "content-type" not in map(str.lower, headers):
            headers = {"Content-Type": "application/json", **headers}
        return await self._post(url, headers, body, None)

    async def _read_events(self, url: str, headers: dict[str, str], body: bytes, assembler: Assembler) -> None:
        reader = _EventReader(assembler)
        await self._post(url, headers, body, reader)
        reader.finish()

    async def _post(self, url: str, headers: dict[str, str], body: bytes, reader: Reader | None) -> bytes:
        limit = _ERROR_BYTES if reader else LARGEST_DOCUMENT
        try:
            response = await self._client.send(url, headers, body, limit=limit, reader=reader)
        except HttpError as error:
            raise ProviderError(str(error), transient=error.transient) from None
        if response.status != 200:
            raise failure(response.body, response.status, response.headers(), url)
        if response.is_cut:
            largest = reader.limit if reader else limit
            raise ProviderError(f"it sent a reply of over {largest >> 20} MiB")
        return response.body


class _EventReader:
    """Feeds an assembler until the protocol's last event, or the end of the body."""

    limit = LARGEST_REPLY

    def __init__(self, assembler: Assembler) -> None:
        self._assembler = assembler
        new_framer = type(assembler).framer or Framer
        self._framer = new_framer()
        self._has_started = False
        self._has_events = False
        self._opening = b""  # The start of the body, in case it is an error and not an event stream.

    def feed(self, data: bytes) -> bool:
        if not self._has_started:
            self._has_started = True
            self._assembler.listener.accepted()
        events = self._framer.feed(data) if data else None
        if events:
            self._has_events = True
            self._assembler.feed_all(events)
        elif not self._has_events and len(self._opening) < _ERROR_BYTES:
            self._opening += data
        return self._assembler.ended

    def finish(self) -> None:
        """Takes the end of the body, which ends its last event too."""
        if not self._assembler.ended:
            self.feed(b"\n\n")
        if not self._has_events:
            _reject_document(self._opening)


def _reject_document(body: bytes) -> None:
    """Raises if a body with no events is JSON or HTML, which is how some servers send an error with status 200."""
    if body.lstrip().startswith((b"{", b"[", b"<")):
        error = failure(body)
        message = f"it did not answer with an event stream: {error}"
        raise type(error)(message, error.status, problem=error.problem)
