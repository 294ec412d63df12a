"""The kinds of file that a model can be shown."""

import re

import msgspec

from axon.core.entries import Attachment

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"(?s)GIF8[79]a.{0,900}\0",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
}


def media_type(data: bytes) -> str | None:
    """The media type that a file's first bytes show. None if a model cannot be shown such a file."""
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
