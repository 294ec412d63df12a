"""Estimates of how much room a message takes in a model's context, and the way that text is shortened to fit."""

import re
from itertools import islice

from axon.core.entries import Attachment
from axon.core.json import as_text
from axon.core.messages import Assistant, Message, User

BYTES_PER_TOKEN = 3  # Fewer than most text has, to be safe.
IMAGE_BYTES = 1600 * BYTES_PER_TOKEN
FRAMING_BYTES = 50  # What a provider puts around a call or a result.

_UNSPACED = r"\u3040-\u30ff\u4e00-\u9fff"  # Chinese and Japanese, which have no spaces between words.
_PUNCTUATION = r"!-&(-/:-@\[-`{-~"  # It often shares a word's token. An apostrophe counts as a letter.
# The longest piece of a text that tokenizers make one token of: a word, a number or a short phrase.
_LONGEST_TOKEN = rf"[{_UNSPACED}]{{1,12}}|\d+|[^\s\d{_UNSPACED}{_PUNCTUATION}]{{1,64}}"


def message_size(message: Message) -> int:
    """About how many bytes of text the message is worth."""
    if isinstance(message, User):
        return text_size(message.text) + sum(map(_attachment_size, message.attachments))
    if isinstance(message, Assistant):
        return text_size(message.text) + sum(len(as_text(call.args)) + FRAMING_BYTES for call in message.calls)
    return sum(text_size(result.text) + FRAMING_BYTES for result in message.items)


def _attachment_size(file: Attachment) -> int:
    return len(file.data) // 10 if file.media_type == "application/pdf" else IMAGE_BYTES


def text_size(text: str) -> int:
    """Its bytes in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def fewest_tokens(text: str, stop_at: int | None = None) -> int:
    """A count of a text's tokens that errs low, for any model. A huge text need only be counted up to `stop_at`."""
    return sum(1 for _ in islice(re.finditer(_LONGEST_TOKEN, text), stop_at))


def truncate(text: str, limit: int) -> str:
    """Keeps `limit` characters from the start and the end of a text, with a note where the middle was."""
    if len(text) <= limit:
        return text
    tail = limit // 5
    note = f"[... cut: {len(text) - limit:,} of {len(text):,} characters are left out here ...]"
    return f"{text[: limit - tail]}\n{note}\n{text[-tail:]}"
