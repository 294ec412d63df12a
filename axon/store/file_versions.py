"""Looks up which version of a file a thread's model knows."""

from collections.abc import Iterator

from axon.core.entries import FileVersion
from axon.store.log import Log


def versions(log: Log, thread_id: str, path: str) -> Iterator[tuple[FileVersion, bool]]:
    """Each version that the model has read or written, the latest first, and whether the model knows of it yet.

    A model learns the result of a read only with its next request.
    """
    log.flush()
    reply = log.last_of(thread_id, "engine:reply")
    reply_seq = reply.time.seq if reply else 0
    for entry in log.read_backwards(thread_id, ["thread:file"]):
        version = entry.payload
        if isinstance(version, FileVersion) and version.path == path:
            yield version, version.known_at_once or entry.time.seq < reply_seq
