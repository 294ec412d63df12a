"""Loads the project's `server/` folder: routes, middleware, plugins and auth."""

import ast
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axon.catalog.files import FileIndex, read_text
from axon.catalog.imports import load_module
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import HandlerOptions, handler_options
from axon.workers import schedules

if TYPE_CHECKING:
    from axon.devtools.doctor import Diagnosis

Lifespan = Callable[[], AbstractAsyncContextManager[object]]
METHODS = ("get", "post", "put", "patch", "delete", "head", "options")


def load_routes(project: OpenProject, *, quietly: bool = False) -> list[Endpoint]:
    """The endpoints of `server/api`. A file that cannot load answers 500, and leaves the others alone."""
    endpoints = []
    files_by_route: dict[tuple[str | None, str], Path] = {}
    for path in _python_files(project, "api"):
        method, url = _method_and_url(project, path)
        try:
            endpoints.append(_load_route(project, path))
        except ConfigError as error:
            if not quietly:
                log_error(f"Loading {shorten(path)}", error)
            endpoints.append(Endpoint(method, url, _failing_handler(str(error)), "principal"))
        without_parameter_names = re.sub(r"\{\w+", "{", url)
        first = files_by_route.setdefault((method, without_parameter_names), path)
        if first != path:
            raise ConfigError(f"{shorten(first)} and {shorten(path)} are both the route {url}. Remove one.")
    return endpoints


def load_middleware(project: OpenProject) -> list[Callable[..., Any]]:
    """The functions of `server/middleware`, in the order of their files' names."""
    functions: list[Callable[..., Any]] = []
    for path in _python_files(project, "middleware"):
        function = _load_function(project, path, "middleware", parameters=("request", "call_next"))
        if not inspect.iscoroutinefunction(function):
            raise ConfigError(f"{shorten(path)}: middleware must be `async def`.")
        functions.append(function)
    return functions


def load_authenticate(project: OpenProject) -> Callable[..., Any] | None:
    """The function of `server/auth.py`, if there is such a file."""
    path = project.root / "server" / "auth.py"
    if not path.exists():
        return None
    return _load_function(project, path, "authenticate", parameters=("request",))


def load_plugins(project: OpenProject) -> dict[Path, Lifespan]:
    """The lifespans of `server/plugins`, in the order of their files' names."""
    plugins: dict[Path, Lifespan] = {}
    for path in _python_files(project, "plugins"):
        # The author may have put it under `asynccontextmanager` already.
        function = inspect.unwrap(_load_function(project, path, "lifespan", parameters=()))
        if not inspect.isasyncgenfunction(function):
            raise ConfigError(
                f"{shorten(path)}: lifespan must be `async def`, with one `yield` between start and stop."
            )
        plugins[path] = asynccontextmanager(function)
    return plugins


async def diagnose(project: OpenProject) -> "Diagnosis":
    """All that the doctor finds, with what would keep a server from starting or a route from answering."""
    from axon.devtools.doctor import attempt, examine

    checks: list[Callable[[], object]] = []
    if project.exists:
        checks += [partial(_load_route, project, path) for path in _python_files(project, "api")]
        checks += [
            partial(load_routes, project, quietly=True),
            partial(load_authenticate, project),
            partial(load_middleware, project),
            partial(load_plugins, project),
            partial(schedules.read, project),
        ]
    findings = [finding for check in checks for finding in attempt("server", check)]
    return await examine(project, *findings)


def _python_files(project: OpenProject, folder: str) -> list[Path]:
    index = FileIndex(project.root / "server" / folder, ".py", folder, hidden=(".", "_"))
    return [index.find(name) for name in index.names()]


def _method_and_url(project: OpenProject, path: Path) -> tuple[str | None, str]:
    """The route that a file's name stands for: `api/users/[id].get.py` is GET and `/api/users/{id}`."""
    *segments, name = path.relative_to(project.root / "server").with_suffix("").parts
    method = None
    stem, _, suffix = name.rpartition(".")
    if stem and suffix.lower() in METHODS:
        method = suffix.upper()
        name = stem
    if name != "index":
        segments.append(name)
    url = "/" + "/".join(segments)

    parameters = set(re.findall(r"\[(?:\.\.\.)?([A-Za-z_]\w*)\]", url, re.ASCII))
    if len(parameters) != url.count("[") or "{" in url or "}" in url:
        raise ConfigError(f"{shorten(path)}: write a parameter as [name] or [...name], and use each name once.")
    url = re.sub(r"\[\.\.\.(\w+)\]", r"{\1:path}", url)
    url = re.sub(r"\[(\w+)\]", r"{\1}", url)
    return method, url


def _load_route(project: OpenProject, path: Path) -> Endpoint:
    method, url = _method_and_url(project, path)
    namespace = load_module(path, project.globals)
    handler, options = _find_handler(path, namespace)
    _check_parameters(path, handler, ("event",))
    # A route declares no types, so only its source can tell the OpenAPI document what it reads and sends.
    calls = _calls_in(path)
    return Endpoint(
        method,
        url,
        handler,
        "principal" if options.auth else "anyone",
        body=_body_type(calls, namespace),
        streams="send_stream" in calls,
        shared_threads=options.shared_threads,
    )


def _find_handler(path: Path, namespace: dict[str, Any]) -> tuple[Callable[..., Any], HandlerOptions]:
    handlers = {}
    for value in namespace.values():
        if options := handler_options(value):
            handlers[value] = options
    if len(handlers) != 1:
        raise ConfigError(f"{shorten(path)} must have one function under @define_event_handler, not {len(handlers)}.")
    return handlers.popitem()


def _calls_in(path: Path) -> dict[str, ast.Call]:
    """One call of each function that the file calls, by the function's name less any `axon.`."""
    nodes = ast.walk(ast.parse(read_text(path)))
    return {ast.unparse(node.func).removeprefix("axon."): node for node in nodes if isinstance(node, ast.Call)}


def _body_type(calls: dict[str, ast.Call], namespace: dict[str, Any]) -> Any:
    """The `SomeType` of `read_body(event, SomeType)`, if the file has such a call."""
    call = calls.get("read_body")
    if call is None or len(call.args) < 2:
        return None
    return namespace.get(ast.unparse(call.args[1]))


def _failing_handler(message: str) -> Callable[..., Any]:
    async def handler(event: object) -> None:
        raise ConfigError(message)

    return handler


def _load_function(project: OpenProject, path: Path, name: str, parameters: tuple[str, ...]) -> Callable[..., Any]:
    """The function that a file must define. Such files guard the routes, so a broken one stops the server's start."""
    function: Callable[..., Any] | None = load_module(path, project.globals).get(name)
    if not callable(function):
        raise ConfigError(f"{shorten(path)} must define {name}({', '.join(parameters)}).")
    _check_parameters(path, function, parameters)
    return function


def _check_parameters(path: Path, function: Callable[..., Any], parameters: tuple[str, ...]) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise ConfigError(f"{shorten(path)}: {function.__name__} must take ({', '.join(parameters)}).") from None
