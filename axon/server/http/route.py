"""A route, with who may call it and what the OpenAPI document says of it."""

from collections.abc import Callable
from typing import Any, Literal

from starlette.routing import compile_path

Access = Literal["anyone", "principal", "operator"]


class Endpoint:
    """One route. With no `method`, it takes any. `returns` is a type, or "entries" for a stream.

    With `shared_threads`, a thread's name means the same thread for all of its anonymous callers.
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
        query: tuple[str, ...] = (),
        shared_threads: bool = False,
    ) -> None:
        self.method, self.handler, self.access = method, handler, access
        self.body, self.returns, self.query = body, returns, query
        self.shared_threads = shared_threads
        self.pattern, self.path, converters = compile_path(path)
        self.parameters = tuple(converters)
        # A fixed segment beats a parameter, which beats a catch-all; and a named method beats any.
        self.rank = [("{" in part) + (":path" in part) for part in path.split("/")], method is None

    def takes(self, method: str) -> bool:
        return self.method in (None, method) or (self.method, method) == ("GET", "HEAD")
