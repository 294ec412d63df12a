"""Endpoints, and the choice of one for a request."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from starlette.exceptions import HTTPException
from starlette.routing import Match, Route
from starlette.types import Scope

Access = Literal["anyone", "principal", "operator"]


class Endpoint:
    """A Starlette route, with who may call it and what the OpenAPI document says of it.

    With no `method`, it takes any. `body` and `returns` are types, and `query` and `headers` are the names that it
    reads. One that `streams` answers with server-sent events. With `shared_threads`, a thread's name means the same
    thread for all of its anonymous callers.
    """

    def __init__(
        self,
        method: str | None,
        path: str,
        handler: Callable[..., Any],
        access: Access,
        *,
        body: Any = None,
        returns: Any = None,
        streams: bool = False,
        query: tuple[str, ...] = (),
        headers: tuple[str, ...] = (),
        shared_threads: bool = False,
    ) -> None:
        self.method = method
        self.handler = handler
        self.access = access
        self.body = body
        self.returns = returns
        self.streams = streams
        self.query = query
        self.headers = headers
        self.shared_threads = shared_threads
        # To Starlette, no list of methods means GET, and an empty one means any.
        self.route = Route(path, handler, methods=[method] if method else [])
        # Starlette's pattern finds no catch-all that has a newline in it, and drops one from the end.
        self.route.path_regex = re.compile(self.route.path_regex.pattern.removesuffix("$") + r"\Z", re.DOTALL)
        self.path = self.route.path_format
        self.is_api = self.path.startswith("/api")


def rank(endpoint: Endpoint) -> tuple[list[int], bool]:
    """A sort key. A fixed segment beats a parameter, which beats a catch-all, and a named method beats any."""
    segments = endpoint.route.path.split("/")
    return [_segment_rank(segment) for segment in segments], endpoint.method is None


def _segment_rank(segment: str) -> int:
    if ":path" in segment:
        return 2
    return 1 if "{" in segment else 0


class Resolution(NamedTuple):
    """The endpoint that takes a request, or else the methods that its path does take."""

    endpoint: Endpoint | None
    path_params: dict[str, str]
    allowed_methods: Sequence[str] = ()

    def refusal(self) -> HTTPException:
        """The answer to a request that no endpoint takes."""
        if not self.allowed_methods:
            return HTTPException(404, "No such route.")
        allowed = ", ".join(self.allowed_methods)
        return HTTPException(405, f"Use {allowed}.", {"Allow": allowed})


def resolve(endpoints: Sequence[Endpoint], method: str, path: str) -> Resolution:
    """Finds the first endpoint that takes the request.

    Starlette's `Router` would answer 404 and 405 before auth, and its `Allow` names the methods of only one route.
    """
    scope: Scope = {"type": "http", "method": method, "path": path}
    allowed = set()
    for endpoint in endpoints:
        match, found = endpoint.route.matches(scope)
        if match is Match.FULL:
            return Resolution(endpoint, found["path_params"])
        if match is Match.PARTIAL:
            allowed.add(str(endpoint.method))
    return Resolution(None, {}, sorted(allowed))
