"""The endpoint that tells what has come of an approval or a question."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request

from axon.runtime.open_project import current_project
from axon.server.http.endpoint import Endpoint
from axon.store.waiting import outcomes


class WaitOutcome(Struct):
    """The entries that have decided or answered a wait, and those that tell how its call went.

    It `is_final` once no more can come. `run_status` is that of its root run.
    """

    entries: list[Any]
    is_final: bool
    run_status: str


async def get_outcome(request: Request) -> object:
    """Tell what has come of an approval or a question."""
    project = current_project()
    outcome = outcomes.read(project.log, request.path_params["id"])
    return WaitOutcome(outcome.entries, outcome.is_final, project.supervisor.status(outcome.root_id))


ENDPOINTS = [Endpoint("GET", "/_axon/waits/{id}", get_outcome, "operator", returns=WaitOutcome)]
