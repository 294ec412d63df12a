"""A worker: takes runs from the queue, and starts them or carries them on."""

import asyncio
import sys
from contextlib import suppress
from contextvars import Context
from typing import Any

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException

from axon.core.errors import AxonError, Interrupted, StoreError
from axon.runs.durable.recovery import close_cancelled
from axon.runs.run import BaseRun, error_entry
from axon.runs.scope import in_user_code
from axon.runtime import resume
from axon.runtime.approvals import UNATTENDED
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject
from axon.store import inbox, queries, queued_runs
from axon.store.backends.postgres import SHARED_SETTINGS
from axon.store.detached_writer import DetachedWriter
from axon.workers.housekeeping import SWEEP_SECONDS, Housekeeper
from axon.workers.queue import TASK, queue_of

HEARTBEAT_SECONDS = 2
STALLED_SECONDS = 10
MOST_INTERRUPTIONS = 20  # A run that kills its worker must not go on to kill them all for ever.


class Worker:
    def __init__(self, project: OpenProject, concurrency: int) -> None:
        self._project, self._queue, self._concurrency = project, queue_of(project), concurrency
        project.log.migrate()
        self._room = asyncio.Semaphore(concurrency)  # Runs outlast a restart of the loop that fetches jobs.
        self._sweep = Housekeeper(project, self._queue)

    async def work(self, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        """After `stop`, it takes no more. What has not ended when the drain has goes back to the queue."""
        project = self._project
        in_user_code.set(True)
        project.loop.set_exception_handler(_spare_outages)
        tasks = [asyncio.create_task(self._fetch()), asyncio.create_task(self._sweep.run_forever())]
        for task in tasks:
            task.add_done_callback(lambda _: stop.set())
        await stop.wait()
        self._concurrency = 0
        for task in tasks:
            task.cancel()
        deadline = project.loop.time() + project.settings.worker.drain_seconds
        while project.supervisor.roots and not hurry.is_set() and project.loop.time() < deadline:
            await asyncio.sleep(0.02)
        await project.supervisor.stop_all(Interrupted("The worker shut down."))
        for task in (await asyncio.wait(tasks, timeout=5))[0]:
            if not task.cancelled():
                task.result()

    async def _fetch(self) -> None:
        """procrastinate gives up when the database goes away, so it is started again."""
        while self._concurrency:
            connector = procrastinate.PsycopgConnector(
                conninfo=self._queue.database.conninfo,
                configure=_configure,
                min_size=1,
                max_size=3,
                timeout=5,
                reconnect_timeout=5,
            )
            app = procrastinate.App(connector=connector)
            app.task(name=TASK)(self._take)
            try:
                async with app.open_async():
                    rescuing = asyncio.create_task(_rescue(app))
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
                        rescuing.cancel()
            except ConnectorException:
                pass
            if self._concurrency:
                print("axon: The queue cannot be reached. Trying again.", file=sys.stderr, flush=True)
                await asyncio.sleep(1)

    async def _take(self, run_id: str) -> None:
        await self._room.acquire()
        run = None
        try:
            with suppress(StoreError):  # It is still queued then, and gets another job.
                run = Context().run(self._begin, run_id) if self._concurrency else None
        finally:
            if run:
                run.done.add_done_callback(lambda _: self._room.release())
            else:
                self._room.release()
        if run:
            await run.wait()
            self._queue.move_on(run.thread.id)

    def _begin(self, run_id: str) -> BaseRun | None:
        project, log = self._project, self._project.log
        if not (release := log.locks.attempt(run_id)):
            return None
        try:
            if not queued_runs.is_ready(log, run_id):
                return release()
            if cancel := inbox.get(log, run_id):
                close_cancelled(log, run_id, by=cancel.value)  # Its last worker never saw the cancel.
                return release()
            if queued_runs.interruptions(log, run_id) >= MOST_INTERRUPTIONS:
                raise AxonError(f"It was interrupted {MOST_INTERRUPTIONS} times. To try again: axon resume {run_id}")
            return resume.resume_locked(project, run_id, release, resume.ResumeOptions(context=UNATTENDED))
        except AxonError as error:
            try:
                if not isinstance(error, StoreError):
                    self._refuse(run_id, error)
            finally:
                release()
        return None

    def _refuse(self, run_id: str, error: AxonError) -> None:
        """It leaves the queue as failed, and can be resumed by hand once the cause is mended."""
        log = self._project.log
        saved, writer = (
            resume.read(self._project, run_id, reveal=False)[run_id],
            DetachedWriter.of(log, queries.run(log, run_id)),
        )
        assert saved.start
        writer.emit(saved.start)
        writer.emit(error_entry(error, saved.usage, saved.duration_ms, cut=True))
        writer.flush()
        log_error(f"Starting {run_id}", error)


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(SHARED_SETTINGS)
    await connection.commit()


def _spare_outages(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """procrastinate leaves the loop to report a lost connection, or a job that was taken over."""
    if not isinstance(context.get("exception"), ConnectorException):
        loop.default_exception_handler(context)


async def _rescue(app: procrastinate.App) -> None:
    """A dead worker's jobs would stay in the table for ever."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        with suppress(ConnectorException):
            for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=STALLED_SECONDS):
                await app.job_manager.retry_job(job)
