"""The result of a command that starts no run, printed as JSON or as lines for a person."""

import asyncio
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Coroutine, Sequence
from typing import NamedTuple

from axon.cli.terminal.output import Output
from axon.core.errors import AxonError
from axon.core.json import to_json
from axon.core.terminal import fit, width

_GAP = "  "
_NARROWEST_COLUMN = 20


class Result(NamedTuple):
    """What a command has to say: `data` is printed with --json, and `lines` without."""

    data: object
    lines: Sequence[str]
    exit_code: int = 0


def run_and_print(options: Namespace, command: Callable[[Namespace], Coroutine[None, None, Result]]) -> int:
    """Runs a command, prints its result or its error, and returns the exit code."""
    output = Output(options)
    try:
        result = asyncio.run(command(options))
    except AxonError as error:
        return output.fail(error)
    if options.json:
        output.show(to_json(result.data).decode())
    elif result.lines:
        output.show("\n".join(result.lines))
    return result.exit_code


def table(rows: Sequence[Sequence[str]], *, truncate: bool = False) -> list[str]:
    """Returns the rows as lines with aligned columns. With `truncate`, the last column stops at a terminal's edge."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)][:-1]
    used = sum(widths) + len(_GAP) * len(widths)
    room = max(shutil.get_terminal_size().columns - used - 1, _NARROWEST_COLUMN)
    lines = []
    for *cells, last in rows:
        if truncate and sys.stdout.isatty() and width(last) > room:
            last = f"{fit(last, room - 1)}…"
        padded = [cell + " " * (column - width(cell)) for cell, column in zip(cells, widths, strict=True)]
        lines.append(_GAP.join([*padded, last]).rstrip())
    return lines


def format_time(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ms / 1000))
