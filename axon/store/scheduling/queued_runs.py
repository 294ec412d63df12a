"""What the workers ask of the log about queued runs. It works on Postgres only."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from axon.store.log import Log

# The order of a thread's runs rests on the log, since a job may end before its run does.
_READY = """SELECT id FROM runs WHERE ended_ms IS NULL AND status = 'queued' AND NOT EXISTS (
    SELECT FROM runs other WHERE other.ended_ms IS NULL AND other.thread_id = runs.thread_id
    AND other.parent_id IS NULL AND (other.id < runs.id OR other.status != 'queued')
)"""
_HAS_NO_JOB = """NOT EXISTS (
    SELECT FROM procrastinate_jobs job WHERE job.status = 'todo' AND job.args ->> 'run_id' = runs.id
)"""


def has_job_tables(log: "Log") -> bool:
    return bool(log.query("SELECT to_regclass('procrastinate_jobs')::text")[0][0])


def is_ready(log: "Log", run_id: str) -> bool:
    """Whether the run is queued, and has no other ahead of it in its thread."""
    return any(log.query(f"{_READY} AND id = ?", run_id))


def ready_in_thread(log: "Log", thread_id: str) -> list[str]:
    return [id for (id,) in log.query(f"{_READY} AND thread_id = ?", thread_id)]


def ready_without_job(log: "Log") -> list[str]:
    return [id for (id,) in log.query(f"{_READY} AND {_HAS_NO_JOB} ORDER BY id LIMIT 500")]
