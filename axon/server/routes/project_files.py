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
from axon.server.http.route import Endpoint
from axon.workers import schedules

if TYPE_CHECKING:
    from axon.devtools.doctor import Diagnosis

METHODS = ("get", "post", "put", "patch", "delete", "head", "options")


def _paths(project: OpenProject, folder: str) -> list[Path]:
    index = FileIndex(project.root / "server" / folder, ".py", folder, hidden=(".", "_"))
    return [index.find(name) for name in index.names()]


async def diagnose(project: OpenProject) -> "Diagnosis":
    """All that the doctor finds, with what would keep a server from starting or a route from answering."""
    from axon.devtools.doctor import attempt, examine

    def check_route(path: Path) -> None:
        _endpoint(project, path, *_address(path, project.root / "server"))

    checks: list[Callable[[], object]] = []
    if project.exists:
        whole = partial(routes, quietly=True), authenticate, middleware, plugins, schedules.read
        checks += (
            *(partial(check_route, path) for path in _paths(project, "api")),
            *(partial(f, project) for f in whole),
        )
    return await examine(project, *(each for check in checks for each in attempt("server", check)))


def routes(project: OpenProject, *, quietly: bool = False) -> list[Endpoint]:
    """A file that cannot load answers 500, and leaves the others alone."""
    found: dict[tuple[str | None, str], tuple[Path, Endpoint]] = {}
    for path in _paths(project, "api"):
        method, url = _address(path, project.root / "server")
        try:
            endpoint = _endpoint(project, path, method, url)
        except ConfigError as error:
            if not quietly:
                log_error(f"Loading {shorten(path)}", error)
            endpoint = Endpoint(method, url, _broken(str(error)), "principal")
        first, _ = found.setdefault((method, re.sub(r"\{\w+", "{", url)), (path, endpoint))
        if first != path:
            raise ConfigError(f"{shorten(first)} and {shorten(path)} are both the route {url}. Remove one.")
    return [endpoint for _, endpoint in found.values()]


def _address(path: Path, home: Path) -> tuple[str | None, str]:
    *parts, name = path.relative_to(home).with_suffix("").parts
    stem, _, suffix = name.rpartition(".")
    method, name = (suffix.upper(), stem) if stem and suffix.lower() in METHODS else (None, name)
    url = "".join(f"/{part}" for part in (parts if name == "index" else [*parts, name]))
    names = re.findall(r"\[(?:\.\.\.)?([A-Za-z_]\w*)\]", url, re.ASCII)
    if len(set(names)) != url.count("[") or re.search(r"[{}]", url):
        raise ConfigError(f"{shorten(path)}: write a parameter as [name] or [...name], and use each name once.")
    return method, re.sub(r"\[(\.\.\.)?(\w+)\]", lambda found: f"{{{found[2]}{':path' if found[1] else ''}}}", url)


def _endpoint(project: OpenProject, path: Path, method: str | None, url: str) -> Endpoint:
    names = load_module(path, project.globals)
    handlers = {value for value in names.values() if inspect.isfunction(value) and hasattr(value, "__axon_auth__")}
    if len(handlers) != 1:
        raise ConfigError(f"{shorten(path)} must have one function under @define_event_handler, not {len(handlers)}.")
    handler = _taking(path, handlers.pop(), "event")
    calls = [node for node in ast.walk(ast.parse(read_text(path))) if isinstance(node, ast.Call)]
    called = {ast.unparse(call.func).removeprefix("axon."): call.args for call in calls}
    body = names.get(ast.unparse(kinds[0])) if (kinds := called.get("read_body", [])[1:]) else None
    access: Any = "principal" if handler.__axon_auth__ else "anyone"
    returns = "entries" if "send_stream" in called else None
    return Endpoint(method, url, handler, access, body=body, returns=returns, shared_threads=handler.__axon_shared__)


def _broken(message: str) -> Callable[..., Any]:
    async def handler(event: object) -> None:
        raise ConfigError(message)

    return handler


def _taking(path: Path, function: Any, *parameters: str) -> Any:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise ConfigError(f"{shorten(path)}: {function.__name__} must take ({', '.join(parameters)}).") from None
    return function


def _function(project: OpenProject, path: Path, name: str, *parameters: str) -> Any:
    """These files guard the others, so a broken one keeps the server from starting."""
    function = load_module(path, project.globals).get(name)
    if not callable(function):
        raise ConfigError(f"{shorten(path)} must define {name}({', '.join(parameters)}).")
    return _taking(path, function, *parameters)


def middleware(project: OpenProject) -> list[Callable[..., Any]]:
    found = {
        path: _function(project, path, "middleware", "request", "call_next") for path in _paths(project, "middleware")
    }
    for path, function in found.items():
        if not inspect.iscoroutinefunction(function):
            raise ConfigError(f"{shorten(path)}: middleware must be `async def`.")
    return list(found.values())


def authenticate(project: OpenProject) -> Callable[..., Any] | None:
    path = project.root / "server" / "auth.py"
    return _function(project, path, "authenticate", "request") if path.exists() else None


def plugins(project: OpenProject) -> dict[Path, Callable[[], AbstractAsyncContextManager[object]]]:
    found = {path: inspect.unwrap(_function(project, path, "lifespan")) for path in _paths(project, "plugins")}
    for path, function in found.items():
        if not inspect.isasyncgenfunction(function):
            raise ConfigError(
                f"{shorten(path)}: lifespan must be `async def`, with one `yield` between start and stop."
            )
    return {path: asynccontextmanager(function) for path, function in found.items()}
