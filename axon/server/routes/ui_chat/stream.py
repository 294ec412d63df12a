"""The response that streams one assistant message."""

from collections import deque
from collections.abc import Iterable

from starlette.types import Send

from axon.core.entries import Closed, Decision, Entry, Joined
from axon.core.ids import root_of
from axon.core.json import to_json
from axon.runs.subscription import Subscription
from axon.runtime.open_project import current_project
from axon.runtime.remote_subscription import RemoteSubscription
from axon.server.http.caller import Caller
from axon.server.http.sse import EntrySource, EntryStream
from axon.server.routes.ui_chat.reply import AssistantMessage, Chunk
from axon.server.routes.ui_chat.request import UIMessage
from axon.server.routes.ui_chat.stored import SentMessage
from axon.store import queries

_DONE = b"data: [DONE]\n\n"


class _ReplySource:
    """The entries of a run's tree from a position on. If its message joins another turn, they go on with that one's."""

    def __init__(self, reply: AssistantMessage, run_id: str, after: int) -> None:
        self.run_id = root_of(run_id)
        self.ready: deque[Entry] = deque()
        self._reply = reply
        self._sender_id = run_id
        self._supervisor = current_project().supervisor
        self._source = self._subscribe(run_id, after)

    async def fill(self) -> bool:
        source = self._source
        if self._reply.is_over or not await source.fill():
            return False
        while source.ready:
            entry = source.ready.popleft()
            self.ready.append(entry)
            if isinstance(entry.payload, Joined) and entry.run_id == self._sender_id:
                source.close()
                after = queries.position(self._supervisor.log, entry.payload.message_id)
                self._source = self._subscribe(entry.payload.turn_id, after)
                break
        return True

    def close(self) -> None:
        self._source.close()

    def _subscribe(self, run_id: str, after: int) -> EntrySource:
        root_id = root_of(run_id)
        if run := self._supervisor.live.get(root_id):
            return Subscription(run, after=after, so_far=True)
        return RemoteSubscription(self._supervisor, root_id, after, deltas=True)


class _ClientCopy:
    """The message in which a client has answered approvals. It adds what it is sent to that, so nothing may repeat.

    It has all the text from before those were decided, but may lack what became of other calls while it was away.
    """

    def __init__(self, message: UIMessage) -> None:
        self._approval_ids = {answer.id for answer in message.answers}
        self._states = {part.tool_call_id: part.state or "" for part in message.parts if part.tool_call_id}
        self._is_behind = False

    def pass_entry(self, entry: Entry) -> None:
        if isinstance(entry.payload, Decision) and entry.payload.approval_id in self._approval_ids:
            self._is_behind = True

    def lacks(self, chunk: Chunk) -> bool:
        if self._is_behind:
            return True
        if "toolCallId" not in chunk:
            return False
        state = self._states.get(chunk["toolCallId"])
        return state is None or (chunk["type"].startswith("tool-output") and not state.startswith("output"))


class UIMessageStream(EntryStream):
    """Sends an assistant message from its start or, to a client that has a `copy`, the rest of it."""

    def __init__(
        self, caller: Caller, reply: AssistantMessage, run_id: str, after: int, copy: UIMessage | None = None
    ) -> None:
        super().__init__(caller, _ReplySource(reply, run_id, after))
        self.headers["x-vercel-ai-ui-message-stream"] = "v1"
        self._reply = reply
        self._copy = _ClientCopy(copy) if copy else None

    @classmethod
    def of_new_run(cls, caller: Caller, message_id: str, run_id: str) -> "UIMessageStream":
        return cls(caller, AssistantMessage(caller, message_id, run_id, is_read=False), run_id, after=0)

    @classmethod
    def of_stored(cls, caller: Caller, sent: SentMessage, copy: UIMessage | None = None) -> "UIMessageStream":
        run_id = sent.entry.run_id
        reply = AssistantMessage(caller, sent.id, run_id, is_read=not sent.is_waiting)
        return cls(caller, reply, run_id, queries.position(current_project().log, sent.entry.id), copy)

    def frame(self, entry: Entry) -> bytes:
        if isinstance(entry.payload, Closed):
            return _events([{"type": "error", "errorText": entry.payload.reason}]) + _DONE
        chunks = self._reply.add(entry)
        if self._copy is None:
            return _events(chunks)
        self._copy.pass_entry(entry)
        return _events(filter(self._copy.lacks, chunks))

    async def _write_entries(self, send: Send) -> None:
        await send({"type": "http.response.body", "body": _events([self._reply.start()]), "more_body": True})
        await super()._write_entries(send)
        await send({"type": "http.response.body", "body": _events(self._reply.finish()) + _DONE, "more_body": True})


def _events(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(b"data: %b\n\n" % to_json(chunk) for chunk in chunks)
