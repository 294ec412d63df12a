"""The OpenAPI document of `/api` and `/_axon`, made from the routes themselves."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from axon import __version__
from axon.contracts.validator import Schema, Validator
from axon.core.entries import PAYLOADS, Time
from axon.core.errors import ConfigError
from axon.server.http.responses import Failure
from axon.server.http.route import Endpoint

_TEXT = {"type": "string"}


def document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        if not endpoint.path.startswith("/v1"):
            for method in [endpoint.method] if endpoint.method else ["GET", "POST", "PUT", "PATCH", "DELETE"]:
                paths.setdefault(endpoint.path, {}).setdefault(method.lower(), _operation(method, endpoint))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Axon", "version": __version__},
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Entry": _entry(), "Failure": Validator(Failure).schema},
        },
    }


def _operation(method: str, endpoint: Endpoint) -> dict[str, Any]:
    paths = dict.fromkeys(endpoint.parameters, "path") | dict.fromkeys(endpoint.query, "query")
    if endpoint.returns == "entries":
        paths["Last-Event-ID"] = "header"
        success = _content("Server-sent events. Each one's data is an entry.", _named("Entry"), "text/event-stream")
    else:
        success = _content("Success.", _schema(endpoint.returns))
    operation: dict[str, Any] = {
        "summary": (inspect.getdoc(endpoint.handler) or "").partition("\n")[0],
        "responses": {"2XX": success, "default": _content("Failure.", _named("Failure"))},
    }
    if (method, endpoint.path) == ("POST", "/_axon/runs"):
        paths["Idempotency-Key"] = "header"
    if paths:
        operation["parameters"] = [
            {"name": name, "in": place, "required": place == "path", "schema": _TEXT} for name, place in paths.items()
        ]
    if endpoint.body and method not in ("GET", "DELETE"):
        operation["requestBody"] = _content("", _schema(endpoint.body)) | {"required": True}
    if endpoint.access == "anyone":
        operation["security"] = []
    return operation


def _content(description: str, schema: Schema, media_type: str = "application/json") -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _schema(kind: Any) -> Schema:
    with suppress(ConfigError):
        return Validator(kind).schema if kind else {}
    return {}


def _entry() -> Schema:
    shared = {"id": _TEXT, "type": _TEXT, "thread_id": _TEXT, "run_id": _TEXT, "time": _schema(Time), "payload": {}}
    kinds = [{"properties": {"type": {"const": name}, "payload": _schema(kind)}} for name, kind in PAYLOADS.items()]
    return {"type": "object", "properties": shared, "required": list(shared), "oneOf": kinds}
