"""What a server or a worker does every second, whatever else it does."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from axon.core.errors import StoreError
from axon.runs.durable.recovery import recover
from axon.runtime.approvals import expire, resume_if_due
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.store import inbox
from axon.workers import schedules
from axon.workers.queue import Queue

SWEEP_SECONDS = 1
RETRY_SECONDS = 30
WORKERS_FIRST_MS = 2000  # A server leaves a tick to the workers for this long, since they can take a run over.


class Housekeeper:
    def __init__(self, project: OpenProject, queue: Queue | None = None, *, on_schedule: bool = True) -> None:
        """A worker has a `queue`."""
        self._project, self._queue = project, queue
        checked = schedules.read(project)
        self._due = checked if on_schedule else []
        self._complained: dict[str, float] = {}  # With the time of the next try.

    async def run_forever(self) -> None:
        lag = WORKERS_FIRST_MS if self._project.is_shared and not self._queue else 0
        submit = self._queue.submit if self._queue else None
        while True:
            for schedule in self._due:
                self._try(f"The schedule {schedule.name}", partial(schedule.fire, submit, lag))
            self._try("Looking for abandoned runs", self._mend)
            self._try("Looking at approvals", self._carry_on)
            await asyncio.sleep(SWEEP_SECONDS)

    def _try(self, subject: str, step: Callable[[], object]) -> None:
        """A step that fails holds up no other. It is reported once, and tried again now and then."""
        if monotonic() < self._complained.get(subject, 0):
            return
        try:
            step()
            self._complained.pop(subject, None)
        except StoreError:
            pass
        except Exception as error:
            if subject not in self._complained:
                log_error(subject, error)
            self._complained[subject] = monotonic() + RETRY_SECONDS

    def _mend(self) -> None:
        """Closes the runs of processes that have died, which puts the queue's own back in it."""
        log = self._project.log
        if self._project.is_shared and (release := log.locks.attempt("sweep")):
            try:
                recover(log)
                if self._queue:
                    self._queue.mend()
            finally:
                release()

    def _carry_on(self) -> None:
        """Expires approvals, and carries on the runs that have a decision and nobody to act on it."""
        log = self._project.log
        expire(log)
        for run_id in inbox.due_roots(log):
            self._try(f"Resuming {run_id}", partial(resume_if_due, self._project, run_id))
