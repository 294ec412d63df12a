"""Durable scripts beside DBOS and LangGraph, on SQLite and on Postgres. durable_work.py says what each one does."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from chart import rounded
from peers import ENVIRONMENTS, HERE

sys.path.append(str(Path(__file__).parents[2]))
from tests.support import postgres

PEERS = ("DBOS", "LangGraph tasks", "LangGraph graph")
CONTESTANTS = ("Axon", *PEERS)
STEPS = 1_000
RUNS = 200
STEPS_OF_EACH_RUN = 5
RECORDED_STEPS = 10_000
CRASHED = 42  # The exit status of a program that crashed as it was told to.
ENOUGH_SECONDS_A_ROUND = 1  # A peer sits out once it has used this much CPU time for each round that is asked for.


class Sample(NamedTuple):
    """What one process reported. The times are CPU seconds."""

    client: float  # Of the timed work.
    process: float  # From the start of the process to the end of that work.
    server: float
    syncing: str


class SQLite:
    """Makes stores that are folders."""

    title = "SQLite"

    def __init__(self, parent):
        self._parent = parent
        self.environment = {}

    @contextmanager
    def store(self, copy_of=None):
        with tempfile.TemporaryDirectory(dir=self._parent) as folder:
            if copy_of:
                shutil.copytree(copy_of, folder, dirs_exist_ok=True)
            yield folder

    store_for_recording = store


class Postgres:
    """Makes stores that are databases on one server."""

    title = "Postgres"

    def __init__(self, cluster, home):
        self._cluster = cluster
        self._home = home  # An empty database, to send commands from.
        ((lines,),) = postgres.sql(home, "SELECT pg_read_file('postmaster.pid')")
        self.environment = {"POSTMASTER_PID": lines.split()[0]}

    @contextmanager
    def store(self, copy_of=None):
        with self._cluster.database() as url:
            if copy_of:
                postgres.sql(self._home, f"DROP DATABASE {_name(url)}")
                postgres.sql(self._home, f"CREATE DATABASE {_name(url)} TEMPLATE {_name(copy_of)}")
                postgres.sql(url, "VACUUM ANALYZE")  # Otherwise the server may do this while it is being timed.
            yield url

    @contextmanager
    def store_for_recording(self):
        """A store that does not wait for the disk. Its copies do, since they do not inherit the setting."""
        with self.store() as url:
            postgres.sql(self._home, f"ALTER DATABASE {_name(url)} SET synchronous_commit = off")
            yield url


def _name(url):
    return url.rpartition("/")[2]


def execute(name, words, environment, status=0):
    """Runs a contestant's program, and returns what it printed."""
    python = ENVIRONMENTS / ("durable" if name in PEERS else "axon") / "bin/python"
    command = [python, HERE / f"durable_{name.lower().replace(' ', '_')}.py", *map(str, words)]
    process = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if process.returncode != status:
        sys.exit(f"{name} ended with status {process.returncode} in: {' '.join(map(str, command))}")
    return process.stdout


def take_samples(backend, rounds, environment, mode, *sizes, recordings=None):
    """Each contestant's samples of one workload. They take turns, each time with a new process and store."""
    samples = defaultdict(list)
    for _ in range(rounds):
        for name in CONTESTANTS:
            used = sum(sample.process + sample.server for sample in samples[name])
            if name in PEERS and used > ENOUGH_SECONDS_A_ROUND * rounds:
                continue
            with backend.store(copy_of=recordings[name] if recordings else None) as store:
                printed = execute(name, [mode, store, *sizes], environment)
            samples[name].append(Sample(**json.loads(printed)))
    return samples


@contextmanager
def record_crashes(backend, environment):
    """For each contestant, a store with a run that crashed. This is not timed, so they work side by side."""
    with ExitStack() as cleanup:
        stores = {name: cleanup.enter_context(backend.store_for_recording()) for name in CONTESTANTS}

        def record(name):
            execute(name, ["crash", stores[name], RECORDED_STEPS], environment, status=CRASHED)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(record, reversed(CONTESTANTS)))
        yield stores


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def lead(times):
    return f"{min(times[peer] for peer in PEERS) / times['Axon']:.2f}\u00d7"


def print_times(backend, title, samples, *, per=1, whole_process=False):
    """Prints the medians in milliseconds. On Postgres, the server's stand beside the client's."""
    client = {}
    server = {}
    for name, taken in samples.items():
        client[name] = median(each.process if whole_process else each.client for each in taken) * 1000 / per
        server[name] = median(each.server for each in taken) * 1000 / per
    if isinstance(backend, Postgres):
        cells = [f"{rounded(client[name])} + {rounded(server[name])} ms" for name in CONTESTANTS]
        both = {name: client[name] + server[name] for name in CONTESTANTS}
        print_row(title, *cells, f"{lead(client)}, or {lead(both)} with the server")
    else:
        print_row(title, *(f"{rounded(client[name])} ms" for name in CONTESTANTS), lead(client))


def compare_on(backend, rounds, environment):
    environment = environment | backend.environment
    whose = ", client + server" if isinstance(backend, Postgres) else ""
    print_row(f"CPU time on {backend.title}{whose}", *CONTESTANTS, "Lead over the best")
    print("|---" * (len(CONTESTANTS) + 2) + "|")

    steps = take_samples(backend, rounds, environment, "run", STEPS, 1)
    print_times(backend, f"A step, of {STEPS:,}", steps, per=STEPS)

    runs = take_samples(backend, rounds, environment, "run", STEPS_OF_EACH_RUN, RUNS)
    print_times(backend, f"{RUNS} runs at once, each of {STEPS_OF_EACH_RUN} steps", runs)

    with record_crashes(backend, environment) as recordings:
        resumes = take_samples(backend, rounds, environment, "resume", RECORDED_STEPS, recordings=recordings)
    print_times(backend, f"A resume after {RECORDED_STEPS:,} steps", resumes)
    print_times(backend, "The same, with the start of the process", resumes, whole_process=True)

    syncing = [{sample.syncing for sample in steps[name] + runs[name] + resumes[name]} for name in CONTESTANTS]
    print_row("Syncing", *(" or ".join(sorted(found)) for found in syncing), "")
    print()


def compare(rounds, project, environment):
    environment = environment | {"BENCH_PROJECT": str(project), "LANGSMITH_TRACING": "false"}
    compare_on(SQLite(project.parent), rounds, environment)
    if not postgres.PROGRAMS:
        print("Postgres is not installed, so durable runs are not timed on it.")
        return
    with postgres.Cluster(durable=True) as cluster, cluster.database() as home:
        compare_on(Postgres(cluster, home), rounds, environment)
