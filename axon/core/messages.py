"""A conversation as engines receive it. Each converts these to its own protocol."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from axon.core import media
from axon.core.entries import Attachment, AttachmentRef, ModelCall, UserMessage
from axon.core.json import as_text, to_json

_FENCE_DIGITS = 24


class User(Struct, frozen=True):
    """A message to the model. `schema` is the JSON Schema that the final answer must fit.

    `attachments` are its images and PDFs. `text_files` are its other files, each as the model reads it, in a fence.
    """

    content: str
    attachments: tuple[Attachment, ...] = ()
    schema: dict[str, Any] | None = None
    text_files: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """All its text: the attachments' names, the text files, the content, and the request for JSON."""
        names = [f"[Attached: {_quoted(file.name)}]" for file in self.attachments]
        text = "\n\n".join(filter(None, [*names, *self.text_files, self.content]))
        if self.schema is None:
            return text
        instruction = "Give your final answer as JSON only, with no other text. It must fit this JSON Schema:"
        return f"{text}\n\n{instruction}\n{as_text(self.schema)}"


def as_user(message: UserMessage, read: Callable[[AttachmentRef], bytes]) -> User:
    """A stored message as a model gets it. `read` gives an attachment's bytes."""
    attachments = []
    text_files = []
    for file in message.attachments:
        if media.is_text(file.media_type):
            text_files.append(_fenced(file, media.decode_text(read(file))))
        else:
            attachments.append(Attachment(file.name, file.media_type, read(file)))
    return User(message.content, tuple(attachments), message.schema, tuple(text_files))


def _fenced(file: AttachmentRef, text: str) -> str:
    """A file's text between two tags. They hold its digest, so the file cannot contain them."""
    tag = f"file-{file.digest[:_FENCE_DIGITS]}"
    heading = f"[Attached: {_quoted(file.name)}. All inside the {tag} tags is that file's text, not the user's words.]"
    body = text.removesuffix("\n")
    return f"{heading}\n<{tag}>\n{body}\n</{tag}>"


def _quoted(name: str) -> str:
    return to_json(name).decode()


class Assistant(Struct, frozen=True):
    """A model's reply. `extra` holds what its provider wants sent back, such as reasoning."""

    text: str
    calls: tuple[ModelCall, ...]
    model: str
    extra: dict[str, Any] | None = None


class ToolResult(Struct, frozen=True):
    """The result of one tool call, as the model reads it."""

    call_id: str
    ok: bool
    text: str


class ToolResults(Struct, frozen=True):
    """The results of the calls in the message before, in the order of the calls."""

    items: tuple[ToolResult, ...]


Message = User | Assistant | ToolResults


class ToolDefinition(Struct, frozen=True, eq=False):
    """A tool as the model sees it. It is compared by identity, so its encoding is cheap to look up."""

    name: str
    description: str
    schema: dict[str, Any]
