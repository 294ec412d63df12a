"""Axon beside its peers, in turn, on the same work."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import chart
import serving

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parents[1] / ".bench"
AXON = ENVIRONMENTS / "axon/bin/axon"
PEERS = ("axio", "agno", "pydantic-ai", "openai-agents")
QUIET = {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "AGNO_TELEMETRY": "false"}
ENOUGH_SECONDS = 20  # One that has used this much CPU time on a workload sits out its later rounds.

# A process's peak memory starts at its parent's, so the parent must be small.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(status))
"""


class Workload(NamedTuple):
    title: str
    unit: str
    scale: float  # From seconds to the unit.
    calls: int = 0
    chunks: int = 1
    turns: int = 1
    warm: int = 1  # With 0, the whole process is timed.
    pace: int | None = None  # With one, the turns are chat streams, whose chunks come that many ms apart.


WORKLOADS = {
    "cold": Workload("Cold process", "ms", 1e3, calls=1, chunks=10, warm=0),
    "steps50": Workload("A step, of 50", "ms", 1e3 / 50, calls=50),
    "steps500": Workload("A step, of 500", "ms", 1e3 / 500, calls=500),
    "chunks": Workload("A chunk, of 20,000", "µs", 1e6 / 20_000, chunks=20_000),
    "turns": Workload("200 turns at once", "ms", 1e3, calls=1, chunks=100, turns=200),
    "streams": Workload("A chat stream", "ms", 1e3 / 400, chunks=100, turns=400, pace=0),
    "paced": Workload("A paced chat stream", "ms", 1e3 / 100, chunks=100, turns=100, pace=10),
}


def commands(work, project):
    def program(name, environment):
        return [ENVIRONMENTS / environment / "bin/python", HERE / f"with_{name.replace('-', '_')}.py"]

    if work.pace is not None:
        return {"Axon": [AXON, "serve", "-C", project, "--port=0"], "axio": [*program("axio", "axio"), "serve"]}
    found = {
        "Axon": [AXON, "run", "-C", project, "-s", "work"],
        **{name: program(name, name) for name in PEERS},
        'Axon, `effect="none"`': [AXON, "run", "-C", project.with_name("declared"), "-s", "work"],
        "Axon through litellm": [AXON, "run", "-C", project, "--model=moonshot/moonshot-v1-8k", "-s", "work"],
        "Bare aiohttp": program("nothing", "axon"),
    }
    flags = [f"--{name}={getattr(work, name)}" for name in ("calls", "chunks", "turns", "warm")]
    return {name: [*command, *flags] for name, command in found.items()}


def measure(command, environment, work):
    """The CPU seconds of the work, peak megabytes, and the CPU seconds of the whole process."""
    if work.pace is not None:
        seconds, megabytes = serving.cost(command, environment, work.turns, work.chunks, work.pace)
        return seconds, megabytes, seconds
    command = [sys.executable, "-S", "-c", LAUNCHER, *command]
    printed = subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL)
    seconds, whole, kilobytes = map(float, printed.split())
    return seconds if work.warm else whole, kilobytes / 1024, whole


def medians(work, rounds, project, environment):
    """Each contestant's time, in the workload's unit, and its peak megabytes."""
    samples = defaultdict(list)
    for _ in range(rounds):
        for name, command in commands(work, project).items():
            if name in ("Axon", "axio") or sum(each[2] for each in samples[name]) < ENOUGH_SECONDS:
                samples[name].append(measure(command, environment, work))
    return {
        name: (median(each[0] for each in taken) * work.scale, median(each[1] for each in taken))
        for name, taken in samples.items()
    }


def compare(names, rounds, project, environment, chart_file):
    tool = shutil.copytree(project, project.with_name("declared")) / "src/tools/kit.py"
    tool.write_text(f'@axon.tool(effect="none")\n{tool.read_text()}')
    results = {work: medians(work, rounds, project, environment | QUIET) for work in map(WORKLOADS.get, names)}
    contestants = list(dict.fromkeys(name for found in results.values() for name in found))

    def table(title, columns, cell):
        print(f"| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
        for work, found in results.items():
            if any(cells := [cell(work, found, name) for name in columns]):
                print(f"| {work.title} | {' | '.join(cells)} |")
        print(flush=True)

    def time(work, found, name):
        if name == "Lead":
            return f"{min(found[peer][0] for peer in PEERS if peer in found) / found['Axon'][0]:.2f}\u00d7"
        return f"{chart.rounded(found[name][0])} {work.unit}" if name in found else ""

    main = [name for name in contestants if name in ("Axon", *PEERS)]
    table("CPU time", [*main, "Lead"], time)
    if variants := [name for name in contestants if name not in main]:
        table("CPU time", variants, time)
    table("Peak MB", contestants, lambda _, found, name: f"{found[name][1]:.0f}" if name in found else "")
    if chart_file:
        panels = {(w.title, w.unit): {n: found[n][0] for n in main if n in found} for w, found in results.items()}
        chart_file.write_text(chart.draw(panels))
