"""Tells which iteration of its loops a script is in, so that a rewind does not give one iteration what another got.

Neither an operation's position nor the operations before it can tell that: once a failure has been retried, a later
loop over the successes has another item at the same position, after the same operations. So an iteration is known by
values: those of the variables of the loops around the operation, and the arguments of the functions that it is in.
"""

import sys
from collections import deque
from collections.abc import Iterator
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

from axon.runs.durable import call_sites
from axon.runs.durable.call_sites import CallSite, Names
from axon.runs.durable.claim import Branch
from axon.runs.durable.identity import PROJECT_PACKAGES, StepInputs, digest
from axon.runs.durable.records import UNKNOWN

_COLLECTIONS = (list, tuple, dict, set, frozenset, deque, str, bytes)


class Iteration(NamedTuple):
    """Where a script is. `digest` is empty outside any loop. With `is_constant`, the call there names no variable."""

    digest: str
    is_constant: bool = False


class Iterations:
    """Reads one script's iterations from its stack. `bottom` is the code that each of its tasks starts in."""

    def __init__(self, inputs: StepInputs, bottom: CodeType) -> None:
        self._inputs = inputs
        self._bottom = bottom
        self._sites: dict[tuple[int, int], tuple[CodeType, CallSite | None]] = {}  # It holds the code, for its id.

    def current(self, branch: Branch) -> Iteration:
        """The iteration of the code that is being executed, in that branch."""
        frames = self._project_frames()
        if branch.iteration == UNKNOWN or not frames:
            return Iteration(branch.iteration)
        parts = []
        for frame in frames:
            site = self._site_of(frame)
            found = site and self._parts_of(frame, site, branch, is_outermost=frame is frames[-1])
            if found is None:
                return Iteration(UNKNOWN, is_constant=self._is_constant(frames[0]))
            parts += found
        text = " ".join([branch.iteration, *parts])
        return Iteration(digest(text, 10) if parts else branch.iteration, self._is_constant(frames[0]))

    def _project_frames(self) -> list[FrameType]:
        """The innermost is first."""
        frames = []
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code is not self._bottom:
            if str(frame.f_globals.get("__name__")).startswith(PROJECT_PACKAGES):
                frames.append(frame)
            frame = frame.f_back
        return frames

    def _site_of(self, frame: FrameType) -> CallSite | None:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._sites:
            self._sites[key] = frame.f_code, call_sites.find(frame.f_code, frame.f_lasti)
        return self._sites[key][1]

    def _is_constant(self, frame: FrameType) -> bool:
        site = self._site_of(frame)
        return site is not None and site.is_constant

    def _parts_of(self, frame: FrameType, site: CallSite, branch: Branch, *, is_outermost: bool) -> list[str] | None:
        """What one frame adds. None means that a loop, or the function that a task began in, has no plain value."""
        parts = [f"#{site.twins_before}"] if site.twins_before else []
        is_main = is_outermost and not branch.path  # Its arguments never change.
        arguments = self._digests(frame, () if is_main else _parameters(frame.f_code), branch)
        if arguments is None and is_outermost:
            return None
        parts += arguments or ()
        for names in site.loops:
            values = self._digests(frame, names, branch)
            if values is None:
                return None
            parts += values
        return parts

    def _digests(self, frame: FrameType, names: Names, branch: Branch) -> list[str] | None:
        """Those of the plain values among the variables. None means that there are variables, and none is plain."""
        if not names:
            return []
        digests = []
        lengths = []  # Of the collections that are too large to compare.
        values = list(_values_of(frame, names))
        for value in values:
            if found := self._digest(value, branch):
                digests.append(found)
            elif isinstance(value, _COLLECTIONS):
                lengths.append(str(len(value)))
        return digests + lengths if digests or not values else None

    def _digest(self, value: object, branch: Branch) -> str | None:
        if value is branch.item:
            return "item"
        if type(value) is int:  # Most loops count, and a number has nothing to mask or to shorten.
            return hex(value)
        return self._inputs.digest(value)


def _values_of(frame: FrameType, names: Names) -> Iterator[object]:
    """The values of those that are set, leaving out functions, classes and modules."""
    own = frame.f_locals
    for name in names:
        variables = own if name in own else frame.f_globals
        if name in variables and not (callable(variables[name]) or isinstance(variables[name], ModuleType)):
            yield variables[name]


def _parameters(code: CodeType) -> Names:
    """The iterator of a comprehension, which is named `.0`, is left out."""
    starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return () if names == (".0",) else names
