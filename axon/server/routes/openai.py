"""The project's agents as models, for any client of the Chat Completions API."""

import time
from base64 import b64decode
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from axon.core.entries import End, Entry, Error, Usage, UserMessage
from axon.core.errors import ApprovalRequired, Cancelled, ContextOverflow, IncompleteReply, InputError
from axon.core.json import to_json
from axon.core.settings import Params
from axon.core.tracebacks import summary
from axon.runs.subscription import Subscription
from axon.runtime.attachments import attach
from axon.runtime.open_project import current_project
from axon.runtime.start_turn import prepare_turn
from axon.server.http.caller import Caller, caller_of
from axon.server.http.helpers import read_body
from axon.server.http.responses import CODES, json, openai_error
from axon.server.http.route import Endpoint
from axon.server.http.sse import EntryStream


class Part(Struct):
    type: str
    text: str = ""
    image_url: dict[str, Any] = {}
    file: dict[str, Any] = {}


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part] | None = None


class Completions(Struct):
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


async def models(request: Request) -> object:
    """List the agents."""
    return {"object": "list", "data": [_model(name) for name in current_project().agents.names()]}


async def model(request: Request) -> object:
    """Look up one agent."""
    return _model(current_project().agents.get(request.path_params["name"]).name)


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "axon"}


async def completions(request: Request) -> Response:
    """Run one turn of the agent that `model` names, in a new thread that starts with the earlier messages."""
    body = await read_body(request, Completions)
    if body.tools or body.functions or (body.n or 1) != 1 or (body.response_format or {}).get("type", "text") != "text":
        raise InputError("An agent has its own tools and gives one text reply. Leave out tools, n and response_format.")
    said = [(message.role, _read(message)) for message in body.messages]
    talk = [(role, message) for role, message in said if role in ("user", "assistant")]
    if not talk or talk[-1][0] != "user":
        raise InputError("The last message must be the user's.")
    last = talk.pop()[1]
    turn = prepare_turn(
        current_project(), last.content, None, {"agent": body.model, "attachments": [a.data for a in last.attachments]}
    )
    turn.earlier = [message if role == "user" else message.content for role, message in talk]
    turn.more_instructions = "\n\n".join(message.content for role, message in said if role in ("system", "developer"))
    turn.params = _params(turn.params, body)
    run = current_project().start(turn.spec())
    head = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": body.model}
    if body.stream:
        return _Chunks(
            caller_of(request), Subscription(run), head, bool((body.stream_options or {}).get("include_usage"))
        )
    await run.wait()
    named, redact = {"X-Axon-Run": run.id}, current_project().secrets.redact
    if run.error and not isinstance(run.error, IncompleteReply):
        # Its tools may have acted, so the client's own retry must not run it again.
        said_safely = redact(summary(run.error))
        too_long = isinstance(run.error, ContextOverflow)
        status = 409 if isinstance(run.error, ApprovalRequired | Cancelled) else 500
        status = 400 if too_long or getattr(run.error, "status", None) == 400 else status
        code = "context_length_exceeded" if too_long else CODES[status]
        return json(openai_error(said_safely, code), status, named | {"X-Should-Retry": "false"})
    finish = _FINISHES[run.error.stop if isinstance(run.error, IncompleteReply) else "end"]
    choice = {"index": 0, "message": {"role": "assistant", "content": redact(run.text)}, "finish_reason": finish}
    return json(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(run.usage)}, 200, named)


_FINISHES = {"end": "stop", "pause": "stop", "length": "length", "refused": "content_filter"}


def _params(own: Params, body: Completions) -> Params:
    """A client may lower the agent's token cap, and not raise it."""
    caps = filter(None, (own.max_tokens, body.max_completion_tokens or body.max_tokens))
    temperature = own.temperature if body.temperature is None else body.temperature
    return replace(own, max_tokens=min(caps, default=0), temperature=temperature)


def _read(message: ChatMessage) -> UserMessage:
    if not isinstance(message.content, list):
        return UserMessage(message.content or "")
    attachments = []
    for part in (part for part in message.content if part.type not in ("text", "refusal")):
        url = str(part.image_url.get("url") or part.file.get("file_data"))
        if not url.startswith("data:"):
            raise InputError("Images and files must be given as data: URLs. Axon fetches nothing for a caller.")
        try:
            attachments.append(attach(b64decode(url.partition(",")[2])))
        except ValueError:
            raise InputError("An image or file is not valid Base64.") from None
    return UserMessage("\n\n".join(part.text for part in message.content if part.text), tuple(attachments))


def _usage(usage: Usage) -> dict[str, int]:
    read, written = usage.input_tokens, usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


class _Chunks(EntryStream):
    """This protocol cannot take text back. After a retry, a message goes on only if it starts the same way."""

    def __init__(self, caller: Caller, feed: Subscription, head: dict[str, Any], with_usage: bool) -> None:
        super().__init__(caller, feed)
        self._head, self._with_usage = head | {"object": "chat.completion.chunk"}, with_usage
        self._sent: list[str] = []
        self._gap, self._finish = "", "stop"
        self._held = self._over = False

    def frame(self, entry: Entry) -> bytes:
        if self._over or entry.run_id != self._source.run_id:
            return b""
        if entry.type == "axon:agent:message:delta":
            return b"" if self._held else self._text(entry.payload.content)
        if entry.type == "pathway:start":
            return self._chunk({"role": "assistant", "content": ""})
        if entry.type == "axon:agent:message":
            return self._rest_of(entry.payload.content)
        if entry.type == "engine:retry":
            self._held = bool(self._sent)
        elif entry.type == "engine:reply":
            self._gap = "\n\n" if self._sent else self._gap
            self._sent, self._held, self._finish = [], False, _FINISHES[entry.payload.stop]
        elif isinstance(entry.payload, End):
            return self._ending(entry.payload)
        return b""

    def _rest_of(self, text: str) -> bytes:
        sent, redact = "".join(self._sent), current_project().secrets.redact
        if not text.startswith(sent := redact(sent)):
            return self._error("The model's stream broke in mid-reply, and its second try said something else.")
        return self._text(text[len(sent) :]) if text != sent else b""

    def _text(self, piece: str) -> bytes:
        self._sent.append(piece)
        piece, self._gap = self._gap + piece, ""
        return self._chunk({"content": piece})

    def _ending(self, end: End) -> bytes:
        if end.status != "succeeded" and not (isinstance(end, Error) and end.error_code == "incomplete_reply"):
            return self._error(getattr(end, "error", None) or getattr(end, "reason", end.status))
        usage = _data(self._head | {"choices": [], "usage": _usage(end.usage)}) if self._with_usage else b""
        return self._chunk({}, self._finish) + usage + b"data: [DONE]\n\n"

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> bytes:
        return _data(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def _error(self, message: str) -> bytes:
        self._over = True
        return _data(openai_error(message, "internal_error"))


def _data(value: object) -> bytes:
    return b"data: %b\n\n" % to_json(value)


ENDPOINTS = [
    Endpoint("POST", "/v1/chat/completions", completions, "operator"),
    Endpoint("GET", "/v1/models", models, "operator"),
    Endpoint("GET", "/v1/models/{name:path}", model, "operator"),
]
