"""Failures that nobody is waiting for go to the standard error of the server or worker."""

import sys

from axon.core import tracebacks
from axon.core.errors import ApprovalRequired, AxonError, Cancelled, Rejected
from axon.core.terminal import escape_controls, one_line
from axon.runs.run import Run
from axon.runtime.open_project import current_project


def log_error(subject: str, error: BaseException, verb: str = "failed") -> None:
    detail = (
        f" {tracebacks.with_location(error)}\n"
        if isinstance(error, AxonError)
        else f"\n{tracebacks.author_traceback(error)}"
    )
    sys.stderr.write(current_project().secrets.redact(f"axon: {one_line(subject)} {verb}:{escape_controls(detail)}"))


def report_failure(run: Run) -> None:
    def report(_: object) -> None:
        if run.error and not isinstance(run.error, Cancelled | ApprovalRequired | Rejected):
            log_error(
                f"The {run.kind} {run.name} ({run.id})",
                run.error,
                "was interrupted" if run.tree.store_error else "failed",
            )

    run.done.add_done_callback(report)
