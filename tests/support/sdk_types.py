"""Checks a request against the types in its vendor's SDK. Unlike the SDK, it refuses a key that they lack.

An SDK takes seconds to import, so each is imported only when a request in its protocol is checked.
"""

from collections.abc import Iterable
from functools import cache
from types import UnionType
from typing import Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def openai_faults(path, body):
    """What OpenAI's types find wrong with a request to Responses or to Chat Completions."""
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return faults(
        body, ResponseCreateParamsStreaming if path.endswith("/responses") else CompletionCreateParamsStreaming
    )


def anthropic_faults(body):
    """What Anthropic's types find wrong with a request to Messages."""
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    # The SDK has dropped `temperature` and `top_p`, which only older models take.
    known = {key: value for key, value in body.items() if key not in ("temperature", "top_p")}
    return faults(known, MessageCreateParamsStreaming)


def faults(value, kind, place="body"):
    """Each way in which a JSON value does not fit a type."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return []
    if is_typeddict(kind):
        return object_faults(value, kind, place)
    if origin in (Union, UnionType):  # Of the alternatives, the nearest one says most.
        found = [faults(value, alternative, place) for alternative in arguments]
        return min(found, key=lambda some: (bool(some), some == [mismatch(value, place)], len(some)))
    if origin is Literal:
        return [] if value in arguments else [mismatch(value, place)]
    if origin is dict:
        if not isinstance(value, dict):
            return [mismatch(value, place)]
        return [fault for key, item in value.items() for fault in faults(item, arguments[1], f"{place}.{key}")]
    if isinstance(origin, type) and issubclass(origin, Iterable):
        if not isinstance(value, list):
            return [mismatch(value, place)]
        return [fault for index, item in enumerate(value) for fault in faults(item, arguments[0], f"{place}[{index}]")]
    if origin:  # It only wraps a type, as `Required` does.
        return faults(value, arguments[0], place)
    return [] if type(value) is kind or (kind is float and type(value) is int) else [mismatch(value, place)]


def object_faults(value, kind, place):
    if not isinstance(value, dict):
        return [mismatch(value, place)]
    fields = fields_of(kind)
    found = [f"{place}.{key} is unknown" for key in value if key not in fields]
    for key, field in fields.items():
        if key in value:
            found += faults(value[key], field, f"{place}.{key}")
        elif get_origin(field) is Required:
            found.append(f"{place}.{key} is missing")
    return found


@cache
def fields_of(kind):
    return get_type_hints(kind, include_extras=True)


def mismatch(value, place):
    return f"{place} cannot be {value!r:.80}"
