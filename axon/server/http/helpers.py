"""What a route file uses: `define_event_handler`, `read_body` and `send_stream`."""

from collections.abc import AsyncIterable, Callable
from typing import Any, TypeVar, overload

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from axon.contracts.validator import ValidationError, validator_for
from axon.core.entries import Entry
from axon.core.errors import ConfigError, InputError, clip
from axon.runs.stream import Stream
from axon.server.http.caller import caller_of
from axon.server.http.sse import EntryStream, IterableFeed

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@overload
def define_event_handler(function: F, /) -> F: ...
@overload
def define_event_handler(*, auth: bool = True, shared_threads: bool = False) -> Callable[[F], F]: ...
def define_event_handler(function: Any = None, /, *, auth: bool = True, shared_threads: bool = False) -> Any:
    """Marks a route file's handler. With `auth=False` anyone may call it, so it must check the caller itself.

    A thread's name then lasts for one HTTP request, unless `shared_threads` lets all callers share it.
    """

    def mark(function: Any) -> Any:
        function.__axon_auth__ = auth is not False
        function.__axon_shared__ = shared_threads is True
        return function

    return mark if function is None else mark(function)


class _Body(dict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if type(value := super().__getitem__(key)) is dict:
            value = self[key] = _Body(value)
        return value

    def __missing__(self, key: str) -> Any:
        raise InputError(f"The request's body has no {key!r}.")


@overload
async def read_body(event: Request) -> Any: ...
@overload
async def read_body(event: Request, kind: type[T]) -> T: ...
async def read_body(event: Request, kind: Any = None) -> Any:
    """The JSON body, as a `kind` if one is given. Whatever is wrong with it is answered with 400."""
    body = (await event.body()).removeprefix(b"\xef\xbb\xbf")
    try:
        data = msgspec.json.decode(body) if body.strip() else {}
        if kind is None:
            if not isinstance(data, dict):
                raise ValidationError("it must be an object")
            return _Body(data)
        return validator_for(kind).convert(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The request's body is not JSON: {error}.") from None
    except RecursionError:
        raise InputError("The request's body nests too deeply.") from None
    except ValidationError as error:
        raise InputError(f"The request's body is wrong: {clip(str(error), 500)}.") from None


def send_stream(event: Request, entries: AsyncIterable[Entry]) -> Response:
    """Server-sent events, one for each entry. The run goes on if the client leaves."""
    if isinstance(entries, Stream):
        caller_of(event).note_streamed(entries.run_id, output=True)
        return EntryStream(caller_of(event), entries.feed)
    if not isinstance(entries, AsyncIterable):
        raise ConfigError(
            f"send_stream takes axon.stream(...) or an async iterable of entries, not {clip(repr(entries))}."
        )
    return EntryStream(caller_of(event), IterableFeed(caller_of(event), entries))
