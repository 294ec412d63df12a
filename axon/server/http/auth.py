"""Decides who a request is from, and whether it may go on."""

import os
import secrets
from collections.abc import Callable
from functools import partial
from hmac import compare_digest, digest
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from axon.core.errors import ConfigError, InputError, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.core.settings import LOOPBACK, read_rate
from axon.core.to_thread import invoke
from axon.runtime.api.principal import RESERVED_NAMES, Principal
from axon.runtime.open_project import OpenProject
from axon.server.http.endpoint import Access
from axon.server.http.throttle import GuessLimiter, RateLimiter
from axon.store.state_folder import make_private


def operator_token(project: OpenProject) -> str:
    """AXON_TOKEN, or else a token that is made once and kept in the state folder."""
    token = os.environ.get("AXON_TOKEN", "").strip() or _stored_token(project)
    project.secrets.add("AXON_TOKEN", token)
    return token


def _stored_token(project: OpenProject) -> str:
    path = project.state / "token"
    with project.log.locks.blocking("token"):
        make_private(project.state)
        path.touch(0o600)
        token = path.read_text("utf-8-sig").strip()
        if not token:
            token = secrets.token_urlsafe(32)
            path.write_text(token)
    return token


def dev_token(project: OpenProject) -> str:
    """The token in the link that `axon dev` prints. Only `axon dev` takes it, so a terminal gives nothing away."""
    return digest(operator_token(project).encode(), b"axon dev", "sha256").hex()[:32]


class Auth:
    """The checks that a request passes before any route sees it: host, origin, credentials and rate."""

    def __init__(self, project: OpenProject, authenticate: Callable[..., Any] | None, dev: bool) -> None:
        self._authenticate = authenticate
        self._dev = dev
        self._origins = project.settings.server.cors_origins
        self._operator_tokens = [operator_token(project).encode()]
        if dev:
            self._operator_tokens.append(dev_token(project).encode())
        count, seconds = read_rate(project.settings.server.rate)
        self._requests = RateLimiter(count, seconds)
        self._guesses = GuessLimiter(count, seconds)

    def check_host(self, request: Request) -> None:
        """Stops DNS rebinding: a page can point its own name at loopback, and would then count as same-origin."""
        if self._dev and not _is_addressed_to_loopback(request):
            raise HTTPException(403, "axon dev answers only to localhost. Use `axon serve` for other names.")

    async def admit(self, request: Request, access: Access) -> Principal:
        """Returns the caller's principal, or raises 401, 403 or 429."""
        self._check_origin(request)
        address = f"at {request.client and request.client.host}"
        if access == "anyone":
            self._requests.spend(f"{ANONYMOUS} {address}")
            return Principal(ANONYMOUS)

        credentials = request.headers.get("authorization", "") + request.headers.get("cookie", "")
        principal = await self._guesses.check(address, credentials, partial(self._identify, request))
        if not principal:
            message = "Send a valid token, as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        self._requests.spend(principal.name)
        if access == "operator" and principal.name != OPERATOR:
            raise HTTPException(403, "This route is for the operator's token only.")
        return principal

    def _check_origin(self, request: Request) -> None:
        """Refuses what a page of another origin may have forged, unless the project allows that origin."""
        if not self._may_be_forged(request) or request.headers.get("origin") in self._origins:
            return
        if "*" in self._origins and _has_scheme(request, "bearer"):
            return
        raise HTTPException(403, "Requests from other origins are refused. See [server] cors_origins.")

    def _may_be_forged(self, request: Request) -> bool:
        if self._dev:
            return _is_cross_origin(request)
        if not _is_marked_cross_site(request) or request.method in ("GET", "HEAD"):
            return False
        # A browser adds cookies and Basic credentials to a forged form, but never a bearer token.
        return "cookie" in request.headers or _has_scheme(request, "basic")

    async def _identify(self, request: Request) -> Principal | None:
        if self._has_operator_token(request):
            return Principal(OPERATOR)
        if principal := await self._ask_project(request):
            return principal
        if self._dev and _is_local_api_call(request):
            return Principal(OPERATOR)
        return None

    def _has_operator_token(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return False
        given = token.strip().encode("latin-1")
        return any(compare_digest(given, known) for known in self._operator_tokens)

    async def _ask_project(self, request: Request) -> Principal | None:
        """Who `server/auth.py` says that the caller is, if anyone."""
        if not self._authenticate:
            return None
        try:
            answer = await invoke(self._authenticate, request)
        except InputError as error:  # As for a context that is not JSON. The caller cannot mend that.
            raise ConfigError(f"server/auth.py: {error}") from None
        if answer is None or answer is False or answer == "":
            return None
        if isinstance(answer, str) and answer.isprintable():
            answer = Principal(answer)
        if not isinstance(answer, Principal):
            raise ConfigError(
                f"server/auth.py: authenticate returned {clip(repr(answer), 80)}. "
                "Return a name, an axon.Principal, or None."
            )
        if answer.name in RESERVED_NAMES:  # A user who signed up under that name would have those threads.
            raise HTTPException(403, f"The name {answer.name!r} is reserved.")
        return answer


def _has_scheme(request: Request, scheme: str) -> bool:
    return request.headers.get("authorization", "").lower().startswith(f"{scheme} ")


def _is_addressed_to_loopback(request: Request) -> bool:
    try:
        return urlsplit(f"//{request.headers.get('host')}").hostname in LOOPBACK
    except ValueError:
        return False


def _is_marked_cross_site(request: Request) -> bool:
    """Whether the browser says that a page of another origin sent it."""
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _is_cross_origin(request: Request) -> bool:
    """The stricter test, for `axon dev`. With no proxy in front of it, `Origin` must match `Host`."""
    own_origin = f"http://{request.headers.get('host')}"
    return _is_marked_cross_site(request) or request.headers.get("origin") not in (None, own_origin)


def _is_local_api_call(request: Request) -> bool:
    """Whether it is a call of `/api` with no token, and not from another origin's page."""
    if "authorization" in request.headers or _is_cross_origin(request):
        return False
    return f"{request.scope['path']}/".startswith("/api/")
