"""Calls a project's routes in this process, so that the scripted model and the fakes hold."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, cast

import httpx2
import msgspec
from starlette.types import Receive, Scope, Send

from axon.core.entries import PAYLOADS, Entry, Event
from axon.runs.scope import in_user_code
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import Identity, current_identity
from axon.server.app import build
from axon.server.http.auth import operator_token


class Client(httpx2.AsyncClient):
    """An HTTP client for the project's routes. Auth and middleware run, and plugins do not.

    It sends the operator's token, unless it is given `headers`. It awaits `after_request` before each response.
    """

    def __init__(
        self,
        project: OpenProject,
        headers: dict[str, str] | None = None,
        after_request: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        app = build(project, dev=False)

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            in_user_code.set(True)
            current_identity.set(Identity())  # As in a server, whoever the test acts as.
            await app(scope, receive, send)

        async def in_own_task(scope: Scope, receive: Receive, send: Send) -> None:
            await asyncio.create_task(guarded(scope, receive, send))  # Its principal must not become the test's.
            if after_request:
                await after_request()

        if headers is None:
            headers = {"Authorization": f"Bearer {operator_token(project)}"}
        super().__init__(transport=httpx2.ASGITransport(in_own_task), base_url="http://localhost", headers=headers)

    async def entries(self, path: str, json: object = None) -> list[Entry]:
        """Every entry of the stream that answers a POST of `json`, or else a GET."""
        __tracebackhide__ = True
        response = await self.request("GET" if json is None else "POST", path, json=json)
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            raise AssertionError(f"{path} gave no stream, but {response.status_code}: {response.text}")
        return list(_decode(response.text.split("\n")))


def _decode(lines: Iterable[str]) -> Iterator[Entry]:
    for line in lines:
        if line.startswith("data: "):
            data: Any = msgspec.json.decode(line.removeprefix("data: "))
            yield cast(Entry, msgspec.convert(data, Event[str, PAYLOADS[data["type"]]]))  # type: ignore[valid-type]
