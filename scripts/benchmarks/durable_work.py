"""The work that Axon and each durable peer does, with its checks and its timing.

A run counts from 0 to `steps`, and each step adds one. A program gives `main` a context manager that opens a store as
a `Contestant`. Its command line is one of these, where STORE is a folder for SQLite or the URL of a Postgres database:

    run STORE STEPS RUNS   times that many runs at once, after one to warm up
    crash STORE STEPS      makes that many steps, and ends the process abruptly within the next
    resume STORE STEPS     times opening the store, and finishing the run that crashed
"""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CRASHED = 42  # The exit status of `crash`.
WARM_UP_STEPS = 20
MODE = sys.argv[1]
STORE = sys.argv[2]
STEPS = int(sys.argv[3])
ON_POSTGRES = STORE.startswith("postgresql://")

executed = []


class Contestant(NamedTuple):
    """A library with its store open."""

    run: Callable[[int, int], list[int]]  # Given the steps and the number of runs, it returns each run's result.
    resume: Callable[[], int]
    ask: Callable[[str], object]  # The one value of a query, on a connection that stores the steps.


class Stopwatch:
    """The CPU time that this process and the Postgres server use from now on."""

    def __init__(self):
        self._server = server_seconds()
        self._client = time.process_time()

    def read(self):
        process = time.process_time()
        return {"client": process - self._client, "process": process, "server": server_seconds() - self._server}


def increment(count):
    """The body of every step."""
    if MODE == "crash" and count == STEPS:
        os._exit(CRASHED)
    executed.append(count)
    return count + 1


def server_seconds():
    """The CPU time of all of the server's processes, including those that have ended."""
    if not ON_POSTGRES:
        return 0
    postmaster = os.environ["POSTMASTER_PID"]
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = file.read_text().rpartition(")")[2].split()
            if postmaster in (file.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def describe_syncing(ask):
    if ON_POSTGRES:
        return ", ".join(f"`{name}={ask(f'SHOW {name}')}`" for name in ("synchronous_commit", "fsync"))
    level = ("off", "normal", "full", "extra")[ask("PRAGMA synchronous")]
    return f"`journal_mode={ask('PRAGMA journal_mode')}`, `synchronous={level}`"


def time_runs(open_store, runs):
    with open_store() as contestant:
        contestant.run(WARM_UP_STEPS, 1)
        executed.clear()
        stopwatch = Stopwatch()
        results = contestant.run(STEPS, runs)
        times = stopwatch.read()
        assert results == [STEPS] * runs, results
        assert Counter(executed) == dict.fromkeys(range(STEPS), runs), "A step ran twice, or not at all."
        return times | {"syncing": describe_syncing(contestant.ask)}


def time_resume(open_store):
    stopwatch = Stopwatch()  # DBOS resumes as it opens its store, so that is timed for all.
    with open_store() as contestant:
        result = contestant.resume()
        times = stopwatch.read()
        assert result == STEPS + 1, result
        assert executed == [STEPS], f"Only the step that crashed should run again, but {len(executed)} did."
        return times | {"syncing": describe_syncing(contestant.ask)}


def main(open_store):
    if MODE == "crash":
        with open_store() as contestant:
            contestant.run(STEPS + 1, 1)
    elif MODE == "resume":
        print(json.dumps(time_resume(open_store)))
    else:
        print(json.dumps(time_runs(open_store, runs=int(sys.argv[4]))))
