"""Passes a message's attachments through `on_input`: the name of each, and the text of a text file."""

from collections.abc import Awaitable, Callable

from msgspec import UNSET
from msgspec.structs import replace

from axon.core import media
from axon.core.entries import AttachmentRef, UserMessage
from axon.runs.run import Run

_OnInput = Callable[[str], Awaitable[str]]


async def accept_attachments(message: UserMessage, on_input: _OnInput, run: Run | None) -> UserMessage:
    """The message with its attachments as they may be stored. It has no `run` while it is being queued."""
    accepted = []
    for file in message.attachments:
        if run:  # A message that was queued before there was a hook has its bytes in the log.
            file = replace(file, inline=run.log.read_attachment(file))
        accepted.append(await _accept(file, on_input))
    return replace(message, attachments=tuple(accepted))


async def _accept(file: AttachmentRef, on_input: _OnInput) -> AttachmentRef:
    file = replace(file, name=media.safe_name(await on_input(file.name)) or "attachment")
    if not media.is_text(file.media_type):
        return file
    assert file.inline is not UNSET
    text = media.decode_text(file.inline)
    replacement = await on_input(text)
    return file if replacement == text else media.with_text(file, replacement)
