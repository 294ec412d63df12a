"""The queue, on procrastinate. A job only tells a worker to look at a run: the log says what there is to do."""

import logging
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError, StoreError
from axon.runs.spec import RunSpec
from axon.runtime.open_project import OpenProject
from axon.runtime.unattended.in_place import enqueue_or_requeue
from axon.store.log import Log
from axon.store.scheduling import queued_runs

if TYPE_CHECKING:
    from axon.store.backends.postgres import Postgres

TASK = "axon.run"


class Queue:
    """The sending side of the queue: it records runs as queued, and makes a job for each."""

    def __init__(self, project: OpenProject) -> None:
        if not project.is_shared:
            raise ConfigError("The queue needs Postgres. Set AXON_DATABASE_URL to postgresql://USER:PASSWORD@HOST/DB.")
        import procrastinate

        logging.getLogger("procrastinate").addHandler(logging.NullHandler())
        logging.getLogger("psycopg").addHandler(logging.NullHandler())
        self._project = project
        self._app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector())
        self._log.migrate()
        if not queued_runs.has_job_tables(self._log):
            self._create_job_tables()

    def _create_job_tables(self) -> None:
        with self._log.locks.blocking("open"):
            if not queued_runs.has_job_tables(self._log):  # Another process may have made them meanwhile.
                self.database.run_script(self._app.schema_manager.get_schema())

    @property
    def _log(self) -> Log:
        return self._project.log

    @property
    def database(self) -> "Postgres":
        return cast("Postgres", self._log.database)

    def submit(self, spec: RunSpec, launch: LaunchOptions) -> str:
        """Queues a run, or the interrupted one that takes its place, and returns its id."""
        run_id = enqueue_or_requeue(self._project, spec, launch)
        self._defer(run_id)
        return run_id

    def requeue_orphans(self) -> None:
        """Gives a job to each run that could start and has none, as when its worker has died. A spare does no harm."""
        for run_id in queued_runs.ready_without_job(self._log):
            self._defer(run_id, priority=1)

    def enqueue_next(self, thread_id: str) -> None:
        """Gives a job to the thread's next run, which would otherwise wait for `requeue_orphans`."""
        with suppress(StoreError):
            for run_id in queued_runs.ready_in_thread(self._log, thread_id):
                self._defer(run_id)

    def _defer(self, run_id: str, priority: int = 0) -> None:
        """Makes a job for a run."""
        from procrastinate.exceptions import ConnectorException

        with suppress(ConnectorException, StoreError):  # The run is in the log, so `requeue_orphans` will find it.
            task = self._app.configure_task(TASK, priority=priority, connection=self.database.connection)
            task.defer(run_id=run_id)


@lru_cache(maxsize=1)
def queue_of(project: OpenProject) -> Queue:
    """The open project's queue, which is made at first use."""
    return Queue(project)
