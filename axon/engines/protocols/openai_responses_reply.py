"""OpenAI's Responses protocol: its streamed replies."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from axon.core.entries import Stop, Usage
from axon.core.errors import ProviderError
from axon.core.json import to_json
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelResponse, RawCall
from axon.engines.errors import failure

# An input or output item, such as a message, a call or a stretch of reasoning, with all of its fields.
Item = dict[str, Any]


class _Part(Struct, gc=False):
    """One part of a message."""

    text: str | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None


class _Message(Struct, gc=False):
    """What Axon reads of a `message` item."""

    content: list[_Part] = []
    phase: str | None = None


class _Call(Struct, gc=False):
    """What Axon reads of a `function_call` item."""

    name: str = ""
    arguments: str = ""
    call_id: str = ""


class _TokenDetails(Struct, gc=False):
    """The shares of the input or of the output that are counted apart."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    """Token counts, and the cost if a gateway adds it."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _TokenDetails | None = None
    output_tokens_details: _TokenDetails | None = None
    cost: Any = None


class _IncompleteDetails(Struct, gc=False):
    """Why a response is incomplete."""

    reason: str | None = None


class _Response(Struct, gc=False):
    """The response as a whole. Its `output` repeats what was streamed, so it is seldom decoded."""

    output: Raw = Raw(b"null")
    usage: _Usage | None = None
    service_tier: str | None = None
    incomplete_details: _IncompleteDetails | None = None
    error: Any = None


class _Event(Struct, gc=False):
    """One event of the stream."""

    type: str = ""
    delta: str | dict[str, Any] | None = None
    item: Item | None = None
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event, strict=False).decode
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_THINKING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_STOPS: dict[str | None, Stop] = {"max_output_tokens": "length", "content_filter": "refused"}
# The HTTP status that an error's code stands for. None is a fault of the server. Any other code blames the request.
_STATUS_OF_CODE: dict[str, int | None] = {
    **dict.fromkeys(("server_error", "server_is_overloaded", "vector_store_timeout")),
    **dict.fromkeys(("rate_limit_exceeded", "too_many_requests", "no_capacity", "insufficient_quota"), 429),
}


class ResponsesAssembler(Assembler):
    """Builds one reply from its finished items. Deltas are only shown.

    Commentary, which is what a model remarks on its way to an answer, counts as thinking.
    """

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._response = ModelResponse(usage=Usage(cost_usd=None))
        self._items: list[Item] = []
        self._opened_items = 0
        self._in_commentary = False
        self._thinking: list[str] = []

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        event = _decode(data)
        delta = event.delta
        if not isinstance(delta, str):
            self._read_event(event, data)
        elif event.type in _TEXT_DELTAS and not self._in_commentary:
            self.listener.text(delta)
        elif event.type in _THINKING_DELTAS or event.type in _TEXT_DELTAS:
            self._add_thinking(delta)
        else:
            self.listener.other_output(delta)

    def _read_event(self, event: _Event, data: bytes) -> None:
        if event.type == "response.output_item.added" and event.item:
            self._open_item(event.item)
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
            self.listener.alive()
        elif event.type == "response.reasoning_summary_part.added":
            self._start_paragraph()
        elif event.type == "response.reasoning_summary_part.done":
            self.listener.working_silently()
        elif event.type in _TERMINAL_EVENTS:
            self._end(event.type, event.response or _Response())
        elif event.error or event.type == "error":
            raise _failure(event.error or msgspec.json.decode(data))

    def _open_item(self, item: Item) -> None:
        self._opened_items += 1
        self._in_commentary = item.get("phase") == "commentary"
        if self._in_commentary:
            self._start_paragraph()
        if item.get("type") in ("message", "function_call"):
            self.listener.alive()
        else:  # Reasoning, and a tool that the provider runs, may stream nothing until they are done.
            self.listener.working_silently()

    def _add_thinking(self, piece: str) -> None:
        self._thinking.append(piece)
        self.listener.thinking(piece)

    def _start_paragraph(self) -> None:
        if self._thinking:
            self._add_thinking("\n\n")

    def _end(self, event_type: str, whole: _Response) -> None:
        response = self._response
        self.listener.finished()
        if whole.usage:
            response.usage = _usage(whole.usage)
            self.listener.usage(response.usage)
        if event_type == "response.failed":
            raise _failure(whole.error or "the response failed")
        if event_type == "response.incomplete":
            response.stop = _stop(whole.incomplete_details or _IncompleteDetails())
        response.service_tier = whole.service_tier
        if not self._items or len(self._items) < self._opened_items:  # An item that was cut off may never be done.
            self._items = msgspec.json.decode(whole.output, type=list[Item] | None) or self._items
        self._read_items()
        self.complete = True
        self.ended = True

    def _read_items(self) -> None:
        """Fills in the reply. Its items are kept only if they hold more than the text and the calls in the log."""
        response = self._response
        must_keep = False
        for item in self._items:
            kind = item.setdefault("type", "")
            if kind == "function_call":
                response.calls.append(_take_call(item))
            elif kind == "message":
                message = msgspec.convert(item, _Message)
                if message.phase or any(part.annotations for part in message.content):
                    must_keep = True
                if any(part.refusal for part in message.content):
                    response.stop = "refused"
            else:
                must_keep = True
        response.text = answer_of(self._items)
        response.thinking = "".join(self._thinking)
        if must_keep:
            response.extra = {"responses": self._items}

    def _build(self) -> ModelResponse:
        return self._response


def answer_of(items: list[Item]) -> str:
    """The text of a reply's messages, without its commentary."""
    messages = [msgspec.convert(item, _Message) for item in items if item["type"] == "message"]
    parts = [part for message in messages if message.phase != "commentary" for part in message.content]
    return "".join(part.text or part.refusal or "" for part in parts)


def _take_call(item: Item) -> RawCall:
    """The call in a `function_call` item. Its arguments leave the item, so that they are stored only once."""
    call = msgspec.convert(item, _Call)
    item.pop("arguments", None)
    return RawCall(name=call.name, arguments=call.arguments, wire_id=call.call_id)


def _stop(details: _IncompleteDetails) -> Stop:
    if details.reason not in _STOPS:
        raise failure(f"it broke off with the reason {details.reason!r}")
    return _STOPS[details.reason]


def _failure(error: Any) -> ProviderError:
    """The error for a failed response or an error event, whose code says whether to try again."""
    status = None
    if isinstance(error, dict) and error.get("type") != "server_error":
        code = error.get("code")
        if isinstance(code, str) and not code.isdigit():
            status = _STATUS_OF_CODE.get(code, 400)
    return failure(to_json({"error": error}), status)


def _usage(counts: _Usage) -> Usage:
    input_details = counts.input_tokens_details or _TokenDetails()
    output_details = counts.output_tokens_details or _TokenDetails()
    return Usage(
        input_tokens=counts.input_tokens or 0,
        output_tokens=counts.output_tokens or 0,
        cache_read_tokens=input_details.cached_tokens or 0,
        cache_write_tokens=input_details.cache_write_tokens or 0,
        reasoning_tokens=output_details.reasoning_tokens or 0,
        cost_usd=counts.cost if isinstance(counts.cost, int | float) else None,
    )
