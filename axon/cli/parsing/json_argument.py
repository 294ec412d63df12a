"""Reads JSON that was typed on a command line."""

from typing import Any

import msgspec

from axon.core.errors import ConfigError, clip


def read_json(text: str, subject: str) -> Any:
    """Returns the value of the JSON that was given for `subject`."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise ConfigError(
            f"{subject} takes JSON, and not {clip(text, 80)!r}. Text needs its own quotes, as in '\"sent\"'."
        ) from None
