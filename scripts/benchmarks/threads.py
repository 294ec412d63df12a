"""Listing, forking and deleting a thread, in a small log and in one of a million entries."""

import asyncio
import json
import sqlite3
import subprocess
import time
from collections import defaultdict
from contextlib import closing
from statistics import median

import large
import serving

ROUNDS = 15
FEWEST_THREADS = 100  # Enough for a full page of the list, after all that are deleted.


async def time_in_process():
    import axon

    times = defaultdict(list)

    async def timed(name, call):
        began = time.perf_counter()
        await call
        times[f"axon.threads.{name}"].append((time.perf_counter() - began) * 1000)

    async with axon.Project():
        for number in range(ROUNDS):
            thread = f"t{number}"
            await timed("list()", axon.threads.list())
            await timed("messages(thread)", axon.threads.messages(thread))
            await timed("fork(thread)", axon.threads.fork(thread))
            await timed("delete(thread)", axon.threads.delete(thread))
    print(json.dumps({name: median(each) for name, each in times.items()}))


def time_all(axon, root, environment):
    with closing(sqlite3.connect(root / ".agent/axon.db")) as db:
        ((count,),) = db.execute("SELECT count(*) FROM entries")
    found = json.loads(subprocess.check_output([axon.with_name("python"), __file__], cwd=root))
    names = (f"t{number}" for number in range(ROUNDS, FEWEST_THREADS))
    with serving.started([axon, "serve", "-C", root, "--port=0"], environment) as (url, _):
        threads = f"{url}/_axon/threads"
        requests = {
            "GET /_axon/threads": lambda: large.fetch(threads),
            "POST /_axon/threads/{id}/fork": lambda: large.fetch(f"{threads}/{next(names)}/fork", method="POST"),
            "DELETE /_axon/threads/{id}": lambda: large.fetch(f"{threads}/{next(names)}", method="DELETE"),
        }
        found |= {name: large.took(ROUNDS, request) for name, request in requests.items()}
    erase = [axon, "-C", root, "erase", "--principal", "nobody"]
    found["axon erase"] = large.took(1, subprocess.run, erase, check=True, stdout=subprocess.DEVNULL)
    return count, found


def measure(axon, project, environment, most_threads=20_000):
    roots = [large.filled(axon, project, f"threads-{count}", count) for count in (FEWEST_THREADS, most_threads)]
    (few, small), (many, big) = (time_all(axon, root, environment) for root in roots)
    print(f"\n| Wall time, ms | {few:,} entries | {many:,} entries |\n|---|---|---|")
    for name in small:
        print(f"| `{name}` | {small[name]:,.1f} | {big[name]:,.1f} |", flush=True)


if __name__ == "__main__":
    asyncio.run(time_in_process())
