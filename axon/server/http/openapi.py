"""The OpenAPI document of `/api` and `/_axon`, made from the routes themselves."""

import inspect
from collections.abc import Sequence
from typing import Any

from axon import __version__
from axon.contracts.validator import Schema, Validator
from axon.core.entries import PAYLOADS, Time
from axon.core.errors import ConfigError
from axon.server.http.endpoint import Endpoint
from axon.server.http.responses import Failure

_TEXT = {"type": "string"}
_USUAL_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]  # For an endpoint that takes any.


def document(endpoints: Sequence[Endpoint], prefix: str) -> dict[str, Any]:
    """Where two endpoints take the same request, the first is described, since it is the one that answers."""
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        operations = paths.setdefault(endpoint.path, {})
        methods = [endpoint.method] if endpoint.method else _USUAL_METHODS
        for method in methods:
            operations.setdefault(method.lower(), _operation(method, endpoint))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Axon", "version": __version__},
        **({"servers": [{"url": prefix}]} if prefix else {}),
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Entry": _entry_schema(), "Failure": Validator(Failure).schema},
        },
    }


def _operation(method: str, endpoint: Endpoint) -> dict[str, Any]:
    docstring = inspect.getdoc(endpoint.handler) or ""
    operation: dict[str, Any] = {
        "summary": docstring.partition("\n")[0],
        "responses": {"2XX": _success(endpoint), "default": _content("Failure.", _reference("Failure"))},
    }
    if parameters := _parameters(endpoint):
        operation["parameters"] = parameters
    if endpoint.body and method not in ("GET", "DELETE"):
        operation["requestBody"] = _content("", _schema(endpoint.body)) | {"required": True}
    if endpoint.access == "anyone":
        operation["security"] = []
    return operation


def _success(endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.streams:
        return _content("Server-sent events. Each one's data is an entry.", _reference("Entry"), "text/event-stream")
    return _content("Success.", _schema(endpoint.returns))


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    places = dict.fromkeys(endpoint.route.param_convertors, "path")
    places |= dict.fromkeys(endpoint.query, "query")
    places |= dict.fromkeys(endpoint.headers, "header")
    if endpoint.streams:
        places["Last-Event-ID"] = "header"
    return [{"name": name, "in": place, "required": place == "path", "schema": _TEXT} for name, place in places.items()]


def _content(description: str, schema: Schema, media_type: str = "application/json") -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _schema(kind: Any) -> Schema:
    """The type's JSON Schema. With no type, or one that has no schema, it allows anything."""
    if not kind:
        return {}
    try:
        return Validator(kind).schema
    except ConfigError:
        return {}


def _entry_schema() -> Schema:
    fields = {"id": _TEXT, "type": _TEXT, "thread_id": _TEXT, "run_id": _TEXT, "time": _schema(Time), "payload": {}}
    kinds = [{"properties": {"type": {"const": name}, "payload": _schema(kind)}} for name, kind in PAYLOADS.items()]
    return {"type": "object", "properties": fields, "required": list(fields), "oneOf": kinds}
