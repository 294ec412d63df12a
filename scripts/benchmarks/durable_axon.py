"""The durable work in Axon, as a library. The run itself is project/src/scripts/count.py."""

import asyncio
import os
from contextlib import AsyncExitStack, contextmanager

import durable_work as work

from axon import Project, scripts

if work.ON_POSTGRES:
    import psycopg  # noqa: F401  The peers too import their driver before the timing starts.


@contextmanager
def open_store():
    if work.ON_POSTGRES:
        os.environ["AXON_DATABASE_URL"] = work.STORE
    project = Project(os.environ["BENCH_PROJECT"], state=None if work.ON_POSTGRES else work.STORE)

    async def run(steps, runs):
        results = await asyncio.gather(*(scripts.request("count", {"steps": steps}) for _ in range(runs)))
        return [result.output for result in results]

    async def resume():
        return (await project.resume(ask("SELECT id FROM runs"))).output

    def ask(query):
        return project.log.query(query)[0][0]

    with asyncio.Runner() as runner:
        cleanup = AsyncExitStack()
        runner.run(cleanup.enter_async_context(project))
        try:
            yield work.Contestant(lambda steps, runs: runner.run(run(steps, runs)), lambda: runner.run(resume()), ask)
        finally:
            runner.run(cleanup.aclose())


work.main(open_store)
