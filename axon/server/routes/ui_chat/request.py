"""What is taken from an AI SDK client's request: one new message, or its answers to approvals."""

from base64 import b64decode
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from axon.core.errors import InputError, clip
from axon.runtime.attachments import File
from axon.runtime.start_turn import OnBusy

MessageId = Annotated[str, Meta(pattern=r"^[ -~]{1,300}\Z")]


class ApprovalAnswer(Struct):
    """The `approval` of a tool's part."""

    id: Annotated[str, Meta(pattern=r"^[ -~]{1,80}\Z")]
    approved: bool | None = None
    reason: str | None = None


class Part(Struct, rename="camel"):
    """A part of a message, with the fields of all the types that Axon reads."""

    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    state: str | None = None
    tool_call_id: str | None = None
    approval: ApprovalAnswer | None = None

    def inline_file(self) -> File:
        """The file in a part whose URL is a `data:` one."""
        header, _, data = self.url.partition(",")
        name = self.filename or ""
        if not header.endswith(";base64"):
            return File(name, unquote_to_bytes(data))
        try:
            return File(name, b64decode(data, validate=True))
        except ValueError:
            raise InputError(f"The file {clip(name, 80)!r} is not valid Base64. Attach it again.") from None


class UIMessage(Struct):
    """A message as the client has it."""

    id: MessageId
    role: Literal["user", "assistant"]
    parts: list[Part]

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.type == "text" and part.text)

    @property
    def answers(self) -> list[ApprovalAnswer]:
        """The approvals that the user has answered, and that the client has seen no outcome of."""
        given = [part.approval for part in self.parts if part.state == "approval-responded"]
        return [answer for answer in given if answer and answer.approved is not None]


class ChatRequest(Struct):
    """The body that `DefaultChatTransport` posts. Any other field is left to the route."""

    id: str
    messages: list[dict[str, Any]]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = msgspec.field(default=None, name="messageId")
    on_busy: OnBusy = "steer"

    def subject(self) -> UIMessage:
        """The message that the request is about: the one that `messageId` names, or else the last."""
        if not self.messages:
            raise InputError("`messages` is empty. Send at least the new message.")
        named = (each for each in self.messages if self.message_id and each.get("id") == self.message_id)
        try:
            return msgspec.convert(next(named, self.messages[-1]), UIMessage)
        except msgspec.ValidationError as error:
            remedy = "Send a UI message of the AI SDK, with `id`, `role` and `parts`."
            raise InputError(f"The new message is wrong: {clip(str(error), 300)}. {remedy}") from None
