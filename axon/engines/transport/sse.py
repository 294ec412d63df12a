"""Server-sent events: bytes in, the data of each whole event out."""

import re
from codecs import BOM_UTF8

from axon.core.errors import ProviderError

LARGEST_EVENT = 16 << 20

# Nearly every event is one `data: ` line, which may follow its name. That data is group 1. Any other event is group 2.
_EVENT = re.compile(rb"(?:event:.*+\n)?data: (.*+)\n\n|((?s:.*?))\n\n")
_CARRIAGE_RETURN = ord("\r")  # A search for a number starts several times faster than one for bytes.


class Framer:
    """Splits a stream of bytes into events, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []  # The chunks of an event that has not ended yet.
        self._pending_size = 0
        self._last_byte = b""

    def feed(self, data: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if self._last_byte == b"\r":  # It has been counted as a line's end, so a CRLF's second half is dropped.
            data = data.removeprefix(b"\n")
            self._last_byte = b"\n"
        if not data:
            return []
        starts_with_blank_line = self._last_byte == b"\n" and data[0] in b"\r\n"
        self._last_byte = data[-1:]
        if _CARRIAGE_RETURN in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._pending.append(data)
        if not starts_with_blank_line and data.rfind(b"\n\n") < 0:
            self._pending_size += len(data)
            if self._pending_size > LARGEST_EVENT:
                raise ProviderError(f"it sent an event of over {LARGEST_EVENT >> 20} MiB")
            return []
        events, blank_line, rest = b"".join(self._pending).rpartition(b"\n\n")
        self._pending = [rest]
        self._pending_size = len(rest)
        return [found for plain, other in _EVENT.findall(events + blank_line) if (found := plain or _data(other))]


def _data(event: bytes) -> bytes:
    """An event's `data:` lines, joined."""
    lines = event.removeprefix(BOM_UTF8).split(b"\n")
    values = [line.removeprefix(b"data:").removeprefix(b" ") for line in lines if line.startswith(b"data:")]
    return b"\n".join(values)
