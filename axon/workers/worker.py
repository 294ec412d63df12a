"""A worker: takes runs from the queue, and starts them or resumes them."""

import asyncio
import sys
from contextlib import suppress
from contextvars import Context
from typing import Any

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException

from axon.core.errors import AlreadyRunning, AxonError, Interrupted, StoreError
from axon.runs.durable.recovery import close_cancelled
from axon.runs.run import BaseRun
from axon.runs.scope import in_user_code
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.unattended.restart import UNATTENDED, restart
from axon.store import inbox
from axon.store.backends.locks import Release
from axon.store.backends.postgres import SHARED_SETTINGS
from axon.store.scheduling import queued_runs
from axon.workers.housekeeping import SWEEP_SECONDS, Housekeeper
from axon.workers.queue import TASK, queue_of
from axon.workers.shutdown import drain

HEARTBEAT_SECONDS = 2
STALLED_SECONDS = 10


class Worker:
    """The receiving side of the queue. It runs up to `concurrency` runs at once, and does the housekeeping."""

    def __init__(self, project: OpenProject, concurrency: int) -> None:
        self._project = project
        self._queue = queue_of(project)
        self._concurrency = concurrency
        project.supervisor.is_service = True
        project.log.migrate()
        self._housekeeper = Housekeeper(project, self._queue, room=concurrency)
        self._slots = self._housekeeper.slots  # Runs outlast a restart of the loop that fetches jobs.
        self._is_stopping = False

    async def work(self, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        """Takes runs until `stop`, and then drains. A run that outlasts the drain goes back to the queue."""
        project = self._project
        in_user_code.set(True)
        project.loop.set_exception_handler(_ignore_outages)
        tasks = [asyncio.create_task(self._fetch_forever()), asyncio.create_task(self._housekeeper.run_forever())]
        for task in tasks:
            task.add_done_callback(lambda _: stop.set())
        await stop.wait()

        self._is_stopping = True
        for task in tasks:
            task.cancel()
        await drain(project.settings.worker.drain_seconds, hurry, is_busy=lambda: bool(project.supervisor.roots))
        await project.supervisor.stop_all(Interrupted("The worker shut down."))
        ended, _ = await asyncio.wait(tasks, timeout=5)
        for task in ended:
            if not task.cancelled():
                task.result()  # If its failure is what stopped the worker, this raises it.

    async def _fetch_forever(self) -> None:
        """Fetches jobs. procrastinate gives up when the database goes away, so it is started again."""
        while not self._is_stopping:
            with suppress(ConnectorException):
                await self._fetch_while_connected()
            if not self._is_stopping:
                print("axon: The queue cannot be reached. Trying again.", file=sys.stderr, flush=True)
                await asyncio.sleep(1)

    async def _fetch_while_connected(self) -> None:
        connector = procrastinate.PsycopgConnector(
            conninfo=self._queue.database.conninfo,
            configure=_configure,
            min_size=1,
            max_size=3,
            timeout=5,
            reconnect_timeout=5,
        )
        app = procrastinate.App(connector=connector)
        app.task(name=TASK)(self._handle_job)
        async with app.open_async():
            retrying = asyncio.create_task(_retry_stalled_jobs(app))
            try:
                await app.run_worker_async(
                    concurrency=self._concurrency,
                    install_signal_handlers=False,
                    delete_jobs="always",
                    fetch_job_polling_interval=SWEEP_SECONDS,
                    update_heartbeat_interval=HEARTBEAT_SECONDS,
                    shutdown_graceful_timeout=0,
                )
            finally:
                retrying.cancel()

    async def _handle_job(self, run_id: str) -> None:
        """Starts a job's run once there is a slot for it, and waits for its end."""
        await self._slots.acquire()
        run = None
        try:
            if not self._is_stopping:
                with suppress(StoreError):  # It is still queued then, and gets another job.
                    run = Context().run(self._try_start, run_id)
        finally:
            if run is None:
                self._slots.release()
        if run is not None:
            run.done.add_done_callback(lambda _: self._slots.release())
            await run.wait()
            self._queue.enqueue_next(run.thread.id)

    def _try_start(self, run_id: str) -> BaseRun | None:
        """Takes a run's lock and starts it. None means that it is not to run here, and that the lock is not held."""
        release = self._project.log.locks.attempt(run_id)
        if release is None:
            return None
        try:
            return self._start_locked(run_id, release)
        except (AlreadyRunning, StoreError):  # It is still queued, and gets another job.
            release()
        except AxonError as error:
            release()
            log_error(f"Starting {run_id}", error)
        return None

    def _start_locked(self, run_id: str, release: Release) -> BaseRun | None:
        log = self._project.log
        if not queued_runs.is_ready(log, run_id):
            release()
            return None
        cancel = inbox.get(log, run_id)
        if cancel:  # Its last worker never saw the cancel.
            close_cancelled(log, run_id, by=cancel.value)
            release()
            return None
        return restart(self._project, run_id, release, ResumeOptions(context=UNATTENDED))


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(SHARED_SETTINGS)
    await connection.commit()


def _ignore_outages(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The loop's exception handler. It keeps quiet about procrastinate's lost connections and jobs taken over."""
    if not isinstance(context.get("exception"), ConnectorException):
        loop.default_exception_handler(context)


async def _retry_stalled_jobs(app: procrastinate.App) -> None:
    """Puts back the jobs of dead workers, which would otherwise stay in the table for ever."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        with suppress(ConnectorException):
            for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=STALLED_SECONDS):
                await app.job_manager.retry_job(job)
