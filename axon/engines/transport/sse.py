"""Server-sent events: bytes in, the data of each whole event out."""

from axon.core.errors import ProviderError

LARGEST_EVENT = 16 << 20


class Framer:
    def __init__(self) -> None:
        self._held: list[bytes] = []
        self._size = 0
        self._last = b""

    def feed(self, data: bytes) -> list[bytes]:
        if self._last == b"\r":  # It has been counted as a line's end, so a CRLF's second half is dropped.
            data, self._last = data.removeprefix(b"\n"), b"\n"
        if not data:
            return []
        straddles = self._last == b"\n" and data[0] in b"\r\n"
        self._last = data[-1:]
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._held.append(data)
        if not straddles and b"\n\n" not in data:
            self._size += len(data)
            if self._size > LARGEST_EVENT:
                raise ProviderError(f"it sent an event of over {LARGEST_EVENT >> 20} MiB")
            return []
        *events, rest = b"".join(self._held).split(b"\n\n")
        self._held, self._size = [rest], len(rest)
        found = [e[6:] if e[:6] == b"data: " and b"\n" not in e else _data(e) for e in events]
        return list(filter(None, found))


def _data(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join([line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")])
