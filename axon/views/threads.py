"""A thread as a chat's front end shows it: its title, and its messages."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import asdict, replace

from axon.core.entries import AgentMessage, AttachmentRef, Entry, Start, UserMessage
from axon.core.errors import clip
from axon.core.ids import OPERATOR
from axon.store import chats, queries
from axon.store.forks import original_id
from axon.store.log import Log
from axon.store.queries import ThreadRow
from axon.views.visibility import Visibility

# A list reads only so much of each thread, so that it stays fast however long they are.
RUNS_CHECKED = 50
TITLE_ENTRIES = 32


class ThreadInfo(ThreadRow, frozen=True):
    """A thread, with its chat's title. A list that is given its `cursor` goes on after it."""

    title: str
    cursor: str


class ThreadMessage(Struct, frozen=True):
    """A message. `id` is its entry's, and `original_id` is the same in every fork that has a copy of it."""

    id: str
    original_id: str
    role: Literal["user", "assistant"]
    text: str
    attachments: tuple[AttachmentRef, ...]
    ms: int
    partial: bool = False  # It is a reply that was stopped or broken off.


class Viewer(Protocol):
    """Someone who reads the log: the sender of an HTTP request, or a `Reader`."""

    principal: str

    def view(self, entry: Entry) -> Entry | None:
        """The entry as they may see it, or None if it is hidden."""

    def sees_run(self, run_id: str) -> bool: ...


class Reader:
    """The `Viewer` for whom a project's own code reads threads. Only messages and the starts of runs concern it."""

    def __init__(self, log: Log, principal: str) -> None:
        self.principal = principal
        self._visibility = Visibility(log)

    def sees_run(self, run_id: str) -> bool:
        return self.principal == OPERATOR or self._visibility.sees_run(run_id)

    def view(self, entry: Entry) -> Entry | None:
        payload = entry.payload
        if not isinstance(payload, UserMessage | AgentMessage | Start) or not self.sees_run(entry.run_id):
            return None
        if self.principal == OPERATOR or not isinstance(payload, UserMessage):
            return entry
        if not payload.from_user:
            return None
        return entry if payload.files_from_user else replace(entry, payload=replace(payload, attachments=()))


def sees_thread(log: Log, viewer: Viewer, thread_id: str, newest: int | None = None) -> bool:
    """Whether it sees any of the thread's turns and root runs, or any of the `newest` so many."""
    return viewer.principal == OPERATOR or any(map(viewer.sees_run, queries.run_ids(log, thread_id, newest)))


def describe(log: Log, viewer: Viewer, row: ThreadRow) -> ThreadInfo:
    """A chat that has not been given a title has that of its first version, whatever has been edited since."""
    title = chats.title(log, row.chat_id) or title_of(viewer, log.read_thread(row.chat_id, 0))
    return ThreadInfo(**asdict(row), title=title, cursor=queries.thread_cursor(row))


def title_of(viewer: Viewer, entries: Iterable[Entry]) -> str:
    """The first message that the viewer may see, or else the script or tool that the entries begin with."""
    for entry in filter(None, map(viewer.view, islice(entries, TITLE_ENTRIES))):
        if entry.type == "user:message":
            words = entry.payload.content[:1000].split()
            return clip(" ".join(words), 120)
        if entry.type == "pathway:start" and entry.payload.kind in ("script", "tool"):
            return f"{entry.payload.kind} {entry.payload.name}"
    return ""


def messages(log: Log, viewer: Viewer, thread_id: str) -> Iterator[ThreadMessage]:
    """What the user and the agent have said, the oldest first."""
    entries = _without_replaced(queries.message_entries(log, thread_id))
    for entry in filter(None, map(viewer.view, entries)):
        payload = entry.payload
        first_id = original_id(entry.id)
        if isinstance(payload, AgentMessage):
            yield ThreadMessage(entry.id, first_id, "assistant", payload.content, (), entry.time.ms, payload.partial)
        elif isinstance(payload, UserMessage) and not payload.repair:
            yield ThreadMessage(entry.id, first_id, "user", payload.content, payload.attachments, entry.time.ms)


def _without_replaced(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Leaves out each partial reply that a resume has written again, as the model's history does."""
    for entry, following in pairwise(chain(entries, [None])):
        assert entry
        is_partial = isinstance(entry.payload, AgentMessage) and entry.payload.partial
        if not (is_partial and following and following.type == entry.type and following.run_id == entry.run_id):
            yield entry
