"""The durable work in DBOS, as a sync workflow: an async one hands each query to a thread, which costs more."""

from contextlib import contextmanager

import durable_work as work
from dbos import DBOS
from sqlalchemy import Engine, event

increment = DBOS.step()(work.increment)


@DBOS.workflow()
def count_to(steps):
    count = 0
    for _ in range(steps):
        count = increment(count)
    return count


@event.listens_for(Engine, "connect")
def sync_as_axon_does(connection, _):
    if not work.ON_POSTGRES:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")


def run(steps, runs):
    handles = [DBOS.start_workflow(count_to, steps) for _ in range(runs)]
    return [handle.get_result() for handle in handles]


def resume():
    """Waits for the workflow that `DBOS.launch` has recovered."""
    (workflow,) = DBOS.list_workflows(load_input=False, load_output=False)
    return DBOS.retrieve_workflow(workflow.workflow_id).get_result(polling_interval_sec=0.25)


@contextmanager
def open_store():
    url = work.STORE if work.ON_POSTGRES else f"sqlite:///{work.STORE}/dbos.sqlite"
    dbos = DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    def ask(query):
        with dbos._sys_db.engine.connect() as connection:  # DBOS has no public way to its own connections.
            return connection.exec_driver_sql(query).scalar()

    DBOS.launch()
    try:
        yield work.Contestant(run, resume, ask)
    finally:
        DBOS.destroy()


work.main(open_store)
