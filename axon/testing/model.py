"""A model that says what the test tells it to."""

import asyncio
import inspect
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from axon.core.entries import Usage
from axon.core.errors import clip
from axon.core.json import as_text, to_json, to_jsonable
from axon.core.messages import Assistant, Message, ToolResults, User
from axon.engines.base import Listener, ModelRequest, ModelResponse, RawCall
from axon.testing.strict import Strict


@dataclass(frozen=True)
class Call:
    """A tool call in a scripted reply."""

    name: str
    args: dict[str, Any]


def call(name: str, /, **args: Any) -> Call:
    """A reply that calls a tool, by the name that a model knows it by. A dot will do for `__`."""
    return Call(name.replace(".", "__"), args)


@dataclass(frozen=True)
class Request:
    """What the model was sent. `tools` are the names on offer."""

    system: str
    messages: tuple[Message, ...]
    tools: tuple[str, ...]
    contracts: str = ""  # A digest of their descriptions and schemas.

    @classmethod
    def of(cls, request: ModelRequest) -> "Request":
        return cls(
            system=request.system,
            messages=tuple(request.messages),
            tools=tuple(tool.name for tool in request.tools),
            contracts=_digest(request.tools),
        )

    @property
    def text(self) -> str:
        """The last user message."""
        return next((message.content for message in reversed(self.messages) if isinstance(message, User)), "")

    @property
    def results(self) -> list[str]:
        """What the calls of the last reply gave."""
        last = next((message for message in reversed(self.messages) if not isinstance(message, User)), None)
        return [result.text for result in last.items] if isinstance(last, ToolResults) else []

    @property
    def lines(self) -> list[str]:
        """The whole request as text, without the ids that differ from one run to the next."""
        lines = [f"system: {self.system}", f"tools: {', '.join(self.tools)} ({self.contracts})"]
        for message in self.messages:
            if isinstance(message, User):
                lines.append(f"user: {User(message.content, (), message.schema, message.text_files).text}")
                lines += [f"file: {file.name} ({_digest(file)})" for file in message.attachments]
            elif isinstance(message, Assistant):
                lines.append(f"model: {message.text}")
                lines += [f"call: {call.name} {as_text(call.args)}" for call in message.calls]
            else:
                lines += [f"result: {result.text}" for result in message.items]
        return lines


def _digest(value: object) -> str:
    return sha256(to_json(value)).hexdigest()[:8]


class ScriptedModel(Strict):
    """An engine for `axon.Project(model=...)`."""

    def __init__(self) -> None:
        super().__init__("model reply", "model.replies(...)")
        self.requests: list[Any] = []

    def replies(self, *replies: object) -> None:
        """Queues one reply for each request.

        A reply is text, a `call`, a list of those, data for `output=`, an exception to raise, or a function from the
        request to any of them.
        """
        self.queue.extend(replies)

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        response = await self._respond(self.note(request))
        for word in re.findall(r"\S+\s*|\s+", response.text):
            listener.text(word)
            await asyncio.sleep(0)
        for raw_call in response.calls:
            listener.other_output(raw_call.arguments)
        return response

    def note(self, request: ModelRequest) -> Request:
        """Adds a request to `requests`, in the form that tests read."""
        noted = Request.of(request)
        self.requests.append(noted)
        return noted

    async def _respond(self, request: Request) -> ModelResponse:
        reply = self.next(f"request {len(self.requests)}, which ends with {clip(request.lines[-1])!r}")
        if callable(reply):
            try:
                reply = reply(request)
                if inspect.isawaitable(reply):
                    reply = await reply
            except AssertionError as error:
                self.refuse(f"An assertion failed in the reply to request {len(self.requests)}: {error}")
        if isinstance(reply, BaseException):
            raise reply
        return _to_response(reply, request)


def _to_response(reply: object, request: Request) -> ModelResponse:
    """A scripted reply as an engine returns it, with a token for every four characters."""
    parts = [reply]
    if isinstance(reply, list) and any(isinstance(part, Call) for part in reply):  # Any other list is data.
        parts = reply
    text = "".join(as_text(to_jsonable(part)) for part in parts if not isinstance(part, Call))
    calls = [RawCall(part.name, as_text(part.args)) for part in parts if isinstance(part, Call)]
    input_length = sum(len(line) for line in request.lines)
    output_length = len(text) + sum(len(raw_call.arguments) for raw_call in calls)
    usage = Usage(input_tokens=input_length // 4, output_tokens=output_length // 4 + 1)
    return ModelResponse(text, calls=calls, usage=usage)
