"""Runs a second for 1, 2 and 4 workers, on a real Postgres that syncs each commit."""

import os
import subprocess
import sys
import time
from pathlib import Path

from serving import cpu_seconds

sys.path.append(str(Path(__file__).parents[2]))
from tests.support import postgres

RUNS = 600
SUBMIT = """
import asyncio, sys, axon
from axon.runtime.open_project import current_project
from axon.runtime.start_turn import prepare_turn
from axon.workers.queue import queue_of

async def main():
    async with axon.Project(sys.argv[1]):
        project = current_project()
        for _ in range(int(sys.argv[2])):
            turn = prepare_turn(project, "calls=0 chunks=20 pace=50 tag=w", None, {})
            queue_of(project).submit(turn.spec(), project.launch)

asyncio.run(main())
"""
SPAN = """
SELECT count(*), max(ms) - (SELECT min(ms) FROM entries WHERE type = 'pathway:start')
FROM entries WHERE type = 'pathway:complete'
"""


def measure(axon, project, environment):
    if not postgres.PROGRAMS:
        return print("\nPostgres is not installed, so the workers are not timed.")
    print("\n| Workers | Runs at a time, each | Runs a second | A worker's CPU for a run | The machine's CPU |")
    print("|---|---|---|---|---|")
    with postgres.Cluster(durable=True) as cluster:
        for count, each in [(1, 20), (2, 20), (4, 20), (1, 200), (2, 200), (4, 200)]:
            with cluster.database() as url:
                rate, cpu, busy = _one(axon, project, environment | {"AXON_DATABASE_URL": url}, count, each)
            print(f"| {count} | {each} | {rate:.0f} | {cpu * 1000:.1f} ms | {busy:.0%} |", flush=True)
    return None


def _one(axon, project, environment, count, each):
    runs = RUNS * (5 if each > 20 else 1)
    subprocess.run([Path(axon).with_name("python"), "-c", SUBMIT, project, str(runs)], env=environment, check=True)
    command = [axon, "worker", "-C", project, f"--concurrency={each}"]
    workers = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) for _ in range(count)]
    try:
        for worker in workers:
            worker.stderr.readline()
        before, idle, began = sum(cpu_seconds(each.pid) for each in workers), _idle_seconds(), time.monotonic()
        while (found := postgres.sql(environment["AXON_DATABASE_URL"], SPAN)[0])[0] < runs:
            time.sleep(0.5)
        busy = 1 - (_idle_seconds() - idle) / (time.monotonic() - began) / os.cpu_count()
        return runs / found[1] * 1000, (sum(cpu_seconds(each.pid) for each in workers) - before) / runs, busy
    finally:
        for worker in workers:
            worker.terminate()
            worker.communicate()


def _idle_seconds():
    return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")
