"""Verifies the bytes of attachments against the digests that the entries hold."""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256

from msgspec import UNSET

from axon.core.entries import PAYLOADS
from axon.store import attachments
from axon.store.log import Log


def check_attachments(log: Log) -> Iterator[tuple[str, str]]:
    """Yields a thread's id and a fault for each attachment of it that is not stored as its entry says."""
    if not log.is_migrated:  # Each attachment is inside its entry, which the hash chain covers.
        return

    @cache
    def is_intact(digest: str) -> bool:
        rows = log.query("SELECT data FROM attachments WHERE digest = ?", digest)
        return any(isinstance(data, bytes) and sha256(data).hexdigest() == digest for (data,) in rows)

    references = set()
    types = [name for name, payload_class in PAYLOADS.items() if attachments.may_hold(payload_class)]
    for entry, _ in log.read_all(types):
        for file in attachments.in_payload(entry.payload):
            if file.inline is UNSET:
                references.add((entry.thread_id, file.digest))
                if not is_intact(file.digest):
                    yield entry.thread_id, f"the attachment {file.name!r} of {entry.id} was altered or removed"
    for thread_id, digest in references ^ set(log.query("SELECT thread_id, digest FROM attachment_refs")):
        yield str(thread_id), f"the table of attachments disagrees with the entries on {digest}"
