"""Serves the console's files. They hold nothing of the project's: the page gets that from the control API."""

from hashlib import sha256
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from axon.server.http.endpoint import Endpoint

_FOLDER = Path(__file__).parent
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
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


async def _page(request: Request) -> Response:
    if not request.url.path.endswith("/"):
        return RedirectResponse("_axon/")  # The page's addresses are relative, so that it works under a prefix.
    return _file_response(request, _FOLDER / "index.html")


async def _asset(request: Request) -> Response:
    for path in _FOLDER.rglob("*"):
        if path.relative_to(_FOLDER).as_posix() == request.path_params["name"] and path.suffix in _MEDIA_TYPES:
            return _file_response(request, path)
    raise HTTPException(404, "No such file.")


def _file_response(request: Request, path: Path) -> Response:
    content = path.read_bytes()
    etag = f'"{sha256(content).hexdigest()[:16]}"'
    headers = _HEADERS | {"ETag": etag}
    if request.headers.get("if-none-match") == etag:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[path.suffix])


ENDPOINTS = [
    Endpoint("GET", "/_axon", _page, "anyone"),
    Endpoint("GET", "/_axon/console/{name:path}", _asset, "anyone"),
]
