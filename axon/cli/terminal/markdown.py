"""Renders a model's Markdown for a terminal. None of its text is lost, and none of it can control the terminal."""

from collections.abc import Iterator
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from rich.console import RenderableType
from rich.markdown import Markdown, TableElement
from rich.text import Text

from axon.core.terminal import escape_controls

MAX_NESTING = 18  # Soon after this depth, the parser drops text.
# rich's own parser would drop `<b>`, `List<int>` and the definitions of links.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["image", "reference"])


class _FoldingTable(TableElement):
    """A table whose long cells wrap, where rich's would be truncated."""

    def __rich_console__(self, *args: Any) -> Iterator[Any]:
        for table in super().__rich_console__(*args):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    """rich's Markdown, with tables that fold."""

    elements: ClassVar[dict[str, Any]] = Markdown.elements | {"table_open": _FoldingTable}


def render_markdown(text: str) -> RenderableType:
    text = escape_controls(text)
    blocks = _PARSER.parse(text)
    if any(block.level > MAX_NESTING for block in blocks):
        return Text(text)
    for block in blocks:
        for token in block.children or ():
            token.content = escape_controls(token.content)  # An entity such as &#13; has only now become a character.
            if token.type == "softbreak":
                token.type = "hardbreak"
    rendered = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    rendered.parsed = blocks
    return rendered


def finished_blocks(text: str) -> str:
    """Returns the start of a streaming text that can no longer change: all before its last block with a whole line."""
    whole_lines = text.split("\n")[:-1]
    if len(whole_lines) < 2:
        return ""
    tokens = _PARSER.parse(escape_controls("\n".join(whole_lines)))
    block_starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    if len(block_starts) < 2:
        return ""
    return "".join(f"{line}\n" for line in whole_lines[: block_starts[-1]])
