"""Reads piped input, and makes a turn's message from it and `-p`."""

import select
import sys
from contextlib import suppress

from axon.core.errors import ConfigError

MAX_BYTES = 10 << 20
SILENCE_SECONDS = 10
DEFAULT_MESSAGE = "Follow your instructions."


def read_message(prompt: str | None, wait: bool | None) -> str:
    """Returns the prompt, followed by piped input. `wait` is True for --stdin, False for --no-stdin, or else None."""
    parts = []
    if prompt and prompt.strip():
        parts.append(prompt)
    if _should_read(wait):
        if parts and wait is None:  # A caller that passes -p may have left the pipe open by accident.
            _check_not_silent()
        piped = read_piped().rstrip("\r\n")
        if piped.strip():
            parts.append(piped)
    return "\n\n".join(parts) or DEFAULT_MESSAGE


def read_piped() -> str:
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ConfigError(f"Piped input is over the limit of {MAX_BYTES >> 20} MiB. Send less of it.")
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    raise ConfigError("Piped input is not UTF-8 text. Convert it first, as with `iconv -t utf-8`.")


def _should_read(wait: bool | None) -> bool:
    if sys.stdin is None:
        return False
    return not sys.stdin.isatty() if wait is None else wait


def _check_not_silent() -> None:
    readable, _, _ = select.select([0], [], [], SILENCE_SECONDS)
    if not readable:
        raise ConfigError(
            f"Standard input is open but has been silent for {SILENCE_SECONDS} seconds. "
            "Pass --stdin to wait for it, or --no-stdin to ignore it."
        )
