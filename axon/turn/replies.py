"""Reads what a model wrote as data: a call's arguments, and structured output."""

import re
from typing import Any

import msgspec

from axon.contracts.validator import ValidationError, Validator
from axon.core.entries import ModelCall
from axon.core.errors import clip
from axon.engines.base import ModelResponse, RawCall

DEEPEST_ARGUMENTS = 64
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def read_output(text: str, shape: Validator) -> Any:
    """The reply is JSON, or holds it in its only code fence."""
    try:
        try:
            data = msgspec.json.decode(text)
        except msgspec.DecodeError:
            if text.count("```") != 2 and not text.strip().startswith("```"):
                raise
            fenced = text.partition("```")[2].rpartition("```")[0]
            data = msgspec.json.decode(fenced.removeprefix("json"))
        return shape.convert(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValidationError(f"it is not JSON ({error}): {clip(text, 80)!r}") from None


def read_call(call_id: str, raw: RawCall, reply: ModelResponse) -> ModelCall:
    """Broken arguments are never repaired. The model is told, and the history holds an empty object."""
    args: dict[str, Any] = {}
    fault = None
    cut = reply.stop == "length" and raw is reply.calls[-1]
    try:
        if raw.arguments.strip() or cut:
            args = msgspec.json.decode(raw.arguments, type=dict[str, Any] | None) or {}
        if len(raw.arguments) > DEEPEST_ARGUMENTS and _depth(args) > DEEPEST_ARGUMENTS:
            raise RecursionError
    except msgspec.DecodeError as error:
        fault = f"Not run: its arguments are not a JSON object ({error}): {clip(raw.arguments)}"
    except RecursionError:
        args, fault = {}, f"Not run: its arguments nest over {DEEPEST_ARGUMENTS} deep."
    if fault and cut:
        fault = "Not run: the reply reached the token limit in the middle of this call. Send shorter arguments."
    if reply.stop == "refused":
        fault = "Not run: the provider's filter stopped this reply."
    # The name goes back to the provider with the history, so even a made-up one must be legal.
    name = _ILLEGAL.sub("_", raw.name[:64]) or "_"
    return ModelCall(call_id, name, args, fault, raw.wire_id, raw.extra)


def _depth(data: Any) -> int:
    if not isinstance(data, dict | list):
        return 0
    return 1 + max(map(_depth, data.values() if isinstance(data, dict) else data), default=0)
