"""What to tell a person whose durable script has failed."""

from typing import TYPE_CHECKING

from axon.core.errors import (
    AlreadyRunning,
    AxonError,
    Blocked,
    BudgetExceeded,
    DeadlinePassed,
    Diverged,
    Parked,
    PolicyDenied,
)

if TYPE_CHECKING:
    from axon.runs.run import BaseRun

# These are no failures, or they name their own remedy.
_NEEDS_NO_HINT = (AlreadyRunning, Diverged, Parked)
# A resume retries none of these, and so would only end with the same error.
_FINAL = (Blocked, DeadlinePassed, PolicyDenied)


def resume_hint(run: "BaseRun") -> str:
    """A line that says how to resume a run that has ended, or nothing if that would not help."""
    if run.kind != "script" or not run.error or not run.can_resume or isinstance(run.error, _NEEDS_NO_HINT):
        return ""
    if _is_final(run.error):
        return ""
    hint = f"To go on from here, reusing the finished work: axon resume {run.id}"
    if isinstance(run.error, BudgetExceeded):
        hint += " with --max-tokens N, --max-cost DOLLARS or --timeout SECONDS, or a larger [budget]"
    elif run.has_caught_failures:
        hint += "\nAdd --retry-failed to try again the failures that the script caught."
    return f"{hint}\n"


def _is_final(error: BaseException) -> bool:
    """Whether it is such an error, was raised `from` one, or is a group that holds one."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_final, error.exceptions))
    is_translated = not isinstance(error, AxonError) and isinstance(error.__cause__, _FINAL)
    return is_translated or isinstance(error, _FINAL)
