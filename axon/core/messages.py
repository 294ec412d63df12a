"""A conversation as engines receive it. Each converts these to its own protocol."""

from typing import Any

from msgspec import Struct

from axon.core.entries import Attachment, ModelCall
from axon.core.json import as_text


class User(Struct, frozen=True):
    """A message to the model. `schema` is the JSON Schema that the final answer must fit."""

    content: str
    attachments: tuple[Attachment, ...] = ()
    schema: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        """The content, followed by the request for JSON if there is a schema."""
        if self.schema is None:
            return self.content
        instruction = "Give your final answer as JSON only, with no other text. It must fit this JSON Schema:"
        return f"{self.content}\n\n{instruction}\n{as_text(self.schema)}"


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
