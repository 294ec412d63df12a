"""Ollama's own protocol: its streamed replies, which are one JSON object to a line."""

from typing import Any

import msgspec
from msgspec import Struct

from axon.core.entries import Usage
from axon.core.json import as_text
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelResponse, RawCall
from axon.engines.errors import failure


class _Function(Struct, gc=False):
    """The name and arguments of a call."""

    name: str = ""
    arguments: Any = None


class _Call(Struct, gc=False):
    """A tool call, which always comes whole."""

    function: _Function
    id: str = ""


class _Message(Struct, gc=False):
    """What one line adds to the reply."""

    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] | None = None


class _Line(Struct, gc=False):
    """One event of the stream. The last has the counts."""

    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class LineFramer:
    """Splits a stream of bytes into its lines, and leaves out the blank ones."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []  # Of the line that has not ended yet.

    def feed(self, data: bytes) -> list[bytes]:
        self._pieces.append(data)
        if b"\n" not in data:
            return []
        *lines, rest = b"".join(self._pieces).split(b"\n")
        self._pieces = [rest]
        return [line for line in lines if line.strip()]


class OllamaAssembler(Assembler):
    """Builds one reply from its lines."""

    framer = LineFramer

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._response = ModelResponse()
        self._text: list[str] = []
        self._thinking: list[str] = []

    def feed(self, data: bytes) -> None:
        line = _decode(data)
        if line.error:
            raise failure(data)
        if line.done:  # The listener hears first, so that the budget does not end the reply in this line.
            self.listener.finished()
        if line.message:
            self._add_message(line.message)
        if line.done:
            self._add_ending(line)

    def _add_message(self, message: _Message) -> None:
        if message.thinking:
            self._thinking.append(message.thinking)
            self.listener.thinking(message.thinking)
        if message.content:
            self._text.append(message.content)
            self.listener.text(message.content)
        for call in message.tool_calls or ():
            arguments = as_text(call.function.arguments or {})
            self._response.calls.append(RawCall(call.function.name, arguments, call.id))
            self.listener.other_output(arguments)

    def _add_ending(self, line: _Line) -> None:
        if line.done_reason == "length":
            self._response.stop = "length"
        self._response.usage = Usage(input_tokens=line.prompt_eval_count, output_tokens=line.eval_count, cost_usd=None)
        self.listener.usage(self._response.usage)
        self._mark_complete()
        self.ended = True

    def _build(self) -> ModelResponse:
        response = self._response
        response.text = "".join(self._text)
        response.thinking = "".join(self._thinking)
        if response.thinking:
            response.extra = {"ollama": {"thinking": response.thinking}}
        return response
