"""The default chat routes, and `send_chat`, which gives a project's own route the AI SDK's protocol."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack, cast

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from axon.core.errors import ConfigError, suggest
from axon.runtime.api import handle
from axon.runtime.request_options import BudgetOption, ParamsOption, ToolChoices
from axon.runtime.start_turn import OnBusy, Options
from axon.runtime.steering.acceptance import until_accepted
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body, send_stream


class Chat(Struct, forbid_unknown_fields=True):
    message: str
    thread: str | None = None
    on_busy: OnBusy = "queue"


class ChatOptions(TypedDict, total=False):
    """The keyword arguments of `send_chat`: those of `axon.stream` that do not say what the message or thread is."""

    agent: str | None
    model: str | None
    skill: str | None
    policy: Mapping[str, Any] | None
    system: str | None
    tools: ToolChoices | None
    params: ParamsOption | None
    budget: BudgetOption | None
    on_busy: OnBusy


async def send_chat(event: Request, **options: Unpack[ChatOptions]) -> Response:
    """Answers a request of the AI SDK's `useChat`.

    In a route whose path ends in `[chat_id]/[action]`, it answers `stream`, `messages` and `stop` for that chat.
    """
    known = ChatOptions.__optional_keys__
    for key in options.keys() - known:
        raise ConfigError(f"send_chat has no option {key!r}. {suggest(key, sorted(known))}")
    if event.path_params.keys() >= {"chat_id", "action"}:
        endpoint = _ACTIONS.get(event.path_params["action"])
        if endpoint is None:
            raise HTTPException(404, "No such route.")
        _check_method(event, str(endpoint.method))
        return cast(Response, await endpoint.handler(event))
    _check_method(event, "POST")
    from axon.server.routes.ui_chat import actions

    return await actions.post(event, cast(Options, options))


def _check_method(request: Request, method: str) -> None:
    if request.method != method:
        raise HTTPException(405, f"Use {method}.", {"Allow": method})


async def chat(request: Request) -> Response:
    """Send a message to the default agent, and stream the turn. A body with `messages` is the AI SDK's."""
    if "messages" in await read_body(request):
        return await send_chat(request)
    body = await read_body(request, Chat)
    stream = handle.stream(body.message, thread=body.thread, on_busy=body.on_busy, from_user=True)
    response = send_stream(request, stream)
    await until_accepted(stream.run)
    return response


async def rejoin(request: Request) -> Response:
    """Stream the reply that is under way, from its start, as the AI SDK's chunks. With none, the status is 204."""
    from axon.server.routes.ui_chat import actions

    return await actions.rejoin(request)


async def load(request: Request) -> Response:
    """Read a chat as the AI SDK's UI messages."""
    from axon.server.routes.ui_chat import actions

    return await actions.load(request)


async def stop(request: Request) -> Response:
    """Cancel a chat's unfinished runs."""
    from axon.server.routes.ui_chat import actions

    return await actions.stop(request)


ENDPOINT = Endpoint("POST", "/api/chat", chat, "principal", body=Chat, streams=True)
_ACTIONS = {
    "stream": Endpoint("GET", "/api/chat/{chat_id:path}/stream", rejoin, "principal"),
    "messages": Endpoint("GET", "/api/chat/{chat_id:path}/messages", load, "principal"),
    "stop": Endpoint("POST", "/api/chat/{chat_id:path}/stop", stop, "principal"),
}
ACTION_ENDPOINTS = list(_ACTIONS.values())
