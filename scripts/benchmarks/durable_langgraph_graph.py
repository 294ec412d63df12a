"""The durable work in LangGraph, as a graph of one node that loops, with `durability="sync"`.

A graph resumes from its last state, so unlike the others it replays nothing.
"""

from contextlib import contextmanager
from typing import TypedDict

import durable_work as work
from durable_langgraph_store import ask, new_thread, open_saver
from langgraph.graph import END, START, StateGraph


class State(TypedDict):
    count: int
    steps: int


def increment(state):
    return {"count": work.increment(state["count"])}


def choose_next(state):
    return "increment" if state["count"] < state["steps"] else END


@contextmanager
def open_store():
    def run(steps, runs):
        configs = [new_thread() | {"max_concurrency": runs} for _ in range(runs)]
        states = graph.batch([{"count": 0, "steps": steps}] * runs, configs, durability="sync")
        return [state["count"] for state in states]

    def resume():
        return graph.invoke(None, new_thread(), durability="sync")["count"]

    builder = StateGraph(State)
    builder.add_node(increment)
    builder.add_edge(START, "increment")
    builder.add_conditional_edges("increment", choose_next)
    with open_saver() as saver:
        graph = builder.compile(checkpointer=saver)
        yield work.Contestant(run, resume, lambda query: ask(saver, query))


work.main(open_store)
