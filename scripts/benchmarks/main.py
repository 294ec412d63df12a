"""Runs the benchmarks that are named, or all, and prints their results as Markdown."""

import argparse
import os
import platform
import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import catalog
import console
import durable
import evals
import hands
import https
import large
import peers
import resuming
import serving
import talking
import threads
import waits
import workers

HERE = Path(__file__).parent
OTHERS = {
    "catalog": catalog.measure,
    "console": console.measure,
    "serve": serving.measure,
    "resume": resuming.measure,
    "hands": hands.measure,
    "thread": talking.measure,
    "threads": threads.measure,
    "workers": workers.measure,
    "large": large.measure,
    "waits": waits.measure,
}


@contextmanager
def stage():
    """A copy of the project on the disk that the checkout is on, and the environment that leads to the provider."""
    with tempfile.TemporaryDirectory(dir=peers.ENVIRONMENTS) as scratch, https.provider(Path(scratch)) as environment:
        yield shutil.copytree(HERE / "project", Path(scratch) / "project"), environment


if __name__ == "__main__":
    names = [*peers.WORKLOADS, "durable", "evals", *OTHERS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", choices=[[], *names], metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=5, help="of each comparison")
    parser.add_argument("--protocol", action="append", choices=peers.PROTOCOLS, help="compare on this one, not on all")
    parser.add_argument("--only", action="append", choices=peers.PEERS, help="compare with this peer, not with all")
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the first protocol's comparisons there, as SVG"
    )
    options = parser.parse_args()
    names = options.names or names
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    print(f"CPython {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores\n")
    with stage() as (project, environment):
        if compared := [name for name in names if name in peers.WORKLOADS]:
            for number, protocol in enumerate(options.protocol or peers.PROTOCOLS):
                contest = peers.Contest(protocol, project, environment, options.only)
                contest.compare(compared, options.rounds, chart_file=None if number else options.chart)
        if "durable" in names:
            durable.compare(options.rounds, project, environment)
        if "evals" in names:
            evals.compare(options.rounds, peers.AXON, project, environment)
        for name in filter(OTHERS.__contains__, names):
            OTHERS[name](peers.AXON, project, environment)
