"""What each writing tool makes of a file's text. Nothing here touches a file, so a preview can use it too.

Each edit keeps the file's BOM and its kind of line ends.
"""

import re
from bisect import bisect_left

from axon.core.errors import ToolError
from axon.toolbox.io import disk

BOM = "\ufeff"
_LARGEST_GROWTH = 10 * disk.LARGEST_TEXT


def overwrite(old: str, content: str) -> str:
    """The text after `write_file`."""
    _refuse_secret_marks(old, content)
    bom = _bom_of(old)
    return bom + _with_line_ends_of(old, content.removeprefix(bom))


def replace_text(text: str, path: str, old_string: str, new_string: str, replace_all: bool) -> tuple[str, int]:
    """The text after `edit_file`, and the number of replacements. LF and CRLF match each other."""
    if not old_string:
        raise ToolError("old_string is empty. Give the text to replace, or use write_file.")
    _refuse_secret_marks(text, new_string)
    lf_text = text.replace("\r\n", "\n")
    wanted = old_string.replace("\r\n", "\n")
    count = _count_matches(lf_text, wanted, path, replace_all=replace_all)
    if count * len(new_string) > _LARGEST_GROWTH:
        raise ToolError(f"That would add over {_LARGEST_GROWTH >> 20} MiB to {disk.show(path)}. Replace less.")
    if "\r" not in old_string:
        new_string = _with_line_ends_of(text, new_string)
    return new_string.join(_parts_between(text, lf_text, wanted)), count


def _count_matches(text: str, wanted: str, path: str, *, replace_all: bool) -> int:
    """Raises `ToolError` if there is no match, or more than the caller meant."""
    count = text.count(wanted)
    if count == 0:
        raise ToolError(f"old_string is not in {disk.show(path)}. Read the file, and copy the text exactly.")
    if replace_all:
        return count
    if count == 1 and text.find(wanted, text.find(wanted) + 1) >= 0:
        count = 2  # `str.count` misses a match that overlaps another.
    if count > 1:
        raise ToolError(
            f"old_string is in {disk.show(path)} {count} times. Add the lines around it, or set replace_all."
        )
    return count


def _parts_between(text: str, lf_text: str, wanted: str) -> list[str]:
    """The parts of `text` around the matches that `wanted` has in `lf_text`, with their own line ends."""
    dropped_returns = [match.start() - number for number, match in enumerate(re.finditer("\r\n", text))]

    def index_in_text(index: int) -> int:
        return index + bisect_left(dropped_returns, index)

    parts = []
    start = 0
    for part in lf_text.split(wanted):
        end = start + len(part)
        parts.append(text[index_in_text(start) : index_in_text(end)])
        start = end + len(wanted)
    return parts


def replace_lines(text: str, path: str, from_line: int, to_line: int, content: str) -> str:
    """The text after `patch_file`."""
    _refuse_secret_marks(text, content)
    bom = _bom_of(text)
    lines = split_lines(text.removeprefix(bom))
    if not from_line - 1 <= to_line <= len(lines):
        raise ToolError(
            f"Lines {from_line} to {to_line} are not a range of {disk.show(path)}, which has {len(lines)} lines."
        )
    before = "".join(lines[: from_line - 1])
    after = "".join(lines[to_line:])
    if content and not content.endswith("\n") and (after or text.endswith("\n")):
        content += "\n"
    if content and before and not before.endswith("\n"):
        content = f"\n{content}"
    return bom + before + _with_line_ends_of(text, content) + after


def split_lines(text: str) -> list[str]:
    """The lines, with their ends. Unlike `str.splitlines`, only LF ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _bom_of(text: str) -> str:
    return BOM if text.startswith(BOM) else ""


def _with_line_ends_of(old: str, text: str) -> str:
    """`text` with the line ends that most of `old` has."""
    if "\n" not in old:
        return text
    is_mostly_crlf = 2 * old.count("\r\n") > old.count("\n")
    return re.sub(r"\r?\n", "\r\n" if is_mostly_crlf else "\n", text)


def _refuse_secret_marks(old: str, new: str) -> None:
    """Raises for a new `[secret:NAME]`. A model sees that for a secret, and would write it over the real one."""
    secrets = disk.scope().run.log.secrets
    if added := secrets.marks(new) - secrets.marks(old):
        mark = next(iter(added))
        raise ToolError(f"Not written: {mark} only stands for hidden text. Edit the parts around it, and leave it be.")
