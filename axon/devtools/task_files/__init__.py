"""Reads the tasks of a Makefile, a package.json or a justfile, as text. None of their programs is run."""

import os
import re
from pathlib import Path

from axon.devtools.task_files import just, make, npm
from axon.devtools.task_files.base import Task, TaskFile

__all__ = ["FILES", "Task", "TaskFile", "find"]

# For each family, the names of its file, in the order in which its program looks for them.
FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "npm": ("package.json",),
    "just": ("justfile", "Justfile", "JUSTFILE", ".justfile"),
}
_READERS = {"make": make.read, "npm": npm.read, "just": just.read}
# A name that starts with "-" would be taken for an option, and one with "=" for a variable.
_SAFE_NAME = r"[^\W_][\w:./@+-]{0,99}"


def find(family: str, folder: Path) -> TaskFile | None:
    """Returns a family's task file in a folder, if there is one. The family is make, npm or just."""
    present = os.listdir(folder) if folder.is_dir() else ()  # A listing has the true case of each name.
    for name in FILES[family]:
        if name in present and (folder / name).is_file():
            file = _READERS[family](folder / name)
            return file._replace(tasks=_safe_and_distinct(file.tasks))
    return None


def _safe_and_distinct(tasks: list[Task]) -> list[Task]:
    """Of several tasks with one name, the first that has a description is kept."""
    by_name: dict[str, Task] = {}
    for task in tasks:
        earlier = by_name.get(task.name)
        if re.fullmatch(_SAFE_NAME, task.name) and not (earlier and earlier.description):
            by_name[task.name] = task
    return list(by_name.values())
