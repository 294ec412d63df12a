"""`/v1`: the project's agents as models, for any client of the Chat Completions API."""

import time

from starlette.requests import Request
from starlette.responses import Response

from axon.core.errors import ConfigError, Forbidden, NotFound, clip, suggest
from axon.runtime.open_project import OpenProject, current_project
from axon.server.http.caller import Caller, caller_of
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.server.routes.openai_requests import CompletionRequest, turn_spec
from axon.server.routes.openai_responses import ChunkStream, Completion, whole_response


async def list_models(request: Request) -> object:
    """List the agents that the caller may use."""
    return {"object": "list", "data": [_as_model(name) for name in _agents_of(caller_of(request))]}


async def get_model(request: Request) -> object:
    """Look up one agent."""
    name = request.path_params["name"]
    _check_may_use(caller_of(request), name)
    return _as_model(current_project().agents.get(name).name)


def _as_model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "axon"}


async def create_completion(request: Request) -> Response:
    """Run one turn of the agent that `model` names, in a new thread that starts with the earlier messages."""
    caller = caller_of(request)
    body = await read_body(request, CompletionRequest)
    _check_may_use(caller, body.model)
    spec = await turn_spec(body, is_operator=caller.is_operator)
    run = current_project().start(spec)
    caller.record_streamed(run.id, output=True)
    envelope = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": body.model}
    completion = Completion(caller, run, envelope)
    if body.stream:
        return ChunkStream(completion, include_usage=bool((body.stream_options or {}).get("include_usage")))
    return await whole_response(completion, request.receive)


def _agents_of(caller: Caller) -> list[str]:
    project = current_project()
    if caller.is_operator:
        return project.agents.names()
    if not project.settings.server.principal_agents:
        raise Forbidden("This route is for the operator's token only, since [server] principal_agents is empty.")
    return list(project.settings.server.principal_agents)


def _check_may_use(caller: Caller, name: str) -> None:
    """To a principal, an agent that it may not use is the same as one that does not exist."""
    if not caller.is_operator and name not in _agents_of(caller):
        raise NotFound(f"No agent {clip(name, 80)!r}.")


def check_principal_agents(project: OpenProject) -> None:
    """Raises if `[server] principal_agents` has a name that is no agent's."""
    for name in project.settings.server.principal_agents:
        known = project.agents.names()
        if name not in known:
            place = project.where(("server", "principal_agents"))
            raise ConfigError(f"{place}: principal_agents has {name!r}, which is no agent. {suggest(name, known)}")


ENDPOINTS = [
    Endpoint("POST", "/v1/chat/completions", create_completion, "principal"),
    Endpoint("GET", "/v1/models", list_models, "principal"),
    Endpoint("GET", "/v1/models/{name:path}", get_model, "principal"),
]
