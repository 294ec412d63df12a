"""Serves the console's files. They hold nothing of the project's: the page gets that from the control API."""

from hashlib import sha256
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from axon.server.http.route import Endpoint

_FOLDER = Path(__file__).parent
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


async def _file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if not request.path_params and not request.url.path.endswith("/"):
        return RedirectResponse("_axon/")  # The page's addresses are relative, so that it works under a prefix.
    path = next((path for path in _FOLDER.iterdir() if path.name == name and path.suffix in _TYPES), None)
    if path is None:
        raise HTTPException(404, "No such file.")
    headers = _HEADERS | {"ETag": f'"{sha256(data := path.read_bytes()).hexdigest()[:16]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(data, headers=headers, media_type=_TYPES[path.suffix])


ENDPOINTS = [Endpoint("GET", path, _file, "anyone") for path in ("/_axon", "/_axon/console/{name}")]
