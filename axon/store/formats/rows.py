"""An entry as a row of the table `entries`: its hash, and reading it back."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, cast

import msgspec

from axon.core.entries import PAYLOADS, Entry, Event, Payload, Time
from axon.core.errors import StoreError, clip
from axon.store.formats import format1
from axon.store.formats.schema import FORMAT

# The columns that `read_entry` takes, and the indexes of those that are used alone.
COLUMNS = "id, type, thread_id, run_id, ms, seq, payload, position, hidden, format"
SEQ = 5
PAYLOAD = 6
POSITION = 7
HIDDEN = 8

MAX_SEQ = 1 << 62
AFTER_ALL_IDS = "~"

Head = tuple[int, bytes]  # The `seq` and the hash of a thread's last entry.
EMPTY_HEAD: Head = (0, b"")


def entry_hash(
    previous: bytes, id: str, type: str, thread: str, run: str, ms: int, seq: int, json: bytes, hidden: str, format: int
) -> bytes:
    """An entry's hash, which covers the hash of the entry before it in the thread."""
    header = f"{id}\n{type}\n{thread}\n{run}\n{ms}\n{seq}\n{hidden}\n"
    if format != 1:
        header += f"{format}\n"
    return sha256(previous + header.encode() + json).digest()


def read_entry(row: Sequence[Any]) -> Entry:
    """The entry in a row of `COLUMNS`."""
    id, type, thread_id, run_id, ms, seq, json, _, _, format = row
    payload = _read_payload(id, type, run_id, seq, json, format)
    return cast(Entry, Event(id, type, thread_id, run_id, Time(ms, seq), payload))


def _read_payload(id: str, type: str, run_id: str, seq: int, json: str | bytes, format: int) -> Payload:
    """A stored payload in the present format, whichever format it was written in."""
    payload_class = PAYLOADS.get(type)
    if payload_class is None or format > FORMAT:
        raise StoreError(f"The log's entry {id}, a {clip(type, 60)!r}, was written by a newer version. Upgrade Axon.")
    try:
        if format == FORMAT:
            return msgspec.json.decode(json, type=payload_class)
        upgraded = format1.upgrade_payload(type, run_id, seq, msgspec.json.decode(json))
        return msgspec.convert(upgraded, payload_class)
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError):
        raise StoreError(f"The log's entry {id} is damaged. Run `axon verify`, and restore a backup.") from None
