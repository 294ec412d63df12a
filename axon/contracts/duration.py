"""Parses a duration that was not read from a settings file, and so has not been validated yet."""

from axon.contracts.validator import ValidationError, Validator
from axon.core.settings import Duration, read_duration


def parse_duration(text: str) -> float | None:
    """Returns the seconds in a text such as "90m" or "7d", or None if it is not a duration."""
    try:
        return read_duration(Validator(Duration).convert(text))
    except ValidationError:
        return None
