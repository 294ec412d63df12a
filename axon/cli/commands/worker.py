"""`axon worker`: runs what is queued, and fires the schedules."""

import asyncio
import sys
from argparse import Namespace

from axon.catalog.config import require_project
from axon.cli.terminal.output import Output
from axon.core.errors import AxonError
from axon.runs.debugging.setup import setup as debugging
from axon.runtime.project import Project
from axon.workers.queue import queue_of
from axon.workers.shutdown import exit_within, on_signals


def main(options: Namespace) -> int:
    output = Output(options)
    debugging.is_unattended = True
    try:
        with asyncio.Runner() as runner:
            runner.run(_work(options, output))
            exit_within(2, 0)
    except AxonError as error:
        return output.fail(error)
    return 0


async def _work(options: Namespace, output: Output) -> None:
    async with Project(require_project(options.project), model=options.model) as project:
        output.redact = project.secrets.redact
        queue_of(project)  # This raises a clear error if the log is not in Postgres, whose driver is imported next.
        from axon.workers.worker import Worker

        settings = project.settings.worker
        concurrency = options.concurrency or settings.concurrency
        worker = Worker(project, concurrency)
        stop, hurry = on_signals(settings.drain_seconds)
        print(f"Working for {project.root}, on {concurrency} runs at a time.", file=sys.stderr, flush=True)
        await worker.work(stop, hurry)
