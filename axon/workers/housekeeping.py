"""What a server or a worker does all the time, whatever else it does."""

import asyncio
from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import TypeVar

from axon.core.errors import StoreError
from axon.runs.durable.recovery import recover
from axon.runs.host import Host
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.unattended.due import resume_if_due
from axon.store import inbox
from axon.store.waiting.due import resolve_due
from axon.workers import schedules
from axon.workers.queue import Queue
from axon.workers.restarts import Restarter

T = TypeVar("T")
SWEEP_SECONDS = 1
WAKE_SECONDS = 0.25
ROOM_CHECK_SECONDS = 0.01
RETRY_SECONDS = 30
WORKERS_FIRST_MS = 2000  # A server leaves a tick to the workers for this long, since they can take a run over.


class Housekeeper:
    """Fires schedules, recovers abandoned runs, and resumes those that can go on.

    `room` is how many runs the process takes at once. Only a worker's has a `queue`.
    """

    def __init__(
        self,
        project: OpenProject,
        queue: Queue | None = None,
        *,
        room: int,
        on_schedule: bool = True,
        host: Host | None = None,
    ) -> None:
        self._project = project
        self._queue = queue
        self._restarter = Restarter(project, host)
        jobs = schedules.read(project)  # They are checked even if none is to fire.
        self._jobs = jobs if on_schedule else []
        self._most_woken = max(room // 2, 1)
        self._woken: set[asyncio.Future[None]] = set()
        self._retry_at: dict[str, float] = {}  # When each step that has failed is next tried.

    async def run_forever(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._sweep_forever())
            group.create_task(self._wake_forever())

    async def _sweep_forever(self) -> None:
        lag_ms = WORKERS_FIRST_MS if self._project.is_shared and not self._queue else 0
        submit = self._queue.submit if self._queue else None
        while True:
            for job in self._jobs:
                self._try(f"The schedule {job.name}", partial(job.fire, submit, lag_ms))
            self._try("Looking for abandoned runs", self._recover_abandoned)
            self._try("Looking for interrupted runs", self._resume_interrupted)
            await asyncio.sleep(SWEEP_SECONDS)

    def _try(self, subject: str, step: Callable[[], T]) -> T | None:
        """Runs a step so that its failure holds up no other. It is reported once, and retried now and then."""
        if monotonic() < self._retry_at.get(subject, 0):
            return None
        try:
            value = step()
        except StoreError:
            pass  # An outage is no fault of the step, so the next sweep tries again.
        except Exception as error:
            if subject not in self._retry_at:
                log_error(subject, error)
            self._retry_at[subject] = monotonic() + RETRY_SECONDS
        else:
            self._retry_at.pop(subject, None)
            return value
        return None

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

    async def _wake_forever(self) -> None:
        """Resumes the runs that have a resolved wait and nobody to act on it. It reads nothing of the others."""
        while True:
            for run_id in self._try("Looking at waits", self._find_due) or ():
                await self._until_room()
                if run := self._try(f"Resuming {run_id}", partial(resume_if_due, self._project, run_id)):
                    self._woken.add(run.done)
                    run.done.add_done_callback(self._woken.discard)
            await asyncio.sleep(WAKE_SECONDS)

    def _find_due(self) -> list[str]:
        resolve_due(self._project.log)
        return inbox.due_roots(self._project.log)

    async def _until_room(self) -> None:
        """Woken runs take half of the process's room at most, so that a backlog of them does not shut out new runs."""
        supervisor = self._project.supervisor
        await asyncio.sleep(0)
        while len(self._woken) >= self._most_woken or len(supervisor.roots) >= (supervisor.limit or inf):
            await asyncio.sleep(ROOM_CHECK_SECONDS)
