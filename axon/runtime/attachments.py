"""Attachments: images and PDFs to send with a message."""

import os
from pathlib import Path

from axon.core.entries import Attachment
from axon.core.errors import InputError, clip
from axon.core.media import media_type
from axon.core.project.folder import working_folder
from axon.runs.scope import in_user_code

MAX_BYTES = 20 << 20
Source = str | os.PathLike[str] | bytes


def attach(source: Source) -> Attachment:
    """An attachment, from a path or bytes. The bytes go in the log, so a later change to the file does not matter."""
    if isinstance(source, bytes):
        name = ""
        data = source
    else:
        data = _read(source)
        name = Path(source).name
    subject = name or "these bytes"
    if len(data) > MAX_BYTES:
        raise InputError(f"Cannot attach {subject}: the limit is {MAX_BYTES >> 20} MiB. Make it smaller.")
    kind = media_type(data)
    if not kind:
        raise InputError(f"Cannot attach {subject}: only PNG, JPEG, GIF, WebP and PDF work. Put text in the prompt.")
    extension = kind.partition("/")[2]
    return Attachment(name or f"attachment.{extension}", kind, data)


def _read(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, up to one more than the limit. The program around the project has its own current folder."""
    try:
        with Path(working_folder() if in_user_code.get() else "", path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, TypeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"Cannot attach {clip(repr(path))}: {reason}. Give a file's path, or bytes.") from None
