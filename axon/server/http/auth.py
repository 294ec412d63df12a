"""Decides who a request is from, and whether it may go on."""

import os
import secrets
from collections.abc import Callable
from hmac import compare_digest, digest
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from axon.core.errors import ConfigError, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.core.settings import LOOPBACK, read_rate
from axon.core.to_thread import invoke
from axon.runtime.open_project import OpenProject
from axon.server.http.route import Access
from axon.server.http.throttle import Guesses, Rates
from axon.store.state_folder import make_private


def operator_token(project: OpenProject) -> str:
    """AXON_TOKEN, or else one that is made once and kept in the state folder."""
    token, path = os.environ.get("AXON_TOKEN", "").strip(), project.state / "token"
    if not token:
        with project.log.locks.blocking("token"):
            make_private(project.state)
            path.touch(0o600)
            if not (token := path.read_text("utf-8-sig").strip()):
                path.write_text(token := secrets.token_urlsafe(32))
    project.secrets.add("AXON_TOKEN", token)
    return token


def dev_token(project: OpenProject) -> str:
    """For the link that `axon dev` prints. Only `axon dev` takes it, so a terminal's log gives nothing away."""
    return digest(operator_token(project).encode(), b"axon dev", "sha256").hex()[:32]


class Auth:
    def __init__(self, project: OpenProject, authenticate: Callable[..., Any] | None, dev: bool) -> None:
        self._tokens = [token.encode() for token in (operator_token(project), *[dev_token(project)] * dev)]
        self._authenticate, self._dev = authenticate, dev
        self._origins = project.settings.server.cors_origins
        rate = read_rate(project.settings.server.rate)
        self._rates, self._guesses = Rates(*rate), Guesses(*rate)

    async def admit(self, request: Request, access: Access) -> str:
        """The caller's principal."""
        foreign = self._is_foreign(request)
        address = f"at {request.client and request.client.host}"
        if access == "anyone":
            self._rates.spend(f"{ANONYMOUS} {address}")
            return ANONYMOUS

        async def identify() -> str | None:
            principal = await self._identify(request)
            if not principal and self._dev and not foreign and "authorization" not in request.headers:
                return OPERATOR if f"{request.scope['path']}/".startswith("/api/") else None
            return principal

        credentials = request.headers.get("authorization", "") + request.headers.get("cookie", "")
        principal = await self._guesses.check(address, credentials, identify)
        if not principal:
            message = "Send a valid token, as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        self._rates.spend(principal)
        if access == "operator" and principal != OPERATOR:
            raise HTTPException(403, "This route is for the operator's token only.")
        return principal

    def check_host(self, request: Request) -> None:
        """A page elsewhere can point a name of its own at loopback, and would then count as same-origin."""
        try:
            local = urlsplit(f"//{request.headers.get('host')}").hostname in LOOPBACK
        except ValueError:
            local = False
        if self._dev and not local:
            raise HTTPException(403, "axon dev answers only to localhost. Use `axon serve` for other names.")

    def _is_foreign(self, request: Request) -> bool:
        """Whether a page of another origin sent it. Raises if that page has no business here."""
        headers = request.headers
        origin = headers.get("origin")
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if self._dev:
            foreign = refused = foreign or origin not in (None, f"http://{headers.get('host')}")
        else:  # A browser adds cookies and Basic credentials to a forged form, but never a bearer token.
            ambient = "cookie" in headers or headers.get("authorization", "").lower().startswith("basic ")
            refused = foreign and ambient and request.method not in ("GET", "HEAD")
        if refused and origin not in self._origins:
            if "*" not in self._origins or not headers.get("authorization", "").lower().startswith("bearer "):
                raise HTTPException(403, "Requests from other origins are refused. See [server] cors_origins.")
        return foreign

    async def _identify(self, request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and any(
            compare_digest(token.strip().encode("latin-1"), own) for own in self._tokens
        ):
            return OPERATOR
        name = await invoke(self._authenticate, request) if self._authenticate else None
        if name is None or name is False or name == "":
            return None
        if not isinstance(name, str) or not name.isprintable():
            raise ConfigError(f"server/auth.py: authenticate returned {clip(repr(name), 80)}. Return a name, or None.")
        if name in (OPERATOR, ANONYMOUS):  # Or else a user who signs up under that name would have those threads.
            raise HTTPException(403, f"The name {name!r} is reserved.")
        return name
