"""What to tell a person whose durable script has failed."""

from typing import TYPE_CHECKING

from axon.core.errors import AlreadyRunning, BudgetExceeded, Diverged, Parked, Rejected

if TYPE_CHECKING:
    from axon.runs.run import BaseRun

# These are no failures, or they name their own remedy.
_NEEDS_NO_HINT = (AlreadyRunning, Diverged, Parked, Rejected)


def resume_hint(run: "BaseRun") -> str:
    """A line that says how to resume a run that has ended, or nothing if that would not help."""
    if run.kind != "script" or not run.error or not run.can_resume or isinstance(run.error, _NEEDS_NO_HINT):
        return ""
    hint = f"To go on from here, reusing the finished work: axon resume {run.id}"
    if isinstance(run.error, BudgetExceeded):
        hint += " with --max-tokens N, --max-cost DOLLARS or --timeout SECONDS, or a larger [budget]"
    return f"{hint}\n"
