"""What a server or a worker does every second, whatever else it does."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from axon.core.errors import StoreError
from axon.runs.durable.recovery import recover
from axon.runs.host import Host
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.unattended.due import expire, resume_if_due
from axon.store import inbox
from axon.workers import schedules
from axon.workers.queue import Queue
from axon.workers.restarts import Restarter

SWEEP_SECONDS = 1
RETRY_SECONDS = 30
WORKERS_FIRST_MS = 2000  # A server leaves a tick to the workers for this long, since they can take a run over.


class Housekeeper:
    """Fires schedules, recovers abandoned runs, and resumes those that can go on. Only a worker's has a `queue`."""

    def __init__(
        self, project: OpenProject, queue: Queue | None = None, *, on_schedule: bool = True, host: Host | None = None
    ) -> None:
        self._project = project
        self._queue = queue
        self._restarter = Restarter(project, host)
        jobs = schedules.read(project)  # They are checked even if none is to fire.
        self._jobs = jobs if on_schedule else []
        self._retry_at: dict[str, float] = {}  # When each step that has failed is next tried.

    async def run_forever(self) -> None:
        lag_ms = WORKERS_FIRST_MS if self._project.is_shared and not self._queue else 0
        submit = self._queue.submit if self._queue else None
        while True:
            for job in self._jobs:
                self._try(f"The schedule {job.name}", partial(job.fire, submit, lag_ms))
            self._try("Looking for abandoned runs", self._recover_abandoned)
            self._try("Looking for interrupted runs", self._resume_interrupted)
            self._try("Looking at approvals", self._resume_due)
            await asyncio.sleep(SWEEP_SECONDS)

    def _try(self, subject: str, step: Callable[[], object]) -> None:
        """Runs a step so that its failure holds up no other. It is reported once, and retried now and then."""
        if monotonic() < self._retry_at.get(subject, 0):
            return
        try:
            step()
            self._retry_at.pop(subject, None)
        except StoreError:
            pass  # An outage is no fault of the step, so the next sweep tries again.
        except Exception as error:
            if subject not in self._retry_at:
                log_error(subject, error)
            self._retry_at[subject] = monotonic() + RETRY_SECONDS

    def _recover_abandoned(self) -> None:
        """Closes the runs of processes that have died, which puts the queue's own back in it."""
        log = self._project.log
        release = log.locks.attempt("sweep")
        if release is None:
            return
        try:
            recover(log)
            if self._queue:
                self._queue.requeue_orphans()
        finally:
            release()

    def _resume_interrupted(self) -> None:
        for crashes, run_id in self._restarter.find():
            self._try(f"Resuming {run_id}", partial(self._restarter.resume, run_id, crashes))

    def _resume_due(self) -> None:
        """Expires approvals, and resumes the runs that have a decision and nobody to act on it."""
        log = self._project.log
        expire(log)
        for run_id in inbox.due_roots(log):
            self._try(f"Resuming {run_id}", partial(resume_if_due, self._project, run_id))
