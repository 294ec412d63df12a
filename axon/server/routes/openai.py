"""`/v1`: the project's agents as models, for any client of the Chat Completions API."""

import time
from base64 import b64decode
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from axon.core.entries import UserMessage
from axon.core.errors import InputError
from axon.core.settings import Params
from axon.runs.spec import RunSpec
from axon.runs.subscription import Subscription
from axon.runtime.attachments import File, attach
from axon.runtime.open_project import current_project
from axon.runtime.start_turn import prepare_turn
from axon.server.http.caller import caller_of
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.server.routes.openai_responses import ChunkStream, completion_response


class ContentPart(Struct):
    """A text, an image or a file in a message."""

    type: str
    text: str = ""
    image_url: dict[str, Any] = {}
    file: dict[str, Any] = {}


class ChatMessage(Struct):
    """One message of the client's conversation."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[ContentPart] | None = None


class CompletionRequest(Struct):
    """The fields of a request that Axon uses or refuses. Any others are ignored."""

    model: str
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(gt=0)] | None = None
    max_completion_tokens: Annotated[int, Meta(gt=0)] | None = None
    n: int | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    response_format: dict[str, Any] | None = None


async def list_models(request: Request) -> object:
    """List the agents."""
    return {"object": "list", "data": [_as_model(name) for name in current_project().agents.names()]}


async def get_model(request: Request) -> object:
    """Look up one agent."""
    agent = current_project().agents.get(request.path_params["name"])
    return _as_model(agent.name)


def _as_model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "axon"}


async def create_completion(request: Request) -> Response:
    """Run one turn of the agent that `model` names, in a new thread that starts with the earlier messages."""
    body = await read_body(request, CompletionRequest)
    _check_supported(body)
    run = current_project().start(_turn_spec(body))
    envelope = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": body.model}
    if body.stream:
        include_usage = bool((body.stream_options or {}).get("include_usage"))
        return ChunkStream(caller_of(request), Subscription(run), envelope, include_usage=include_usage)
    await run.wait()
    return completion_response(run, envelope)


def _check_supported(body: CompletionRequest) -> None:
    wants_several = (body.n or 1) != 1
    wants_format = (body.response_format or {}).get("type", "text") != "text"
    if body.tools or body.functions or wants_several or wants_format:
        raise InputError("An agent has its own tools and gives one text reply. Leave out tools, n and response_format.")


def _turn_spec(body: CompletionRequest) -> RunSpec:
    instructions = []
    conversation: list[UserMessage | str] = []  # A string is what the assistant said.
    for message in body.messages:
        content = _read_content(message)
        if message.role == "user":
            conversation.append(content)
        elif message.role == "assistant":
            conversation.append(content.content)
        else:
            instructions.append(content.content)
    last = conversation.pop() if conversation else None
    if not isinstance(last, UserMessage):
        raise InputError("The last message must be the user's.")

    turn = prepare_turn(
        current_project(),
        last.content,
        None,
        {"agent": body.model, "attachments": last.attachments},
    )
    turn.earlier = conversation
    turn.more_instructions = "\n\n".join(instructions)
    turn.params = _merge_params(turn.params, body)
    return turn.spec()


def _merge_params(params: Params, body: CompletionRequest) -> Params:
    """The agent's parameters with the client's. A client may lower the agent's token cap, and not raise it."""
    client_cap = body.max_completion_tokens or body.max_tokens
    caps = [cap for cap in (params.max_tokens, client_cap) if cap]
    temperature = params.temperature if body.temperature is None else body.temperature
    return replace(params, max_tokens=min(caps, default=0), temperature=temperature)


def _read_content(message: ChatMessage) -> UserMessage:
    """The text and the attachments of a message of any role."""
    if not isinstance(message.content, list):
        return UserMessage(message.content or "")
    text = "\n\n".join(part.text for part in message.content if part.text)
    files = [part for part in message.content if part.type not in ("text", "refusal")]
    return UserMessage(text, tuple(attach(_decode_file(part)) for part in files))


def _decode_file(part: ContentPart) -> File:
    url = str(part.image_url.get("url") or part.file.get("file_data"))
    if not url.startswith("data:"):
        raise InputError("Images and files must be given as data: URLs. Axon fetches nothing for a caller.")
    try:
        return File(str(part.file.get("filename") or ""), b64decode(url.partition(",")[2]))
    except ValueError:
        raise InputError("An image or file is not valid Base64.") from None


ENDPOINTS = [
    Endpoint("POST", "/v1/chat/completions", create_completion, "operator"),
    Endpoint("GET", "/v1/models", list_models, "operator"),
    Endpoint("GET", "/v1/models/{name:path}", get_model, "operator"),
]
