"""Reading, writing and editing files."""

import os
import re
import threading
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, BinaryIO

from msgspec import Meta

from axon.contracts.tool import tool
from axon.core.entries import Attachment
from axon.core.errors import ToolError
from axon.core.media import media_type
from axon.gate.file_guard import latest_versions
from axon.store import queries
from axon.toolbox.io import disk

Line = Annotated[int, Meta(ge=1)]
LONGEST_READ = 40_000
LARGEST_PICTURE = 5 << 20
LARGEST_PREVIEW = 400_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_TOUCHES = ("builtin.patch_file", "builtin.edit_file", "builtin.read_file", "builtin.write_file")
_BOM = "\ufeff"
_editing = threading.Lock()  # Calls run side by side, and two edits of one file must not undo each other.


@tool(effect="read-local", access={"path": "read"})
def read_file(path: str, offset: Line = 1, limit: Line | None = None, line_numbers: bool = False) -> str | Attachment:
    """Read a text file, an image or a PDF. A long file is cut, with a note that says how to go on.

    Args:
        offset: The first line to read, counting from 1.
        limit: How many lines.
    """
    with disk.opened(path) as file:
        head = file.read(8192)
        file.seek(0)
        if kind := media_type(head):
            if len(data := file.read(LARGEST_PICTURE + 1)) > LARGEST_PICTURE:
                raise ToolError(
                    f"{disk.file_policy().show(path)} is over {LARGEST_PICTURE >> 20} MiB. Read a smaller copy."
                )
            return Attachment(os.path.basename(path), kind, data)
        disk.decode(path, head, whole=False)
        if disk.scope().for_model:
            return _lines(path, file, offset, limit or 2000, line_numbers)
        return _whole_lines(path, file, offset, limit, line_numbers)


def _whole_lines(path: str, file: BinaryIO, offset: int, limit: int | None, numbered: bool) -> str:
    """For code, which may write the text back: all that it asked for, or an error."""
    number, room, lines = 1, disk.LARGEST_TEXT, []
    for piece in iter(partial(file.readline, disk.LARGEST_TEXT + 1), b""):
        if number >= offset:
            if (room := room - len(piece)) < 0:
                shown = disk.file_policy().show(path)
                raise ToolError(
                    f"{shown} is over {disk.LARGEST_TEXT >> 20} MiB. Read it in parts, by offset and limit."
                )
            lines.append(b"%d\t" % number * numbered + piece.removeprefix(_BOM.encode() if number == 1 else b""))
            if len(lines) == limit:
                break
        number += piece.endswith(b"\n")
    if offset > 1 and not lines:
        raise ToolError(f"{disk.file_policy().show(path)} ends before line {offset}.")
    return disk.decode(path, b"".join(lines)).replace("\r\n", "\n")


def _lines(path: str, file: BinaryIO, offset: int, limit: int, numbered: bool) -> str:
    shown: list[str] = []
    room, number = LONGEST_READ, 1
    for piece in iter(partial(file.readline, LONGEST_READ), b""):  # A line of any length is never whole in memory.
        if number >= offset:
            if len(shown) >= limit or (len(piece) > room and shown):
                return "".join(shown) + f"[... cut: go on with offset={number} ...]"
            text = disk.decode(path, piece, whole=len(piece) < LONGEST_READ).removeprefix(_BOM if number == 1 else "")
            shown.append(f"{number}\t" * numbered + re.sub(r"\r\n\Z", "\n", text))
            room -= len(shown[-1])
            if len(piece) == LONGEST_READ and not piece.endswith(b"\n"):
                return f"{''.join(shown)}\n[... cut in mid-line: go on with offset={number + 1} ...]"
        number += piece.endswith(b"\n")
    if offset > 1 and not shown:
        raise ToolError(f"{disk.file_policy().show(path)} ends before line {offset}.")
    return "".join(shown)


@tool(effect="write-local", idempotent=True, access={"path": "write"})
def write_file(path: str, content: str) -> str:
    """Create a file, with any folders above it, or replace all of its text."""
    with _editing:
        old = ""
        if os.path.isfile(path):
            with disk.opened(path) as file:
                old = file.read(disk.LARGEST_TEXT if "[secret:" in content else 1 << 16).decode(errors="replace")
        disk.write_text(path, _written(old, path, content))
    return f"Wrote {disk.file_policy().show(path)}."


def _written(old: str, path: str, content: str) -> str:
    _refuse_marks(old, content)
    start = _BOM if old.startswith(_BOM) else ""
    return start + _ended_like(old, content.removeprefix(start))


@tool(effect="write-local", access={"path": "edit"})
def edit_file(path: str, old_string: str, new_string: str, replace_all: bool = False) -> str:
    """Replace exact text in a file. It fails unless the text is there exactly once, or replace_all is set."""
    with _editing:
        edited, count = _edited(disk.read_text(path), path, old_string, new_string, replace_all)
        disk.write_text(path, edited)
    return f"Replaced {count} in {disk.file_policy().show(path)}."


def _edited(text: str, path: str, old_string: str, new_string: str, replace_all: bool) -> tuple[str, int]:
    shown = disk.file_policy().show(path)
    if not old_string:
        raise ToolError("old_string is empty. Give the text to replace, or use write_file.")
    _refuse_marks(text, new_string)
    flat, wanted = text.replace("\r\n", "\n"), old_string.replace("\r\n", "\n")
    count = flat.count(wanted)
    if count == 1 and not replace_all:
        count += flat.find(wanted, flat.find(wanted) + 1) >= 0  # The two overlap.
    if count == 0:
        raise ToolError(f"old_string is not in {shown}. Read the file, and copy the text exactly.")
    if count > 1 and not replace_all:
        raise ToolError(f"old_string is in {shown} {count} times. Add the lines around it, or set replace_all.")
    if count * len(new_string) > 10 * disk.LARGEST_TEXT:
        raise ToolError(f"That would add over {10 * disk.LARGEST_TEXT >> 20} MiB to {shown}. Replace less.")
    # A place in `flat` is as much further on in `text` as there are carriage returns before it.
    returns = [found.start() - number for number, found in enumerate(re.finditer("\r\n", text))]
    kept, at = [], 0
    for piece in flat.split(wanted):
        start, end = (place + bisect_left(returns, place) for place in (at, at + len(piece)))
        kept.append(text[start:end])
        at += len(piece) + len(wanted)
    return (new_string if "\r" in old_string else _ended_like(text, new_string)).join(kept), count


@tool(effect="write-local", access={"path": "edit"})
async def patch_file(path: str, from_line: Line, to_line: Annotated[int, Meta(ge=0)], content: str) -> str:
    """Replace the lines from_line to to_line, both included. With to_line = from_line - 1 it only inserts.

    Read the file with line_numbers first, and again after each change.
    """
    if _has_moved(path):
        raise ToolError(
            f"{disk.file_policy().show(path)} was changed after it was last read, so its lines have moved. "
            "Read it again."
        )

    def patch() -> None:
        with _editing:
            disk.write_text(path, _patched(disk.read_text(path), path, from_line, to_line, content))

    await disk.scope().run.call_sync("builtin.patch_file", patch)
    return f"Patched {disk.file_policy().show(path)}. Read it again before the next patch."


def _patched(text: str, path: str, from_line: int, to_line: int, content: str) -> str:
    _refuse_marks(text, content)
    start = _BOM if text.startswith(_BOM) else ""
    lines = _LINE.findall(text.removeprefix(start))
    if not from_line - 1 <= to_line <= len(lines):
        shown = disk.file_policy().show(path)
        raise ToolError(f"Lines {from_line} to {to_line} are not a range of {shown}, which has {len(lines)} lines.")
    before, after = "".join(lines[: from_line - 1]), "".join(lines[to_line:])
    if content and not content.endswith("\n") and (after or text.endswith("\n")):
        content += "\n"
    if content and before and not before.endswith("\n"):
        content = f"\n{content}"
    return start + before + _ended_like(text, content) + after


def _preview(change: Callable[..., str], path: str, **args: Any) -> str | None:
    """A unified diff. There is none if the edit would fail, or the file is large or may not be read."""
    from difflib import unified_diff

    with suppress(ToolError):
        old = disk.read_text(path) if os.path.lexists(path) else ""
        new, redact = change(old, path, **args), disk.scope().run.log.secrets.redact
        if not disk.file_policy().check_read(path) and len(old) + len(new) < LARGEST_PREVIEW:
            # Hidden first, as a secret of several lines would not be recognised in the diff.
            lines = unified_diff(_LINE.findall(redact(old)), _LINE.findall(redact(new)), "before", "after")
            return "\n".join(line.removesuffix("\n").removesuffix("\r") for line in lines) or None
    return None


vars(write_file)["__axon_preview__"] = partial(_preview, _written)
vars(edit_file)["__axon_preview__"] = partial(_preview, lambda *args, **named: _edited(*args, **named)[0])
vars(patch_file)["__axon_preview__"] = partial(_preview, _patched)


def _has_moved(path: str) -> bool:
    """Whether the caller's line numbers are out of date. It asks the log, so that it holds across a resume."""
    scope = disk.scope()
    assert scope.call_id
    run = scope.run
    by_model = run.kind == "turn" and scope.parent is run.scope
    if by_model and (versions := latest_versions(run, path)):  # The gate has ruled out a change by anyone else.
        return versions[-1].wrote and versions[-1].tool != "builtin.write_file"
    run.log.flush()
    for call, ended_ms, replied_to in queries.calls_before(run.log, run.thread.id, scope.call_id):
        if call.tool in _TOUCHES and run.file_policy.resolve(str(call.args.get("path")).replace("\0", "")) == path:
            if call.tool in _TOUCHES[:2]:
                return True
            if replied_to or not scope.for_model or call.tool == "builtin.write_file":
                return os.path.exists(path) and os.stat(path).st_ctime_ns // 10**6 > ended_ms
    return False


def _refuse_marks(old: str, new: str) -> None:
    """A model sees a mark in place of each secret, and would write that over the real text."""
    marks = disk.scope().run.log.secrets.marks
    for mark in marks(new) - marks(old):
        raise ToolError(f"Not written: {mark} only stands for hidden text. Edit the parts around it, and leave it be.")


def _ended_like(old: str, text: str) -> str:
    """`text` with the line ends that most of `old` has."""
    if "\n" not in old:
        return text
    return re.sub(r"\r?\n", "\r\n" if 2 * old.count("\r\n") > old.count("\n") else "\n", text)
