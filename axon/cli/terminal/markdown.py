"""A model's Markdown for a terminal, with none of its text lost and none of it in control."""

from collections.abc import Iterator
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from rich.console import RenderableType
from rich.markdown import Markdown, TableElement
from rich.text import Text

from axon.core.terminal import escape_controls

DEEPEST = 18
# rich's own parser would drop `<b>`, `List<int>` and the definitions of links.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["image", "reference"])


class _Table(TableElement):
    def __rich_console__(self, *args: Any) -> Iterator[Any]:
        for table in super().__rich_console__(*args):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, Any]] = Markdown.elements | {"table_open": _Table}


def markdown(text: str) -> RenderableType:
    rendered = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    rendered.parsed = _PARSER.parse(escape_controls(text))
    if any(token.level > DEEPEST for token in rendered.parsed):  # The parser gives up soon after that.
        return Text(escape_controls(text))
    for token in (child for block in rendered.parsed for child in block.children or ()):
        token.content = escape_controls(token.content)  # An entity such as &#13; has only now become a character.
        token.type = "hardbreak" if token.type == "softbreak" else token.type
    return rendered


def settled(text: str) -> str:
    """The start of a text that is streaming, as far as it cannot change: up to the last block with a whole line."""
    lines = text.split("\n")[:-1]
    tokens = _PARSER.parse(escape_controls("\n".join(lines))) if len(lines) > 1 else []
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    return "".join(f"{line}\n" for line in lines[: starts[-1]]) if len(starts) > 1 else ""
