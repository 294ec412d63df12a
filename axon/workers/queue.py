"""The queue, on procrastinate. A job only tells a worker to look at a run: the log says what there is to do."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError, StoreError
from axon.runs.run import RunSpec
from axon.runtime.project import Project

if TYPE_CHECKING:
    from axon.store.backends.postgres import Postgres

TASK = "axon.run"
# The order of a thread's runs rests on the log, since a job may end before its run does.
READY = """
SELECT id FROM runs WHERE ended_ms IS NULL AND status = 'queued' AND NOT EXISTS (
    SELECT FROM runs other WHERE other.ended_ms IS NULL AND other.thread_id = runs.thread_id
    AND other.parent_id IS NULL AND (other.id < runs.id OR other.status != 'queued')
)"""
_JOBLESS = f"""{READY} AND NOT EXISTS (
    SELECT FROM procrastinate_jobs job WHERE job.status = 'todo' AND job.args ->> 'run_id' = runs.id
) ORDER BY id LIMIT 500"""


class Queue:
    def __init__(self, project: Project) -> None:
        if not project.is_shared:
            raise ConfigError("The queue needs Postgres. Set AXON_DATABASE_URL to postgresql://USER:PASSWORD@HOST/DB.")
        self.database: Postgres = project.log.database  # type: ignore[assignment]
        import procrastinate

        logging.getLogger("procrastinate").addHandler(logging.NullHandler())
        logging.getLogger("psycopg").addHandler(logging.NullHandler())
        self._project, self._log = project, project.log
        self._app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector())
        if not self._is_made():
            with self._log.locks.blocking("open"):
                if not self._is_made():
                    self.database.run_script(self._app.schema_manager.get_schema())

    @classmethod
    def of(cls, project: Project) -> "Queue":
        if "queue" not in (known := vars(project.log)):
            known["queue"] = cls(project)
        queue: Queue = known["queue"]
        return queue

    def _is_made(self) -> bool:
        return bool(self._log.query("SELECT to_regclass('procrastinate_jobs')::text")[0][0])

    def submit(self, spec: RunSpec, launch: LaunchOptions) -> str:
        self._defer(run_id := self._project.runs.enqueue(spec, launch))
        return run_id

    def mend(self) -> None:
        """Gives a job to each run that could start and has none, as when its worker has died. A spare does no harm."""
        for (run_id,) in self._log.query(_JOBLESS):
            self._defer(run_id, priority=1)

    def move_on(self, thread_id: str) -> None:
        """Spares the thread's next run the wait for `mend`."""
        with suppress(StoreError):
            for (run_id,) in self._log.query(f"{READY} AND thread_id = ?", thread_id):
                self._defer(run_id)

    def _defer(self, run_id: str, priority: int = 0) -> None:
        from procrastinate.exceptions import ConnectorException

        with suppress(ConnectorException, StoreError):  # The run is in the log, so `mend` will find it.
            self._app.configure_task(TASK, priority=priority, connection=self.database.connection).defer(run_id=run_id)
