"""What the two LangGraph programs share: the store, and the naming of runs."""

from contextlib import contextmanager
from itertools import count

import durable_work as work

if work.ON_POSTGRES:
    from langgraph.checkpoint.postgres import PostgresSaver
else:
    from langgraph.checkpoint.sqlite import SqliteSaver

thread_ids = count()


def new_thread():
    """The configuration of a process's next run. The first is the same in each process, which a resume relies on."""
    return {"configurable": {"thread_id": str(next(thread_ids))}, "recursion_limit": 1_000_000}


@contextmanager
def open_saver():
    if work.ON_POSTGRES:
        with PostgresSaver.from_conn_string(work.STORE) as saver:
            saver.setup()
            yield saver
    else:
        with SqliteSaver.from_conn_string(f"{work.STORE}/langgraph.sqlite") as saver:
            saver.conn.execute("PRAGMA synchronous = NORMAL")  # As Axon does.
            saver.setup()
            yield saver


def ask(saver, query):
    """The one value of a query."""
    with saver.lock:
        row = saver.conn.execute(query).fetchone()
    (value,) = row.values() if work.ON_POSTGRES else row
    return value
