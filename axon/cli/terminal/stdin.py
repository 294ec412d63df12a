"""The message of a turn, from `-p` and piped input."""

import select
import sys

from axon.core.errors import ConfigError

LARGEST = 10 << 20
PATIENCE_SECONDS = 10
NO_MESSAGE = "Follow your instructions."


def message(text: str | None, wait: bool | None) -> str:
    """`wait` is True for --stdin, False for --no-stdin and None for neither."""
    text = text if text and text.strip() else ""
    piped = ""
    if sys.stdin is not None and (wait or (wait is None and not sys.stdin.isatty())):
        if text and wait is None and not select.select([0], [], [], PATIENCE_SECONDS)[0]:
            raise ConfigError(
                f"Standard input is open but has been silent for {PATIENCE_SECONDS} seconds. "
                "Pass --stdin to wait for it, or --no-stdin to ignore it."
            )
        piped = read().rstrip("\r\n")
    return "\n\n".join(part for part in (text, piped) if part.strip()) or NO_MESSAGE


def read() -> str:
    data = sys.stdin.buffer.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise ConfigError(f"Piped input is over the limit of {LARGEST >> 20} MiB. Send less of it.")
    try:
        if 0 not in data:
            return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise ConfigError("Piped input is not UTF-8 text. Convert it first, as with `iconv -t utf-8`.")
