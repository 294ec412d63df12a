"""The tools that read, write and edit a file."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Annotated, BinaryIO

from msgspec import Meta

from axon.contracts.tool import tool
from axon.core.cuts import before_cut
from axon.core.entries import Attachment
from axon.core.errors import ToolError
from axon.core.media import media_type
from axon.gate.file_guard import latest_versions
from axon.store import queries
from axon.toolbox.builtin import edits
from axon.toolbox.io import disk

LineNumber = Annotated[int, Meta(ge=1)]
LONGEST_READ = 40_000
DEFAULT_LINES = 2000
LARGEST_PICTURE = 5 << 20
LARGEST_PREVIEW = 400_000
_LINE_MOVERS = ("builtin.patch_file", "builtin.edit_file")
_FILE_TOOLS = (*_LINE_MOVERS, "builtin.read_file", "builtin.write_file")
_editing = threading.Lock()  # Calls run side by side, and two edits of one file must not undo each other.


@tool(effect="read-local", access={"path": "read"})
def read_file(
    path: str, offset: LineNumber = 1, limit: LineNumber | None = None, line_numbers: bool = False
) -> str | Attachment:
    """Read a text file, an image or a PDF. A long file is cut, with a note that says how to go on.

    Args:
        offset: The first line to read, counting from 1.
        limit: How many lines.
    """
    with disk.opened(path) as file:
        head = file.read(8192)
        file.seek(0)
        if kind := media_type(head):
            return _read_attachment(path, file, kind)
        disk.decode(path, head, whole=False)  # It raises for a binary file.
        if disk.scope().for_model:
            return _read_for_model(path, file, offset, limit or DEFAULT_LINES, numbered=line_numbers)
        return _read_for_code(path, file, offset, limit, numbered=line_numbers)


def _read_attachment(path: str, file: BinaryIO, kind: str) -> Attachment:
    data = file.read(LARGEST_PICTURE + 1)
    if len(data) > LARGEST_PICTURE:
        raise ToolError(f"{disk.show(path)} is over {LARGEST_PICTURE >> 20} MiB. Read a smaller copy.")
    return Attachment(os.path.basename(path), kind, data)


def _read_for_code(path: str, file: BinaryIO, offset: int, limit: int | None, *, numbered: bool) -> str:
    """All the lines that were asked for, or an error. Code may write the text back, so it is never truncated."""
    lines = []
    room = disk.LARGEST_TEXT
    for number, line in _lines_from(path, file, offset, longest=disk.LARGEST_TEXT + 1):
        room -= len(line)
        if room < 0:
            raise ToolError(
                f"{disk.show(path)} is over {disk.LARGEST_TEXT >> 20} MiB. Read it in parts, by offset and limit."
            )
        if number == 1:
            line = line.removeprefix(edits.BOM.encode())
        lines.append(b"%d\t%b" % (number, line) if numbered else line)
        if len(lines) == limit:
            break
    return disk.decode(path, b"".join(lines)).replace("\r\n", "\n")


def _read_for_model(path: str, file: BinaryIO, offset: int, limit: int, *, numbered: bool) -> str:
    """As many lines as fit in one read, and then a note that says where to go on."""
    lines: list[str] = []
    room = LONGEST_READ
    for number, line in _lines_from(path, file, offset, longest=LONGEST_READ):
        if len(lines) >= limit or (lines and len(line) > room):
            return "".join(lines) + f"[... cut: go on with offset={number} ...]"
        text = disk.decode(path, line, whole=len(line) < LONGEST_READ)
        if number == 1:
            text = text.removeprefix(edits.BOM)
        text = re.sub(r"\r\n\Z", "\n", text)
        lines.append(f"{number}\t{text}" if numbered else text)
        room -= len(lines[-1])
        if len(line) == LONGEST_READ and not line.endswith(b"\n"):
            return before_cut("".join(lines)) + f"\n[... cut in mid-line: go on with offset={number + 1} ...]"
    return "".join(lines)


def _lines_from(path: str, file: BinaryIO, offset: int, *, longest: int) -> Iterator[tuple[int, bytes]]:
    """Each line from `offset` on, with its number. A longer line comes in pieces, and is never whole in memory."""
    number = 1
    has_reached_offset = offset == 1
    while line := file.readline(longest):
        if number >= offset:
            has_reached_offset = True
            yield number, line
        if line.endswith(b"\n"):
            number += 1
    if not has_reached_offset:
        raise ToolError(f"{disk.show(path)} ends before line {offset}.")


@tool(effect="write-local", idempotent=True, access={"path": "write"})
def write_file(path: str, content: str) -> str:
    """Create a file, with any folders above it, or replace all of its text."""
    # The old file's start shows its BOM and line ends, but a secret's mark could be anywhere in it.
    size = disk.LARGEST_TEXT if "[secret:" in content else 1 << 16
    with _editing:
        old = ""
        if os.path.isfile(path):
            with disk.opened(path) as file:
                old = file.read(size).decode(errors="replace")
        disk.write_text(path, edits.overwrite(old, content))
    return f"Wrote {disk.show(path)}."


@tool(effect="write-local", access={"path": "edit"})
def edit_file(path: str, old_string: str, new_string: str, replace_all: bool = False) -> str:
    """Replace exact text in a file. It fails unless the text is there exactly once, or replace_all is set."""
    with _editing:
        text, count = edits.replace_text(disk.read_text(path), path, old_string, new_string, replace_all)
        disk.write_text(path, text)
    return f"Replaced {count} in {disk.show(path)}."


@tool(effect="write-local", access={"path": "edit"})
async def patch_file(path: str, from_line: LineNumber, to_line: Annotated[int, Meta(ge=0)], content: str) -> str:
    """Replace the lines from_line to to_line, both included. With to_line = from_line - 1 it only inserts.

    Read the file with line_numbers first, and again after each change.
    """
    if _lines_have_moved(path):
        raise ToolError(
            f"{disk.show(path)} was changed after it was last read, so its lines have moved. Read it again."
        )

    def patch() -> None:
        with _editing:
            disk.write_text(path, edits.replace_lines(disk.read_text(path), path, from_line, to_line, content))

    await disk.scope().run.call_sync("builtin.patch_file", patch)
    return f"Patched {disk.show(path)}. Read it again before the next patch."


def _lines_have_moved(path: str) -> bool:
    """Whether the caller's line numbers are out of date. It asks the log, so that it holds across a resume."""
    scope = disk.scope()
    assert scope.call_id
    run = scope.run
    is_models_call = run.kind == "turn" and scope.parent is run.scope
    if is_models_call and (versions := latest_versions(run, path)):
        known = versions[-1]  # The gate has ruled out a change by anyone else.
        return known.wrote and known.tool != "builtin.write_file"
    run.log.flush()
    for call, ended_ms, replied_to in queries.calls_before(run.log, run.thread.id, scope.call_id):
        if call.tool not in _FILE_TOOLS:
            continue
        if run.file_policy.resolve(str(call.args.get("path")).replace("\0", "")) != path:
            continue
        if call.tool in _LINE_MOVERS:
            return True
        caller_knows_text = replied_to or not scope.for_model or call.tool == "builtin.write_file"
        if caller_knows_text:
            return os.path.exists(path) and os.stat(path).st_ctime_ns // 10**6 > ended_ms
    return False


def _preview_write(path: str, content: str) -> str | None:
    return _diff(path, lambda old: edits.overwrite(old, content))


def _preview_edit(path: str, old_string: str, new_string: str, replace_all: bool) -> str | None:
    return _diff(path, lambda old: edits.replace_text(old, path, old_string, new_string, replace_all)[0])


def _preview_patch(path: str, from_line: int, to_line: int, content: str) -> str | None:
    return _diff(path, lambda old: edits.replace_lines(old, path, from_line, to_line, content))


def _diff(path: str, edit: Callable[[str], str]) -> str | None:
    """An edit as a unified diff. There is none if the edit would fail, or the file is large or may not be read."""
    from difflib import unified_diff

    try:
        old = disk.read_text(path) if os.path.lexists(path) else ""
        new = edit(old)
    except ToolError:
        return None
    if disk.file_policy().check_read(path) or len(old) + len(new) >= LARGEST_PREVIEW:
        return None
    # Secrets are redacted first, as one of several lines would not be recognised in the diff.
    redact = disk.scope().run.log.secrets.redact
    lines = unified_diff(edits.split_lines(redact(old)), edits.split_lines(redact(new)), "before", "after")
    return "\n".join(line.removesuffix("\n").removesuffix("\r") for line in lines) or None


PREVIEWS: dict[str, Callable[..., str | None]] = {
    "write_file": _preview_write,
    "edit_file": _preview_edit,
    "patch_file": _preview_patch,
}
