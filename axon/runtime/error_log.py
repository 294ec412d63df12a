"""Reports failures that nobody is waiting for, on the standard error of the server or worker."""

import sys

from axon.core import tracebacks
from axon.core.errors import ApprovalRequired, AxonError, Blocked, Cancelled, Rejected
from axon.core.terminal import escape_controls, one_line
from axon.runs.run import Run
from axon.runtime.open_project import current_project
from axon.views.resume_hint import resume_hint


def log_error(subject: str, error: BaseException, verb: str = "failed") -> None:
    """Writes an error to standard error, with no secrets. One that is not Axon's own comes with its traceback."""
    if isinstance(error, AxonError):
        detail = f" {tracebacks.with_location(error)}\n"
    else:
        detail = f"\n{tracebacks.author_traceback(error)}"
    text = f"axon: {one_line(subject)} {verb}:{escape_controls(detail)}"
    sys.stderr.write(current_project().secrets.redact(text))


def report_failure(run: Run) -> None:
    """Has the run's error logged when it ends, unless it was only cancelled, parked, rejected or blocked."""

    def report(_: object) -> None:
        if not run.error or isinstance(run.error, Cancelled | ApprovalRequired | Rejected | Blocked):
            return
        verb = "was interrupted" if run.tree.store_error else "failed"
        log_error(f"The {run.kind} {run.name} ({run.id})", run.error, verb)
        sys.stderr.write(resume_hint(run))

    run.done.add_done_callback(report)
