"""What the readers of task files share."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from axon.catalog.files import read_text

MAX_FILES = 100


class Task(NamedTuple):
    """A make target, an npm script or a just recipe. `args` has the form of a command tool's `args` table."""

    name: str
    description: str
    args: dict[str, dict[str, Any]] = {}  # noqa: RUF012 - Nothing changes it.


class TaskFile(NamedTuple):
    """A file of tasks, and the command line that runs one when its name is added."""

    path: Path
    program: list[str]
    tasks: list[Task]


def read_lines(path: Path, include_pattern: str, *, relative_to_top: bool) -> Iterator[str]:
    """Yields a file's lines, with continued lines joined, and then those of the files that it includes.

    Only files that are named by a plain path, inside the top file's folder, are followed. Such a path is relative to
    the file that has it, or with `relative_to_top` to the top file.
    """
    top_folder = path.parent.resolve()
    paths = [path]
    for current in paths:  # The list grows as includes are found.
        text = read_text(current).replace("\\\n", " ")
        yield from text.split("\n")
        yield ""
        base = path.parent if relative_to_top else current.parent
        for name in _included_names(text, include_pattern):
            included = Path(os.path.normpath(base / name))
            is_inside = os.path.isfile(included) and included.resolve().is_relative_to(top_folder)
            if is_inside and included not in paths and len(paths) < MAX_FILES:
                paths.append(included)


def _included_names(text: str, include_pattern: str) -> Iterator[str]:
    for words in re.findall(include_pattern, text, re.MULTILINE):
        yield from re.findall(r"[^\s'\"]+", words)
