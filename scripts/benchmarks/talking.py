"""What a turn costs at the start and at the end of a thread of 2,000 turns, in a window of 8,000 tokens."""

import json
import resource
import subprocess
from statistics import median

from https import request_sizes


def measure(axon, project, environment):
    def run(*words):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        printed = subprocess.check_output([axon, "run", "-C", project, *words], env=environment)
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000, printed

    def cold(thread):
        return run("narrow", "-p", "calls=0 chunks=40", "--no-stdin", "--thread", thread)[0]

    request_sizes(environment)
    first, last = json.loads(run("-s", "talk", "--thread=long", "--turns=2000", "--sample=200")[1])
    start, end = map(median, zip(*[(cold(f"new-{number}"), cold("long")) for number in range(9)], strict=True))
    print("\n| CPU time of a turn | At the start | After 2,000 turns |\n|---|---|---|")
    print(f"| In a running process, the mean of 200 | {first:.2f} ms | {last:.2f} ms |")
    print(f"| As a new `axon run --thread` | {start:.0f} ms | {end:.0f} ms |")
    print(f"\nThe largest request had {max(request_sizes(environment)):,} bytes.", flush=True)
