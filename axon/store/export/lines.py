"""The lines of an export: one header, then a line for each thread, entry, attachment and event."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from axon.core.entries import Time


class Line(Struct, tag_field="line"):
    """One line of an export. Its field `line` says which kind it is."""


class HeaderLine(Line, tag="export"):
    """The first line: the log's format, and how many threads and events follow."""

    format: int
    threads: int
    events: int = 0


class ThreadLine(Line, tag="thread"):
    """A thread. `seq` and `hash` are those of its last entry."""

    id: str
    name: str | None
    principal: str
    created_ms: int
    updated_ms: int
    seq: int
    hash: str
    title: str | None = None


class EntryLine(Line, tag="entry"):
    """An entry. `payload` is the very text that was hashed."""

    id: str
    type: str
    thread_id: str
    run_id: str
    time: Time
    payload: Raw
    hidden: str
    hash: str
    format: int = 1


class AttachmentLine(Line, tag="attachment"):
    """The bytes of an attachment, once for all the entries above that refer to them."""

    digest: str
    data: bytes


class EventLine(Line, tag="event"):
    """An event. One that is taken or pruned has no `payload`: it is there for its id and its key."""

    id: str
    name: str
    key: str | None
    sender: str
    ms: Annotated[int, Meta(ge=0, le=1 << 62)]
    status: Literal["stored", "standby", "reserved", "taken", "set_aside", "pruned"]
    run_id: str | None
    wait_id: str | None
    reason: str | None
    payload: Raw
    hidden: str
