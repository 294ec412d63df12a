"""The case of an eval that the present code works on."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

from axon.core.entries import Handling, Unrecorded
from axon.core.errors import EvalRefused
from axon.core.json import to_jsonable

if TYPE_CHECKING:
    from axon.runs.eval_mode.recording import Recording
    from axon.runs.run import Run


class Case(Struct, eq=False):
    """One case of an eval. Its `key` is the same after a resume, and no other case of its tree has it."""

    key: str
    unrecorded: list[Unrecorded] = []
    recording: "Recording | None" = None  # Of the past run that it replays.

    @property
    def refusal(self) -> EvalRefused | None:
        """Why it has failed, if it has asked for something that an eval may not do."""
        return next((EvalRefused(each.refusal) for each in self.unrecorded if each.refusal), None)


current_case: ContextVar[Case | None] = ContextVar("axon.case", default=None)


def current_recording() -> "Recording | None":
    case = current_case.get()
    return case.recording if case else None


def note(
    run: "Run", name: str, args: object, handling: Handling, *, recorded_args: Any = None, refusal: str | None = None
) -> None:
    """Records how the present case has departed from the log."""
    case = current_case.get() or Case("")
    entry = Unrecorded(case.key, name, to_jsonable(args), handling, refusal, recorded_args)
    case.unrecorded.append(entry)
    run.emit(entry)


def refuse(run: "Run", name: str, args: object, reason: str) -> NoReturn:
    """Fails the present case. That holds even if the error is caught."""
    note(run, name, args, "refused", refusal=reason)
    raise EvalRefused(reason)


def check_not_refused() -> None:
    """Raises if the present case has failed already, so that no more is spent on it."""
    case = current_case.get()
    if case and (refusal := case.refusal):
        raise refusal
