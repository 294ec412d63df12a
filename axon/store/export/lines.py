"""The lines of an export: one header, then a line for each thread, then a line for each entry."""

from msgspec import Raw, Struct

from axon.core.entries import Time


class Line(Struct, tag_field="line"):
    """One line of an export. Its field `line` says which kind it is."""


class HeaderLine(Line, tag="export"):
    """The first line: the log's format, and how many threads follow."""

    format: int
    threads: int


class ThreadLine(Line, tag="thread"):
    """A thread. `seq` and `hash` are those of its last entry."""

    id: str
    name: str | None
    principal: str
    created_ms: int
    updated_ms: int
    seq: int
    hash: str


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
