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
    def of(cls, turn: ModelRequest) -> "Request":
        return cls(turn.system, tuple(turn.messages), tuple(each.name for each in turn.tools), _digest(turn.tools))

    @property
    def text(self) -> str:
        """The last user message."""
        return next((message.content for message in reversed(self.messages) if isinstance(message, User)), "")

    @property
    def results(self) -> list[str]:
        """What the calls of the last reply gave."""
        last = next((message for message in reversed(self.messages) if not isinstance(message, User)), None)
        return [outcome.text for outcome in last.items] if isinstance(last, ToolResults) else []

    @property
    def lines(self) -> list[str]:
        """All of it, without the ids that differ from one run to the next."""
        lines = [f"system: {self.system}", f"tools: {', '.join(self.tools)} ({self.contracts})"]
        for message in self.messages:
            if isinstance(message, User):
                lines += [
                    f"user: {message.text}",
                    *(f"file: {file.name} ({_digest(file)})" for file in message.attachments),
                ]
            elif isinstance(message, Assistant):
                lines += [f"model: {message.text}", *(f"call: {c.name} {as_text(c.args)}" for c in message.calls)]
            else:
                lines += [f"result: {outcome.text}" for outcome in message.items]
        return lines


def _digest(value: object) -> str:
    return sha256(to_json(value)).hexdigest()[:8]


class ScriptedModel(Strict):
    """An engine for `axon.Project(model=...)`."""

    def __init__(self) -> None:
        super().__init__("model reply", "model.replies(...)")
        self.requests: list[Any] = []

    def replies(self, *replies: object) -> None:
        """One for each request: text, a `call`, a list of those, data for `output=`, an exception to raise, or a
        function from the request to any of them.
        """
        self.queue.extend(replies)

    async def stream(self, turn: ModelRequest, listener: Listener) -> ModelResponse:
        self.requests.append(request := Request.of(turn))
        completion = await self._complete(request)
        for word in re.findall(r"\S+\s*|\s+", completion.text):
            listener.text(word)
            await asyncio.sleep(0)
        for each in completion.calls:
            listener.unshown(each.arguments)
        return completion

    async def _complete(self, request: Request) -> ModelResponse:
        reply = self.next(f"request {len(self.requests)}, which ends with {clip(request.lines[-1])!r}")
        if callable(reply):
            try:
                reply = await made if inspect.isawaitable(made := reply(request)) else made
            except AssertionError as error:
                self.refuse(f"An assertion failed in the reply to request {len(self.requests)}: {error}")
        if isinstance(reply, BaseException):
            raise reply
        parts = reply if isinstance(reply, list) and any(isinstance(part, Call) for part in reply) else [reply]
        text = "".join(as_text(to_jsonable(part)) for part in parts if not isinstance(part, Call))
        calls = [RawCall(part.name, as_text(part.args)) for part in parts if isinstance(part, Call)]
        written = len(text) + sum(len(each.arguments) for each in calls)
        return ModelResponse(text, calls=calls, usage=Usage(sum(map(len, request.lines)) // 4, written // 4 + 1))
