"""Adds what the user has configured to a request, in the same way for every protocol."""

from typing import Any

from msgspec import Raw

from axon.core.json import to_json
from axon.engines.providers import Endpoint

# The lists in which the user's items join Axon's own.
_JOINED_LISTS = ("tools", "include")


def with_extra(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """A request's body with `params.extra` merged into it."""
    if not extra:
        return body
    return body | {field: _merge(field, body.get(field), value) for field, value in extra.items()}


def _merge(field: str, ours: Any, theirs: Any) -> Any:
    if field in _JOINED_LISTS and ours and isinstance(theirs, list):
        return _join(ours, theirs)
    # A table that names its `type` is whole, and our keys may not be valid for that type.
    if isinstance(ours, dict) and isinstance(theirs, dict) and "type" not in theirs:
        return ours | theirs
    return theirs


def _join(ours: Raw | list[Any], theirs: list[Any]) -> list[Any]:
    """The items of both lists. Ours may be encoded already, and is not decoded for this."""
    our_items = to_json(ours)[1:-1]
    return [Raw(our_items), *theirs] if our_items else theirs


def with_headers(ours: dict[str, str], configured: dict[str, str]) -> dict[str, str]:
    """Both sets of headers. A configured one replaces any of the same name, in whatever case."""
    replaced = {name.lower() for name in configured}
    return {name: value for name, value in ours.items() if name.lower() not in replaced} | configured


def bearer_headers(endpoint: Endpoint) -> dict[str, str]:
    """The headers of a JSON request whose key is a bearer token, with the configured ones."""
    headers = {"Content-Type": "application/json"}
    if endpoint.key:
        headers["Authorization"] = f"Bearer {endpoint.key}"
    return with_headers(headers, endpoint.headers)
