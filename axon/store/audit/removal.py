"""Removes threads from the log, and finds what must go with a thread that is deleted."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from axon.core.ids import lineage, root_of
from axon.store import attachments, chats
from axon.store.log import Log

IDS_PER_QUERY = 500
_TABLES_BY_RUN = ("waits", "requests", "lock_holders", "progress", "derived_runs", "evals")
_RUNS_OF_THREAD = "run_id IN (SELECT id FROM runs WHERE thread_id = ?)"
_IS_NAMELESS = "name IS NULL AND NOT EXISTS (SELECT 1 FROM versions WHERE chat_id = threads.id)"


def remove_thread(log: Log, thread_id: str) -> None:
    """Removes a thread, and all that indexes it. The transaction has its id and `attachments.LOCK` as keys."""
    released = "status = 'new', run_id = NULL, wait_id = NULL"
    log.write(f"UPDATE events SET {released} WHERE status = 'reserved' AND {_RUNS_OF_THREAD}", thread_id)
    of_its_trees = "root_id IN (SELECT root_id FROM runs WHERE thread_id = ?)"  # The inbox has no index by run.
    log.write(f"DELETE FROM inbox WHERE {of_its_trees} AND {_RUNS_OF_THREAD}", thread_id, thread_id)
    for table in _TABLES_BY_RUN:
        log.write(f"DELETE FROM {table} WHERE {_RUNS_OF_THREAD}", thread_id)
    attachments.drop_references(log.database, thread_id)
    log.write("DELETE FROM entries WHERE thread_id = ?", thread_id)
    log.write("DELETE FROM runs WHERE thread_id = ?", thread_id)
    log.write("DELETE FROM versions WHERE thread_id = ?", thread_id)
    log.write("DELETE FROM titles WHERE chat_id = ?", thread_id)
    log.write("DELETE FROM threads WHERE id = ?", thread_id)


def withdraw_messages(log: Log, thread_ids: Collection[str]) -> None:
    """Takes all the messages that wait for those threads out of the inbox, at once."""
    busy = _column(log, "SELECT thread_id FROM inbox WHERE thread_id IN ({}) AND kind = 'message'", thread_ids)
    for id in busy:
        with log.transaction(id):
            log.write("DELETE FROM inbox WHERE thread_id = ? AND kind = 'message'", id)


class Removal(Struct, frozen=True):
    """The threads and the runs that a deletion removes."""

    threads: set[str]
    runs: set[str]

    @property
    def roots(self) -> set[str]:
        """The root of each tree that loses a run. One that is not among `runs` stays, in a thread of its own."""
        return set(map(root_of, self.runs))


def plan(log: Log, thread_ids: Iterable[str], spared_thread: str | None = None) -> Removal:
    """What goes with those threads: their versions, the scripts that only served them, and their child threads.

    Another conversation never goes, even if it shares a run with them. `spared_thread` counts as one.
    """
    chosen = _with_versions(log, _column(log, "SELECT id FROM threads WHERE id IN ({})", set(thread_ids)))
    own = _with_children(log, chosen)
    serving = {id for id in _script_threads(log, chosen) - own.threads - {spared_thread} if _only_serves(log, id, own)}
    return _with_children(log, chosen | serving) if serving else own


def statuses(log: Log, run_ids: Collection[str]) -> dict[str, str]:
    return dict(_rows(log, "SELECT id, status FROM runs WHERE id IN ({})", run_ids))


def with_artifacts(log: Log, thread_ids: Collection[str]) -> set[str]:
    """The threads in which a turn has had an artifacts folder."""
    sql = "SELECT DISTINCT thread_id FROM entries WHERE thread_id IN ({}) AND +type = 'thread:artifacts'"
    return _column(log, sql, thread_ids)


def _with_versions(log: Log, thread_ids: set[str]) -> set[str]:
    chat_of = dict(_rows(log, "SELECT thread_id, chat_id FROM versions WHERE thread_id IN ({})", thread_ids))
    chat_ids = {chat_of.get(id, id) for id in thread_ids}
    return {version for chat_id in chat_ids for version in chats.versions(log, chat_id)}


def _with_children(log: Log, thread_ids: set[str]) -> Removal:
    """Adds each nameless thread that has only runs below theirs, and the threads of the runs that are about theirs."""
    threads: set[str] = set()
    runs: set[str] = set()
    added = thread_ids
    while added:
        threads |= added
        added_runs = _runs_in(log, added)
        runs |= added_runs
        candidates = _nameless(log, _threads_of_trees(log, added_runs) - threads)
        rows = _rows(log, "SELECT thread_id, id FROM runs WHERE thread_id IN ({})", candidates)
        independent = {thread_id for thread_id, run_id in rows if runs.isdisjoint(lineage(run_id))}
        derived = _column(log, "SELECT run_id FROM derived_runs WHERE source_id IN ({})", added_runs)
        derived |= _replays_of(log, added_runs)
        added = ((candidates - independent) | _threads_of_runs(log, derived)) - threads
    return Removal(threads, runs)


def _replays_of(log: Log, run_ids: set[str]) -> set[str]:
    """The replays of the runs above those too, since each has a copy of all that was below."""
    sql = "SELECT run_id FROM derived_runs WHERE source_id IN ({}) AND run_id IN (SELECT run_id FROM evals)"
    return _column(log, sql, {above for id in run_ids for above in lineage(id)})


def _script_threads(log: Log, thread_ids: set[str]) -> set[str]:
    """The nameless threads with no turn, in which scripts began that went on in those threads.

    A child thread has none: to delete one item of a batch is not to delete the batch.
    """
    with_root_run = _column(log, "SELECT thread_id FROM runs WHERE thread_id IN ({}) AND parent_id IS NULL", thread_ids)
    conversations = (thread_ids - _nameless(log, thread_ids)) | with_root_run
    roots = set(map(root_of, _runs_in(log, conversations)))
    candidates = _nameless(log, _threads_of_runs(log, roots) - thread_ids)
    sql = "SELECT thread_id FROM runs WHERE thread_id IN ({}) AND kind IN ('turn', 'fork')"
    return candidates - _column(log, sql, candidates)


def _only_serves(log: Log, script_thread: str, removal: Removal) -> bool:
    """Whether a thread's scripts have worked nowhere but in their own child threads, and in those that go."""
    own = _with_children(log, {script_thread})
    return _threads_of_trees(log, own.runs) - own.threads <= removal.threads


def _nameless(log: Log, thread_ids: set[str]) -> set[str]:
    return _column(log, f"SELECT id FROM threads WHERE id IN ({{}}) AND {_IS_NAMELESS}", thread_ids)


def _runs_in(log: Log, thread_ids: set[str]) -> set[str]:
    return _column(log, "SELECT id FROM runs WHERE thread_id IN ({})", thread_ids)


def _threads_of_runs(log: Log, run_ids: set[str]) -> set[str]:
    return _column(log, "SELECT thread_id FROM runs WHERE id IN ({})", run_ids)


def _threads_of_trees(log: Log, run_ids: set[str]) -> set[str]:
    return _column(log, "SELECT DISTINCT thread_id FROM entries WHERE root_id IN ({})", set(map(root_of, run_ids)))


def _column(log: Log, sql: str, ids: Collection[str]) -> set[str]:
    return {value for (value,) in _rows(log, sql, ids)}


def _rows(log: Log, sql: str, ids: Collection[str]) -> list[Any]:
    """The rows of a query whose `{}` stands for any number of ids."""
    listed = list(ids)
    rows = []
    for start in range(0, len(listed), IDS_PER_QUERY):
        some = listed[start : start + IDS_PER_QUERY]
        rows += log.query(sql.format(",".join("?" * len(some))), *some)
    return rows
