"""The durable work in LangGraph, as a graph of one node that loops, with `durability="sync"`.

The functional API does not give the same guarantee: it stores a task's result in the background, and does not wait.
A graph resumes from its last state, so unlike the others it replays nothing.
"""

from contextlib import contextmanager
from itertools import count
from typing import TypedDict

import durable_work as work
from langgraph.graph import END, START, StateGraph

if work.ON_POSTGRES:
    from langgraph.checkpoint.postgres import PostgresSaver
else:
    from langgraph.checkpoint.sqlite import SqliteSaver

thread_ids = count()


class State(TypedDict):
    count: int
    steps: int


def increment(state):
    return {"count": work.increment(state["count"])}


def choose_next(state):
    return "increment" if state["count"] < state["steps"] else END


def new_thread():
    """The configuration of a process's next run. The first is the same in each process, which a resume relies on."""
    return {"configurable": {"thread_id": str(next(thread_ids))}, "recursion_limit": 1_000_000}


@contextmanager
def open_saver():
    if work.ON_POSTGRES:
        with PostgresSaver.from_conn_string(work.STORE) as saver:
            yield saver
    else:
        with SqliteSaver.from_conn_string(f"{work.STORE}/langgraph.sqlite") as saver:
            saver.conn.execute("PRAGMA synchronous = NORMAL")  # As Axon does.
            yield saver


@contextmanager
def open_store():
    def run(steps, runs):
        configs = [new_thread() | {"max_concurrency": runs} for _ in range(runs)]
        states = graph.batch([{"count": 0, "steps": steps}] * runs, configs, durability="sync")
        return [state["count"] for state in states]

    def resume():
        return graph.invoke(None, new_thread(), durability="sync")["count"]

    def ask(query):
        row = saver.conn.execute(query).fetchone()
        (value,) = row.values() if work.ON_POSTGRES else row
        return value

    builder = StateGraph(State)
    builder.add_node(increment)
    builder.add_edge(START, "increment")
    builder.add_conditional_edges("increment", choose_next)
    with open_saver() as saver:
        saver.setup()
        graph = builder.compile(checkpointer=saver)
        yield work.Contestant(run, resume, ask)


work.main(open_store)
