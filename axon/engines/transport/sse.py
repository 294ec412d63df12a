"""Server-sent events: bytes in, the data of each whole event out."""

from codecs import BOM_UTF8

from axon.core.errors import ProviderError

LARGEST_EVENT = 16 << 20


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
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._pending.append(data)
        if not starts_with_blank_line and b"\n\n" not in data:
            self._pending_size += len(data)
            if self._pending_size > LARGEST_EVENT:
                raise ProviderError(f"it sent an event of over {LARGEST_EVENT >> 20} MiB")
            return []
        *events, rest = b"".join(self._pending).split(b"\n\n")
        self._pending = [rest]
        self._pending_size = len(rest)
        # Nearly every event is a single `data: ` line, which needs no parsing.
        found = [event[6:] if event[:6] == b"data: " and b"\n" not in event else _data(event) for event in events]
        return list(filter(None, found))


def _data(event: bytes) -> bytes:
    """An event's `data:` lines, joined."""
    lines = event.removeprefix(BOM_UTF8).split(b"\n")
    values = [line.removeprefix(b"data:").removeprefix(b" ") for line in lines if line.startswith(b"data:")]
    return b"\n".join(values)
