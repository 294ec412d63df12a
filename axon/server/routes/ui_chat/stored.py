"""A chat as the log has it: its newest version, and the user's messages in that."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from axon.core.entries import Entry, UserMessage
from axon.core.errors import ConfigError, Conflict
from axon.core.ids import root_of
from axon.core.states import ACTIVE, NON_TERMINAL
from axon.runtime.open_project import current_project
from axon.runtime.start_context import current_identity
from axon.runtime.threads import forking
from axon.server.http.caller import Caller
from axon.store import chats, queries
from axon.store.forks import original_id
from axon.store.scheduling import waiting_messages
from axon.views.threads import Reader


class SentMessage(NamedTuple):
    """A user's message. Its entry is a `user:message`, or a `user:waiting` until a turn has read it."""

    entry: Entry
    message: UserMessage

    @property
    def id(self) -> str:
        """The id that a client knows it by, which is the same in every version of the chat."""
        return self.message.client_id or original_id(self.entry.id)

    @property
    def is_waiting(self) -> bool:
        return self.entry.type == "user:waiting"


def reply_id(message_id: str) -> str:
    """The id of the assistant's message that answers a user's. It is known before any turn has read that."""
    return f"{message_id}-reply"


class StoredChat:
    """One of the caller's own chats, which need not have begun. `name` is the client's id for it."""

    def __init__(self, caller: Caller, name: str) -> None:
        if current_identity.get().visit:
            raise ConfigError(
                "send_chat needs threads that outlast a request. Let the route have auth or, if whoever knows a "
                "chat's id may use it, write @define_event_handler(auth=False, shared_threads=True)."
            )
        self.caller = caller
        self._name = name
        self._project = current_project()
        self.log = self._project.log
        self._reader = Reader(self.log, caller.principal)
        self.log.flush()
        thread_id = self.log.thread(caller.principal, name).id
        row = queries.thread(self.log, thread_id)
        self.id = row.chat_id if row else thread_id

    @property
    def thread_id(self) -> str:
        """The id of its newest version."""
        return chats.versions(self.log, self.id)[-1]

    @property
    def destination(self) -> str:
        """The `thread=` of a new message. A client's id may be that of an older version."""
        return self.thread_id if queries.thread(self.log, self.id) else self._name

    def waiting_messages(self) -> list[SentMessage]:
        """Those that no turn has read yet, the oldest first."""
        entries = (self.log.at(waiting.position) for waiting in waiting_messages.in_thread(self.log, self.thread_id))
        return [SentMessage(each, each.payload.message) for each in entries if each and each.type == "user:waiting"]

    def latest_messages(self) -> Iterator[SentMessage]:
        """All of them, the latest first."""
        self.log.flush()
        yield from reversed(self.waiting_messages())
        for entry in self.log.read_backwards(self.thread_id, ["user:message"]):
            if entry.type == "user:message" and not entry.payload.repair:
                yield SentMessage(entry, entry.payload)

    def find(self, message_id: str) -> SentMessage | None:
        """The caller's own message with that id."""
        own = (sent for sent in self.latest_messages() if sent.message.from_user or self.caller.is_operator)
        return next((sent for sent in own if sent.id == message_id and self._sees(sent)), None)

    def ends_with(self, sent: SentMessage) -> bool:
        """Whether the caller can see no later message."""
        return next(filter(self._sees, self.latest_messages())).id == sent.id

    def find_answered_by(self, assistant_id: str) -> SentMessage | None:
        return next((sent for sent in self.latest_messages() if reply_id(sent.id) == assistant_id), None)

    def being_answered(self) -> SentMessage | None:
        """The latest message whose reply is under way, and not parked."""
        status = self._project.supervisor.status
        for sent in self.latest_messages():
            run_id = sent.entry.run_id
            if self._sees(sent) and status(run_id) in NON_TERMINAL and status(root_of(run_id)) in ACTIVE:
                return sent
            if not sent.is_waiting:  # A thread has one turn at a time, so all the earlier ones have ended.
                break
        return None

    async def stop(self) -> list[str]:
        """Cancels its unfinished runs, and returns their ids. The newest goes first, or it would start in the gap."""
        self.log.flush()
        unfinished = queries.unfinished_in_thread(self.log, self.thread_id)
        root_ids = sorted(filter(self.caller.sees_run, {root_of(id) for id in unfinished}), reverse=True)
        return [root_id for root_id in root_ids if await self._cancel(root_id)]

    async def go_back_before(self, sent: SentMessage) -> None:
        """Leaves the chat as it was before a message. The version that has the message is stopped, and kept."""
        if sent.is_waiting:
            await self._withdraw_from(sent)
        delivered = self.find(sent.id)
        if delivered is None:
            return
        await self.stop()
        source = queries.find_thread(self.log, self.thread_id, self.caller.principal)
        await forking.fork(self._project, self._reader, source, delivered.entry.id, version=True)

    async def _withdraw_from(self, first: SentMessage) -> None:
        """Withdraws a waiting message and those after it, except any that a turn has just read."""
        for waiting in reversed(self.waiting_messages()):
            if waiting.entry.time.seq >= first.entry.time.seq and self._sees(waiting):
                await self._cancel(waiting.entry.run_id)

    async def _cancel(self, run_id: str) -> bool:
        with suppress(Conflict):  # It has ended meanwhile.
            await self._project.supervisor.cancel(run_id, self.caller.principal)
            return True
        return False

    def _sees(self, sent: SentMessage) -> bool:
        return self.caller.sees_run(sent.entry.run_id)
