"""What the commands that start no run share: an answer, as JSON or as lines for a person."""

import asyncio
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Coroutine, Sequence

from axon.cli.terminal.output import Output
from axon.core.errors import AxonError
from axon.core.json import to_json
from axon.core.terminal import fit, width

# Its data for --json, its lines, and its exit code.
Answer = tuple[object, Sequence[str], int]


def answer(options: Namespace, command: Callable[[Namespace], Coroutine[None, None, Answer]]) -> int:
    output = Output(options)
    try:
        data, lines, code = asyncio.run(command(options))
    except AxonError as error:
        return output.fail(error)
    if options.json or lines:
        output.show(to_json(data).decode() if options.json else "\n".join(lines))
    return code


def table(rows: Sequence[Sequence[str]], *, cut: bool = False) -> list[str]:
    """With `cut`, the last column stops at a terminal's edge."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    room = max(shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths) + 1, 20)
    lines = []
    for *cells, last in rows:
        if cut and sys.stdout.isatty() and width(last) > room:
            last = f"{fit(last, room - 1)}…"
        padded = (cell + " " * (wide - width(cell)) for cell, wide in zip(cells, widths, strict=False))
        lines.append("  ".join([*padded, last]).rstrip())
    return lines
