"""The endpoints that send and list events."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from axon.core.ids import OPERATOR
from axon.runtime.api.events import send_from_outside
from axon.runtime.open_project import current_project
from axon.server.control.query import PAGING, read_choice, read_limit
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.server.http.responses import json_response
from axon.store.queries import Page
from axon.store.waiting import events
from axon.store.waiting.events import StoredEvent


class NewEvent(Struct, forbid_unknown_fields=True):
    """A `key` that the name has had in the last 30 days makes it a duplicate, or else a standby. `by` is the sender."""

    data: Any = None
    key: str | None = None
    by: str = OPERATOR


class Receipt(StoredEvent, frozen=True):
    """The event that was stored. For a `duplicate` nothing was, and this is the earlier event with that key."""

    duplicate: bool


async def send_event(request: Request) -> Response:
    """Send an event. The server wakes the run that takes it."""
    body = await read_body(request, NewEvent)
    name = request.path_params["name"]
    event, is_new = await send_from_outside(current_project(), name, body.data, body.key, sender=body.by)
    return json_response(Receipt(**asdict(event), duplicate=not is_new), 202 if is_new else 200)


async def list_events(request: Request) -> object:
    """List events, the newest first. Those that a run has taken are left out, unless `all` is true."""
    with_taken = read_choice(request, "all", ("true", "false")) == "true"
    cursor = request.query_params.get("cursor")
    return events.page(current_project().log, read_limit(request), cursor, with_taken=with_taken)


ENDPOINTS = [
    Endpoint("GET", "/_axon/events", list_events, "operator", returns=Page[StoredEvent], query=(*PAGING, "all")),
    Endpoint("POST", "/_axon/events/{name:path}", send_event, "operator", body=NewEvent, returns=Receipt),
]
