"""Attachments: the images, PDFs and text files that are sent with a message."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol, cast, runtime_checkable

from msgspec import Struct

from axon.core import media
from axon.core.entries import AttachmentRef, LaunchOptions
from axon.core.errors import InputError, clip
from axon.core.project.folder import working_folder
from axon.runs.scope import in_user_code
from axon.runtime.open_project import current_project
from axon.runtime.privacy import is_own
from axon.runtime.start_context import current_identity

MAX_BYTES = 20 << 20


class File(Struct, frozen=True):
    """Bytes with a name, to give in `attachments=`."""

    name: str
    data: bytes


@runtime_checkable
class Upload(Protocol):
    """A file of a form, as Starlette's `UploadFile` is."""

    filename: str | None
    file: BinaryIO


Source = str | os.PathLike[str] | bytes | File | Upload | AttachmentRef


def read_attachment(attachment: AttachmentRef) -> bytes:
    """The bytes of one of an entry's attachments."""
    return current_project().log.read_attachment(attachment)


def attach_all(sources: Source | Sequence[Source], launch: LaunchOptions) -> tuple[AttachmentRef, ...]:
    """The attachments that a request's `attachments=` stands for."""
    listed = _listed(sources)
    for source in listed:
        if isinstance(source, str):
            _check_not_callers_path(source, launch)
    return tuple(map(attach, listed))


def are_uploads(sources: Source | Sequence[Source]) -> bool:
    """Whether there are sources, and each is a file that an HTTP request's sender has uploaded."""
    listed = _listed(sources)
    return bool(listed) and all(isinstance(source, Upload) for source in listed)


def attach(source: Source) -> AttachmentRef:
    """An attachment that holds its bytes. They go in the log, so a later change to the file does not matter."""
    name, data = _read(source)
    name = media.safe_name(name)
    subject = name or "these bytes"
    if len(data) > MAX_BYTES:
        raise InputError(f"Cannot attach {subject}: the limit is {MAX_BYTES >> 20} MiB. Make it smaller.")
    kind = media.media_type(data) or media.text_type(name, data)
    if not kind:
        raise InputError(
            f"Cannot attach {subject}: it is neither PNG, JPEG, GIF, WebP or PDF, nor text in UTF-8. "
            'Convert it to one of those. In Excel, save it as "CSV UTF-8".'
        )
    extension = "txt" if media.is_text(kind) else kind.partition("/")[2]
    return AttachmentRef(name or f"attachment.{extension}", kind, inline=data)


def _listed(sources: Source | Sequence[Source]) -> Sequence[Source]:
    """The sources as a list, whether one or several were given, without a form's blank fields."""
    is_several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    listed = cast(Iterable[Source], sources if is_several else [sources])
    return [source for source in listed if not _is_blank_field(source)]


def _is_blank_field(source: Source) -> bool:
    """Whether it is what a browser sends for a form's field in which no file was chosen."""
    if isinstance(source, str):
        return not source
    return isinstance(source, Upload) and not source.filename and not _read_upload(source)


def _check_not_callers_path(path: str, launch: LaunchOptions) -> None:
    """A caller can send text in a field that a route takes for an upload, and must not get to read a file so."""
    if is_own(path, launch, current_identity.get().sender):
        problem = f"Cannot attach {clip(repr(path))}: a caller may not name a file on the server. Upload the file."
        raise InputError(f"{problem} If the route has checked the path, pass it as a pathlib.Path.", public=problem)


def _read(source: Source) -> tuple[str, bytes]:
    """A source's name, which may be empty, and its bytes. Of a file, it reads at most one more than the limit."""
    if isinstance(source, bytes):
        return "", source
    if isinstance(source, File):
        if not isinstance(source.name, str) or not isinstance(source.data, bytes):
            given = f"{type(source.name).__name__} and {type(source.data).__name__}"
            raise InputError(f'axon.File takes a name and bytes, not {given}. Write axon.File("a.csv", text.encode()).')
        return source.name, source.data
    if isinstance(source, AttachmentRef):
        return source.name, read_attachment(source)
    if isinstance(source, Upload):
        return source.filename or "", _read_upload(source)
    data = _read_path(source)
    return Path(source).name, data


def _read_upload(upload: Upload) -> bytes:
    if upload.file.closed:
        raise InputError("Cannot attach an upload whose form is closed. Make the request inside its `async with`.")
    upload.file.seek(0)  # The route may have read it already.
    return upload.file.read(MAX_BYTES + 1)


def _read_path(path: str | os.PathLike[str]) -> bytes:
    """The program around the project has its own current folder."""
    try:
        with Path(working_folder() if in_user_code.get() else "", path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, TypeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        remedy = "Give a file's path, an upload, or axon.File(name, data)."
        raise InputError(f"Cannot attach {clip(repr(path))}: {reason}. {remedy}") from None
