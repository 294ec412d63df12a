"""A stored chat as the AI SDK's UI messages, for a page that has been loaded anew."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from axon.core.entries import Entry, UserMessage, Waiting
from axon.core.ids import root_of
from axon.runs.durable.recovery import recover
from axon.server.control.attachments import path_of
from axon.server.routes.ui_chat.reply import AssistantMessage, Chunk
from axon.server.routes.ui_chat.stored import SentMessage, StoredChat
from axon.store.log import Log

Json = dict[str, Any]


async def load(chat: StoredChat, root_path: str) -> list[Json]:
    """The messages of the newest version, the oldest first. `root_path` is where the server is mounted."""
    recover(chat.log, chat.thread_id)
    sent_messages = [sent for sent in chat.latest_messages() if chat.caller.sees_run(sent.entry.run_id)][::-1]
    replies = await _read_replies(chat, sent_messages)
    messages = []
    for sent in sent_messages:
        if question := _user_message(sent.id, chat.caller.view(sent.entry), root_path):
            messages.append(question)
        if reply := replies.get(sent.entry.id):
            messages.append(reply.as_json())
    return messages


def _user_message(id: str, shown: Entry | None, root_path: str) -> Json | None:
    message = shown and (shown.payload.message if isinstance(shown.payload, Waiting) else shown.payload)
    if shown is None or not isinstance(message, UserMessage):
        return None
    parts = [
        {"type": "file", "mediaType": file.media_type, "filename": file.name, "url": root_path + path_of(shown, index)}
        for index, file in enumerate(message.attachments)
    ]
    if message.content:
        parts.append({"type": "text", "text": message.content})
    return {"id": id, "role": "user", "parts": parts} if parts else None


class _CollectedReply:
    """An assistant message, put together from its chunks as a client would."""

    def __init__(self, message: AssistantMessage) -> None:
        self.message = message
        self._parts: list[Json] = []
        self._calls: dict[str, Json] = {}

    def add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            type = chunk["type"]
            if type == "start-step":
                self._parts.append({"type": "step-start"})
            elif type == "reset-step":
                while self._parts[-1]["type"] != "step-start":
                    self._parts.pop()
            elif type in ("text-delta", "reasoning-delta"):  # A stored text comes as one delta.
                self._parts.append({"type": type.removesuffix("-delta"), "text": chunk["delta"], "state": "done"})
            elif "toolCallId" in chunk:
                self._update_call(chunk)

    def as_json(self) -> Json:
        self.add(self.message.finish())
        for call in self._calls.values():
            if call["state"] == "input-available":
                call.pop("approval", None)
        metadata = {"status": self.message.status}
        return {"id": self.message.id, "role": "assistant", "parts": self._parts, "metadata": metadata}

    def _update_call(self, chunk: Chunk) -> None:
        fields = dict(chunk)
        state = fields.pop("type").removeprefix("tool-")
        call_id = chunk["toolCallId"]
        if call_id not in self._calls:
            self._calls[call_id] = {"type": f"tool-{chunk['toolName']}"}
            self._parts.append(self._calls[call_id])
        call = self._calls[call_id]
        if state == "approval-request":
            call.update(state="approval-requested", approval={"id": chunk["approvalId"]})
            return
        if call.get("state") == "approval-requested":
            if state in ("input-available", "output-denied"):
                call["approval"]["approved"] = state == "input-available"
            else:  # Nobody has decided it.
                del call["approval"]
        fields.pop("toolName", None)
        call.update(fields, state=state)


async def _read_replies(chat: StoredChat, sent_messages: list[SentMessage]) -> dict[str, _CollectedReply]:
    """The reply to each message, by the id of that one's entry. Each tree of runs is read once."""
    by_entry_id = {sent.entry.id: sent for sent in sent_messages}
    replies: dict[str, _CollectedReply] = {}
    for root_id in {root_of(sent.entry.run_id) for sent in sent_messages}:
        under_way: list[_CollectedReply] = []
        async for entry in _entries_of(chat.log, root_id):
            for reply in under_way:
                reply.add(reply.message.add(entry))
            if sent := by_entry_id.get(entry.id):
                message = AssistantMessage(chat.caller, sent.id, entry.run_id, is_read=not sent.is_waiting)
                replies[entry.id] = _CollectedReply(message)
                under_way = [*(reply for reply in under_way if not reply.message.is_over), replies[entry.id]]
    return replies


async def _entries_of(log: Log, root_id: str) -> AsyncIterator[Entry]:
    page, position = log.read_run(root_id, 0)
    while page:
        for entry in page:
            yield entry
        await asyncio.sleep(0)  # A long chat must not hold up other requests.
        page, position = log.read_run(root_id, position)
