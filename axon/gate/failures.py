"""What is said of a tool's exception: the traceback for its author, and the message for its caller."""

import os
import re
import traceback

from msgspec import UNSET, UnsetType

from axon.core import tracebacks
from axon.core.errors import clip, redactors
from axon.runs import durable

MAX_TRACEBACK = 8000
_MAX_PART = 1000  # Characters of one frame, or of one exception's message.
_CUT = "\n[... the middle is left out ...]\n"
_NO_MESSAGES = "[messages and causes are not stored, because of a hook]"


def stored_traceback(error: BaseException, *, with_messages: bool) -> str | UnsetType:
    """The traceback of a failed call, with its causes. There is none unless the project's own code is in it."""
    raised = error if tracebacks.place(error) else error.__cause__
    if raised is None or not any(map(tracebacks.place, durable.related_errors(raised))):
        return UNSET
    report = traceback.TracebackException.from_exception(raised)
    for part in tracebacks.drop_internal_frames(report):
        vars(part)["_str"] = _masked(str(part))  # A group puts a margin between the lines of a member's message.
        for frame in part.stack:
            frame.filename = tracebacks.shorten(frame.filename)
    parts = report.format() if with_messages else [*report.stack.format(), _NO_MESSAGES]
    return _without_middle("\n".join(clip(part.removesuffix("\n"), _MAX_PART) for part in parts))


def without_machine_paths(message: str, project: str | None) -> str:
    """The message with each path as seen from the project, from Python's libraries or from the home folder."""
    import sysconfig

    libraries = [sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")]
    folders = [project, tracebacks.AXON_PARENT, *libraries]
    stand_ins = {os.path.expanduser("~"): "~/"} | {folder: "" for folder in folders if folder}
    longest_first = "|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./~:-])({longest_first})/", lambda found: stand_ins[found[1]], _masked(message))


def _without_middle(text: str) -> str:
    """The first cause and the last exception say the most."""
    text = _masked(text)
    kept = (MAX_TRACEBACK - len(_CUT)) // 2
    return text if len(text) <= MAX_TRACEBACK else text[:kept] + _CUT + text[-kept:]


def _masked(text: str) -> str:
    """Text that is about to be edited is masked first, since the log would not find a secret that has been changed."""
    for redact in redactors:
        text = redact(text)
    return text
