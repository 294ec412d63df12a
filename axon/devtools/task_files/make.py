"""Reads the targets of a Makefile."""

import re
from pathlib import Path

from axon.devtools.task_files.base import Task, TaskFile, read_lines

_INCLUDE = r"^ *[-s]?include[ \t]+([^#\n]*)"
_DEFINE = r" *((override|export|private) +)*define\s"
_RULE = r"(?P<targets>[^\t:=][^:=]*)::?(?![:=])(?P<prerequisites>[^;]*)"
_DIRECTIVES = ("ifeq", "ifneq", "else", "vpath", "export")
_MAX_NESTED_REFERENCES = 5


def read(path: Path) -> TaskFile:
    """A target's description is the `##` comment on its line, or else the comment lines just above it."""
    tasks: list[Task] = []
    phony: set[str] = set()
    comments_above: list[str] = []
    open_defines = 0
    for line in read_lines(path, _INCLUDE, relative_to_top=True):
        code, _, comment = line.partition("#")
        code = _mask_references(code)
        if re.match(_DEFINE, code):
            open_defines += 1
        elif open_defines:
            if code.strip() == "endef":
                open_defines -= 1
        elif not line.startswith("\t") and not code.strip() and comment.strip("#-=* "):
            comments_above.append(comment.strip("# "))
            continue
        elif rule := re.match(_RULE, code):
            if rule["targets"].split() == [".PHONY"]:
                phony.update(rule["prerequisites"].split())
                continue
            description = comment[1:].strip() if comment.startswith("#") else " ".join(comments_above)
            tasks += [Task(name, description) for name in _targets(rule)]
        comments_above = []

    # A name with a dot or a slash is a file to build, unless it is phony.
    tasks = [task for task in tasks if task.name in phony or not re.search(r"[./]", task.name)]
    return TaskFile(path, ["make", "-s"], tasks)


def _mask_references(code: str) -> str:
    """Replaces each `$(...)` with "?". It may hold any character, and what it stands for is not known."""
    for _ in range(_MAX_NESTED_REFERENCES):
        code = re.sub(r"\$\([^()]*\)|\$\{[^{}]*\}", "?", code)
    return code


def _targets(rule: re.Match[str]) -> list[str]:
    """Returns a rule's targets. A line that sets a variable, or is a directive with a colon, has none."""
    names = rule["targets"].split()
    if "=" in rule["prerequisites"] or (names and names[0] in _DIRECTIVES):
        return []
    return names
