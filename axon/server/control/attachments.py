"""The endpoint that serves the bytes of an entry's attachment."""

import re
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from axon.core import media
from axon.core.entries import AttachmentRef, Entry
from axon.core.errors import NotFound, clip
from axon.core.ids import root_of
from axon.runtime.open_project import current_project
from axon.server.http.caller import Caller, caller_of
from axon.server.http.endpoint import Endpoint
from axon.store import attachments, queries
from axon.store.log import Log

# A user has chosen these bytes. No browser may run them as a page of this site, and no cache may outlast a deletion.
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cache-Control": "no-store",
}
_URL = re.compile(r"/_axon/entries/([\w.~-]+)/attachments/(\d{1,6})\Z", re.ASCII)


async def get_attachment(request: Request) -> Response:
    """Download one of an entry's attachments, counted from 0."""
    log = current_project().log
    entry_id = request.path_params["id"]
    index = request.path_params["index"]
    files = {str(number): file for number, file in enumerate(_visible_attachments(log, caller_of(request), entry_id))}
    if index not in files:
        raise NotFound(f"There is no attachment {clip(index, 20)!r} of an entry {clip(entry_id, 80)!r}.")
    file = files[index]
    data = log.read_attachment(file)
    disposition = f"attachment; filename*=UTF-8''{quote(media.safe_name(file.name), safe='')}"
    return Response(data, headers=_HEADERS | {"Content-Disposition": disposition}, media_type=_content_type(file, data))


def path_of(entry: Entry, index: int) -> str:
    """Where one of an entry's attachments is served."""
    return f"/_axon/entries/{entry.id}/attachments/{index}"


def find_by_url(caller: Caller, url: str) -> AttachmentRef | None:
    """The attachment that the caller would be served at a URL which ends in such a path."""
    match = _URL.search(url)
    if match is None:
        return None
    files = _visible_attachments(current_project().log, caller, match[1])
    index = int(match[2])
    return files[index] if index < len(files) else None


def _visible_attachments(log: Log, caller: Caller, entry_id: str) -> tuple[AttachmentRef, ...]:
    """The entry's attachments, if its thread is the caller's and the caller is shown them there."""
    entry = log.first_entry("root_id = ? AND id = ?", root_of(entry_id), entry_id)
    if entry is None:
        return ()
    thread = queries.thread(log, entry.thread_id)
    if thread is None or caller.limited_to not in (None, thread.principal):
        return ()
    shown = caller.view(entry)
    if shown is None or not attachments.in_payload(shown.payload):
        return ()
    return attachments.in_payload(entry.payload)  # In format 1, only the entry itself has their bytes.


def _content_type(file: AttachmentRef, data: bytes) -> str:
    if not media.is_text(file.media_type):
        return file.media_type
    charset = media.encoding_of(data).removesuffix("-sig")
    return f"text/plain; charset={charset}"


ENDPOINTS = [Endpoint("GET", "/_axon/entries/{id}/attachments/{index}", get_attachment, "principal")]
