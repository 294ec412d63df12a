"""Looks up which version of a file a thread's model knows."""

from collections.abc import Iterator

import msgspec

from axon.core.entries import FileVersion
from axon.store.log import Log


def versions(log: Log, thread_id: str, path: str) -> Iterator[tuple[FileVersion, bool]]:
    """Each version that the model has read or written, the latest first, and whether the model knows of it yet.

    A model learns the result of a read only with its next request.
    """
    log.flush()
    reply = log.last_of(thread_id, "engine:reply")
    reply_seq = reply.time.seq if reply else 0
    sql = "SELECT payload, seq FROM entries WHERE thread_id = ? AND +type = ? AND seq < ? ORDER BY seq DESC"
    for json, seq in log.scan(sql, (thread_id, "thread:file"), 1 << 62, at=1):
        version = msgspec.json.decode(json, type=FileVersion)
        if version.path == path:
            yield version, version.known_at_once or seq < reply_seq
