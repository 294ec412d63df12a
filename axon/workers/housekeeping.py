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
from axon.runtime.parked.mended import restore_stranded
from axon.runtime.unattended.due import resume_if_due
from axon.store import inbox, queries
from axon.store.waiting import events
from axon.store.waiting.due import is_anything_due, resolve_some
from axon.workers import schedules
from axon.workers.queue import Queue
from axon.workers.restarts import Restarter
from axon.workers.watchdog import watching_loop

T = TypeVar("T")
SWEEP_SECONDS = 1
WAKE_SECONDS = 0.25
PAUSE_SECONDS = 0.01
RETRY_SECONDS = 30
WORKERS_FIRST_MS = 2000  # A server leaves a tick to the workers for this long, since they can take a run over.


class Housekeeper:
    """Fires schedules, recovers abandoned runs, and resumes those that can go on.

    `room` is how many runs the process takes at once. Only a worker's has a `queue`. Each woken run holds one of the
    `slots`, as does each run that a worker takes from the queue.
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
        self.slots = asyncio.Semaphore(room)
        self._woken_share = asyncio.Semaphore(max(room // 2, 1))  # So that a backlog does not shut out new runs.
        self._retry_at: dict[str, float] = {}  # When each step that has failed is next tried.

    async def run_forever(self) -> None:
        with watching_loop():
            async with asyncio.TaskGroup() as group:
                group.create_task(self._sweep_forever())
                group.create_task(self._wake_forever())
                group.create_task(self._restore_stranded())

    async def _restore_stranded(self) -> None:
        """A restart may have brought the code that a run needs, which failed as it woke."""
        try:
            for run_id, reason in (await restore_stranded(self._project)).items():
                log_error(f"Resuming {run_id}", reason)
        except StoreError as error:
            log_error("Looking for stranded runs", error)

    async def _sweep_forever(self) -> None:
        lag_ms = WORKERS_FIRST_MS if self._project.is_shared and not self._queue else 0
        submit = self._queue.submit if self._queue else None
        while True:
            for job in self._jobs:
                self._try(f"The schedule {job.name}", partial(job.fire, submit, lag_ms))
            self._try("Looking for abandoned runs", self._recover_abandoned)
            self._try("Looking for interrupted runs", self._resume_interrupted)
            self._try("Removing old events", partial(events.remove_expired, self._project.log))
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
        if not (self._queue or queries.unfinished(log, "running", None)):
            return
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
            for run_id in await self._find_due():
                await self._take_room()
                if run := self._try(f"Resuming {run_id}", partial(resume_if_due, self._project, run_id)):
                    run.done.add_done_callback(lambda _: self._release_room())
                else:
                    self._release_room()
            await asyncio.sleep(WAKE_SECONDS)

    async def _find_due(self) -> list[str]:
        """The runs to wake, once every wait that is due has been resolved. Requests are served meanwhile."""
        log = self._project.log
        if not self._try("Looking at waits", partial(is_anything_due, log)):
            return []
        while has_more := self._try("Resolving waits", partial(resolve_some, log)):
            await asyncio.sleep(PAUSE_SECONDS)
        if has_more is None:  # It failed, and a run that woke now might miss the first of its resolutions.
            return []
        return self._try("Looking for due runs", partial(inbox.due_roots, log)) or []

    async def _take_room(self) -> None:
        """Waits until the process has room for one more woken run. Requests get a turn even if it has."""
        supervisor = self._project.supervisor
        await asyncio.sleep(0)
        await self._woken_share.acquire()
        await self.slots.acquire()
        while len(supervisor.roots) >= (supervisor.limit or inf):
            await asyncio.sleep(PAUSE_SECONDS)

    def _release_room(self) -> None:
        self.slots.release()
        self._woken_share.release()
