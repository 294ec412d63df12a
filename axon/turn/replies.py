"""Reads what a model wrote as data: a call's arguments, and structured output."""

import re
from typing import Any

import msgspec

from axon.contracts.validator import ValidationError, Validator
from axon.core.entries import ModelCall
from axon.core.errors import clip
from axon.engines.base import ModelResponse, RawCall

MAX_ARGUMENT_DEPTH = 64
_TOO_DEEP = f"Not run: its arguments nest over {MAX_ARGUMENT_DEPTH} deep."
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_FENCE = "```"
_ARGUMENTS = msgspec.json.Decoder(dict[str, Any] | None)


def read_output(text: str, validator: Validator) -> Any:
    """The value of a reply that is JSON, or holds it in its only code fence."""
    try:
        return validator.convert(_decode_output(text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValidationError(f"it is not JSON ({error}): {clip(text, 80)!r}") from None


def _decode_output(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        if text.count(_FENCE) != 2 and not text.strip().startswith(_FENCE):
            raise
    fenced = text.partition(_FENCE)[2].rpartition(_FENCE)[0]
    return msgspec.json.decode(fenced.removeprefix("json"))


def read_call(call_id: str, raw: RawCall, response: ModelResponse) -> ModelCall:
    """A call with its arguments parsed. Broken ones are never repaired: they become empty, and the model is told."""
    is_truncated = response.stop == "length" and raw is response.calls[-1]
    args: dict[str, Any] = {}
    fault = None
    if raw.arguments.strip() or is_truncated:
        args, fault = _decode_arguments(raw.arguments)
    if fault and is_truncated:
        fault = "Not run: the reply reached the token limit in the middle of this call. Send shorter arguments."
    if response.stop == "refused":
        fault = "Not run: the provider's filter stopped this reply."
    # The name goes back to the provider with the history, so even a made-up one must be legal.
    name = _ILLEGAL_IN_NAME.sub("_", raw.name[:64]) or "_"
    return ModelCall(call_id=call_id, name=name, args=args, fault=fault, wire_id=raw.wire_id, extra=raw.extra)


def _decode_arguments(text: str) -> tuple[dict[str, Any], str | None]:
    """The arguments, and why they cannot be used if that is so."""
    try:
        args = _ARGUMENTS.decode(text) or {}
        if len(text) > MAX_ARGUMENT_DEPTH and _depth(args) > MAX_ARGUMENT_DEPTH:
            return {}, _TOO_DEEP
    except msgspec.DecodeError as error:
        return {}, f"Not run: its arguments are not a JSON object ({error}): {clip(text)}"
    except RecursionError:
        return {}, _TOO_DEEP
    return args, None


def _depth(data: Any) -> int:
    if not isinstance(data, dict | list):
        return 0
    members = data.values() if isinstance(data, dict) else data
    return 1 + max(map(_depth, members), default=0)
