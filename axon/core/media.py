"""The kinds of file that a model can be shown, and their names."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

import msgspec

from axon.core.entries import Attachment, AttachmentRef
from axon.core.errors import clip

LONGEST_NAME = 255

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"(?s)GIF8[79]a.{0,900}\0",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
}
_TEXT_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "md": "text/markdown",
    "json": "application/json",
}
_JOINERS = "\u200c\u200d"  # They are not printable, but Persian and emoji are spelled with them.


def media_type(data: bytes) -> str | None:
    """The media type that a file's first bytes show. None unless it is an image or a PDF."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data):
            return kind
    return None


def as_attachment(data: object) -> Attachment | None:
    """The file that a tool's result holds in its JSON form. None for any other result."""
    if not isinstance(data, dict) or data.keys() != set(Attachment.__struct_fields__):
        return None
    try:
        file = msgspec.convert(data, Attachment)
    except msgspec.ValidationError:
        return None
    return file if media_type(file.data) == file.media_type else None


def safe_name(name: str) -> str:
    """A file's name as one short line, with no folder, and with nothing that controls or reorders text."""
    last_part = name.replace("\\", "/").rpartition("/")[2]
    line = " ".join(clip(last_part, LONGEST_NAME).split())
    return "".join(character if character.isprintable() or character in _JOINERS else "_" for character in line)


# Text files


def text_type(name: str, data: bytes) -> str | None:
    """The media type of a text file, which goes by its name. None if the bytes are not text."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    return _TEXT_TYPES.get(name.rpartition(".")[2].lower(), "text/plain")


def is_text(kind: str) -> bool:
    """Whether an attachment of that media type is a text file."""
    return kind not in _SIGNATURES


def encoding_of(data: bytes) -> str:
    """The codec that a text file's byte order mark names. With no mark, it is UTF-8."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(BOM_UTF8) else "utf-8"


def decode_text(data: bytes) -> str:
    """A text file's text, with a newline for each kind of line end."""
    return data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")


def with_text(file: AttachmentRef, text: str) -> AttachmentRef:
    """A text file that holds its bytes, with other text in the same encoding."""
    assert isinstance(file.inline, bytes)
    return AttachmentRef(file.name, file.media_type, inline=text.encode(encoding_of(file.inline), errors="replace"))
