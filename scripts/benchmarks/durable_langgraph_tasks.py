"""The durable work in LangGraph's functional API: plain code whose tasks are replayed, as in Axon and DBOS.

It stores a task's result in the background, even with `durability="sync"`, so a crash can lose the last few. The
program therefore lets the writes finish before it crashes.
"""

import time
from contextlib import contextmanager

import durable_work as work
from durable_langgraph_store import ask, new_thread, open_saver
from langgraph.func import entrypoint, task

SETTLE_SECONDS = 0.5


@contextmanager
def open_store():
    def wait_until_stored():
        stored = None
        while stored != (stored := ask(saver, f"SELECT count(*) FROM {table}")):
            time.sleep(SETTLE_SECONDS)

    @task
    def increment(count):
        if work.MODE == "crash" and count == work.STEPS:
            wait_until_stored()
        return work.increment(count)

    def count_to(steps):
        count = 0
        for _ in range(steps):
            count = increment(count).result()
        return count

    def run(steps, runs):
        configs = [new_thread() | {"max_concurrency": max(runs, 2)} for _ in range(runs)]
        return workflow.batch([steps] * runs, configs, durability="sync")

    def resume():
        return workflow.invoke(None, new_thread(), durability="sync")

    table = "checkpoint_writes" if work.ON_POSTGRES else "writes"
    with open_saver() as saver:
        workflow = entrypoint(checkpointer=saver)(count_to)
        yield work.Contestant(run, resume, lambda query: ask(saver, query))


work.main(open_store)
