"""Tells the runs and threads of evals from real ones, and finds the real runs that can be replayed."""

from collections.abc import Iterator

from axon.store.formats.rows import AFTER_ALL_IDS
from axon.store.log import Log

# Conditions on a row of `runs`, and on one of `threads`. A thread's first run says whose it is.
IS_EVAL_RUN = "EXISTS (SELECT 1 FROM evals WHERE evals.run_id = runs.root_id)"
IS_WHOLE_EVAL = "id IN (SELECT run_id FROM evals WHERE part_of IS NULL)"
IS_EVAL_THREAD = (
    "EXISTS (SELECT 1 FROM evals WHERE evals.run_id ="
    " (SELECT root_id FROM runs WHERE runs.thread_id = threads.id ORDER BY runs.id LIMIT 1))"
)


def has_run(log: Log, run_id: str) -> bool:
    return any(log.query(f"SELECT 1 FROM runs WHERE id = ? AND {IS_EVAL_RUN}", run_id))


def has_thread(log: Log, thread_id: str, principal: str) -> bool:
    log.flush()
    return any(
        log.query(f"SELECT 1 FROM threads WHERE id = ? AND principal = ? AND {IS_EVAL_THREAD}", thread_id, principal)
    )


def has_message_before(log: Log, thread_id: str, seq: int) -> bool:
    """Whether a thread had any history by that entry."""
    return log.first_entry("thread_id = ? AND seq < ? AND +type = 'user:message'", thread_id, seq) is not None


def finished_real_runs(log: Log, kind: str, name: str) -> Iterator[str]:
    """The ids of the runs of a script or an agent that have come to an end of their own, the newest first."""
    sql = (
        "SELECT id FROM runs WHERE kind = ? AND name = ? AND status IN ('succeeded', 'failed', 'rejected')"
        f" AND NOT {IS_EVAL_RUN} AND (SELECT kind FROM runs root WHERE root.id = runs.root_id) != 'fork'"
        " AND id < ? ORDER BY id DESC"
    )
    return (id for (id,) in log.scan(sql, (kind, name), AFTER_ALL_IDS, key_column=0))


def real_run_names(log: Log) -> list[str]:
    """The scripts and agents that have had a real run."""
    sql = f"SELECT DISTINCT name FROM runs WHERE kind IN ('script', 'turn') AND NOT {IS_EVAL_RUN} ORDER BY name"
    return [name for (name,) in log.query(sql)]
