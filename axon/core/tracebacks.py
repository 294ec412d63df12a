"""Describes an exception in terms of the author's files, leaving ours out."""

import os
import traceback
from pathlib import Path
from types import FrameType

from axon.core.errors import AxonError
from axon.core.project.folder import working_folder

PROJECT_PACKAGES = ("src", "server", "modules", "evals")
AXON_PARENT = str(Path(__file__).parents[2])
_NOT_AUTHORS_WORK = ("axon", "bdb", "_pydevd_bundle")  # The last two are debuggers.
_INTERNAL_FILES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    f"{Path(os.__file__).parent / 'asyncio'}{os.sep}",
    "<frozen importlib",
)


def shorten(file: str | Path) -> str:
    """A file's name as seen from the project root."""
    return str(file).removeprefix(f"{working_folder()}{os.sep}")


def place(error: BaseException) -> str | None:
    """`file:line` of the project's code that was last running when `error` was raised."""
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        return f"{shorten(error.filename)}:{error.lineno or 1}"
    found = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_authors(frame):
            found = f"{shorten(frame.f_code.co_filename)}:{line}"
    return found


def innermost(frame: FrameType | None) -> str | None:
    """`file:line` of the project's code that is nearest the top of the stack."""
    for each, line in traceback.walk_stack(frame):
        if is_authors(each):
            return f"{shorten(each.f_code.co_filename)}:{line}"
    return None


def is_authors(frame: FrameType) -> bool:
    """Whether the frame runs the project's own code."""
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] in PROJECT_PACKAGES


def is_running_authors_code(top: FrameType | None) -> bool:
    """Whether the project's code is nearer the top of a stack than Axon's or a debugger's."""
    while top and str(top.f_globals.get("__name__")).partition(".")[0] not in _NOT_AUTHORS_WORK:
        if is_authors(top):
            return True
        top = top.f_back
    return False


def summary(error: BaseException) -> str:
    """The error's message, after the name of its type unless it is one of Axon's."""
    if isinstance(error, AxonError):
        return str(error)
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def with_location(error: BaseException) -> str:
    """The error's summary, with the place in the project's code if there is one."""
    where = place(error)
    return f"{summary(error)} (at {where})" if where else summary(error)


def author_traceback(error: BaseException) -> str:
    """The traceback without Axon's frames. With no project code in it the fault is ours, so it stays whole."""
    report = traceback.TracebackException.from_exception(error)
    if place(error) or isinstance(error, BaseExceptionGroup):
        drop_internal_frames(report)
    return "".join(report.format())


def drop_internal_frames(report: traceback.TracebackException) -> list[traceback.TracebackException]:
    """Takes Axon's and asyncio's frames out of a report, its causes and its group's members, and returns them all."""
    parts = [report]
    for part in parts:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_INTERNAL_FILES)]
        parts += [cause for cause in (part.__cause__, part.__context__) if cause]
        parts += part.exceptions or ()
    return parts
