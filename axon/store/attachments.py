"""The bytes of attachments. Each is stored once, by its digest, for as long as a thread refers to it."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import get_args

from msgspec import UNSET
from msgspec.structs import fields, replace

from axon.core import media
from axon.core.entries import AttachmentRef, Entry, Payload, PayloadT, UserMessage
from axon.core.errors import StoreError
from axon.core.secrets.masking import Secrets
from axon.store.backends.base import Database

# The key of each transaction that adds or drops a reference. Without it, one could remove the bytes that another has
# just found to be there, or two could each leave the last of them to the other.
LOCK = "attachments"


# In a payload


@cache
def _message_field(payload_class: type[Payload]) -> str | None:
    """The field in which such a payload keeps a user's message, as a queued turn's does."""
    for field in fields(payload_class):
        if UserMessage in (field.type, *get_args(field.type)):
            return field.name
    return None


def may_hold(payload_class: type[Payload]) -> bool:
    """Whether such a payload can have attachments."""
    return payload_class is UserMessage or _message_field(payload_class) is not None


def in_payload(payload: Payload) -> tuple[AttachmentRef, ...]:
    """The attachments of the message that a payload is or holds."""
    if isinstance(payload, UserMessage):
        return payload.attachments
    field = _message_field(type(payload))
    message: UserMessage | None = getattr(payload, field) if field else None
    return message.attachments if message else ()


def _replaced(payload: PayloadT, files: Iterable[AttachmentRef]) -> PayloadT:
    field = _message_field(type(payload))
    if field is None:
        return replace(payload, attachments=tuple(files))
    return replace(payload, **{field: _replaced(getattr(payload, field), files)})


def without_bytes(payload: PayloadT) -> PayloadT:
    """The payload with only the name, the type, the size and the digest of each attachment."""
    files = in_payload(payload)
    return _replaced(payload, [replace(file, inline=UNSET) for file in files]) if files else payload


def masked(payload: PayloadT, secrets: Secrets) -> PayloadT:
    """The payload with a mark for each secret in the text files whose bytes it holds."""
    files = in_payload(payload)
    return _replaced(payload, [_masked_file(file, secrets) for file in files]) if files else payload


def _masked_file(file: AttachmentRef, secrets: Secrets) -> AttachmentRef:
    if file.inline is UNSET or not media.is_text(file.media_type):
        return file
    text = media.decode_text(file.inline)
    redacted = secrets.redact(text)
    return file if redacted == text else media.with_text(file, redacted)


# In the tables


def read(database: Database, file: AttachmentRef) -> bytes:
    """The stored bytes of an attachment."""
    rows = database.query("SELECT data FROM attachments WHERE digest = ?", (file.digest,))
    if not rows:
        raise StoreError(
            f"The log has no bytes for the attachment {file.name!r}. "
            "Unless its thread has been deleted, run `axon verify`, and restore a backup."
        )
    data: bytes = rows[0][0]
    return data


def is_stored(database: Database, digest: str) -> bool:
    return bool(database.query("SELECT 1 FROM attachments WHERE digest = ?", (digest,)))


def store(database: Database, contents: Mapping[str, bytes]) -> None:
    """Stores those of the bytes, given by digest, that the log lacks. The transaction must have `LOCK`."""
    for digest, data in contents.items():
        if not is_stored(database, digest):
            database.execute("INSERT INTO attachments VALUES (?, ?)", (digest, data))


def note_references(database: Database, entry: Entry) -> list[str]:
    """Records that the entry's thread needs the bytes of its attachments, and returns their digests.

    The transaction must have `LOCK`. An entry of format 1 needs none, since it holds its own.
    """
    digests = [file.digest for file in in_payload(entry.payload) if file.inline is UNSET]
    for digest in digests:
        database.execute("INSERT INTO attachment_refs VALUES (?, ?) ON CONFLICT DO NOTHING", (entry.thread_id, digest))
    return digests


def drop_references(database: Database, thread_id: str) -> None:
    """Forgets a thread's references, and removes the bytes that no other needs. The transaction must have `LOCK`."""
    database.execute(
        "DELETE FROM attachments WHERE digest IN (SELECT digest FROM attachment_refs WHERE thread_id = ?1)"
        " AND NOT EXISTS (SELECT 1 FROM attachment_refs r WHERE r.digest = attachments.digest AND r.thread_id != ?1)",
        (thread_id,),
    )
    database.execute("DELETE FROM attachment_refs WHERE thread_id = ?", (thread_id,))
