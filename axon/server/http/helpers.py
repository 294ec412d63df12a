"""What a route file uses: `define_event_handler`, `read_body` and `send_stream`."""

import inspect
from codecs import BOM_UTF8
from collections.abc import AsyncIterable, Callable
from typing import Any, NamedTuple, TypeVar, overload
from weakref import WeakKeyDictionary

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from axon.contracts.validator import ValidationError, validator_for
from axon.core.entries import Entry
from axon.core.errors import ConfigError, InputError, clip
from axon.runs.stream import Stream
from axon.runtime.parked.continued import ContinuedStream
from axon.server.http.caller import caller_of
from axon.server.http.iterable_source import IterableSource

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class HandlerOptions(NamedTuple):
    """What `define_event_handler` was given for one function."""

    auth: bool
    shared_threads: bool


# The function itself is left as it is, so that the author can still call it or decorate it.
_handlers: WeakKeyDictionary[Callable[..., Any], HandlerOptions] = WeakKeyDictionary()


@overload
def define_event_handler(function: F, /) -> F: ...
@overload
def define_event_handler(*, auth: bool = True, shared_threads: bool = False) -> Callable[[F], F]: ...
def define_event_handler(function: Any = None, /, *, auth: bool = True, shared_threads: bool = False) -> Any:
    """Marks a route file's handler. With `auth=False` anyone may call it, so it must check the caller itself.

    A thread's name then lasts for one HTTP request, unless `shared_threads` lets all callers share it.
    """

    def register(function: F) -> F:
        # Only a real boolean opens a route up, and not a value such as None or "no".
        _handlers[function] = HandlerOptions(auth=auth is not False, shared_threads=shared_threads is True)
        return function

    return register if function is None else register(function)


def handler_options(value: object) -> HandlerOptions | None:
    """The options of a function that is under `define_event_handler`, or that wraps one which is."""
    if not inspect.isfunction(value):
        return None
    marked = inspect.unwrap(value, stop=lambda function: function in _handlers)
    return _handlers[marked] if marked in _handlers else None  # noqa: SIM401 - `get` fails on what has no weak reference.


class _Body(dict[str, Any]):
    """A JSON object in which a missing key, at any depth, is the caller's mistake."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if type(value) is dict:
            value = _Body(value)
            self[key] = value
        return value

    def __missing__(self, key: str) -> Any:
        raise InputError(f"The request's body has no {key!r}.")


@overload
async def read_body(event: Request) -> Any: ...
@overload
async def read_body(event: Request, kind: type[T]) -> T: ...
async def read_body(event: Request, kind: Any = None) -> Any:
    """The JSON body, as a `kind` if one is given. Whatever is wrong with it is answered with 400."""
    body = (await event.body()).removeprefix(BOM_UTF8)
    try:
        data = msgspec.json.decode(body) if body.strip() else {}
        if kind is not None:
            return validator_for(kind).convert(data)
        if not isinstance(data, dict):
            raise ValidationError("it must be an object")
        return _Body(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The request's body is not JSON: {error}.") from None
    except RecursionError:
        raise InputError("The request's body nests too deeply.") from None
    except ValidationError as error:
        raise InputError(f"The request's body is wrong: {clip(str(error), 500)}.") from None


def send_stream(event: Request, entries: AsyncIterable[Entry]) -> Response:
    """Server-sent events, one for each entry. The run goes on if the client leaves."""
    from axon.server.http.sse import EntryStream  # It loads uvicorn, which `axon doctor` does not need.

    caller = caller_of(event)
    if isinstance(entries, Stream):
        caller.record_streamed(entries.run_id, output=True)
        return EntryStream(caller, entries.feed)
    if isinstance(entries, ContinuedStream):  # A decision shows its principal no more of the run than before.
        return EntryStream(caller, entries.feed)
    if isinstance(entries, AsyncIterable):
        return EntryStream(caller, IterableSource(caller, entries))
    raise ConfigError(f"send_stream takes axon.stream(...) or an async iterable of entries, not {clip(repr(entries))}.")
