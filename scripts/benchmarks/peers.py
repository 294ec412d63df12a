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
ENOUGH_SECONDS = 5  # One that has used this much CPU time on a workload sits out its later rounds.

# A process's peak memory starts at its parent's, so the parent must be small.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(status))
"""


class Protocol(NamedTuple):
    title: str
    model: str  # As Axon names it.
    peers: tuple[str, ...] = PEERS


PROTOCOLS = {
    "chat": Protocol("Chat Completions", "openai/gpt-4.1-mini"),
    "responses": Protocol("Responses", "openai/responses/gpt-4.1-mini"),
    # openai-agents has no client of its own for it.
    "messages": Protocol("Messages", "anthropic/claude-sonnet-4-6", ("axio", "agno", "pydantic-ai")),
}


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


class Contest:
    """The comparisons on one protocol. `only` names the peers that take part, and leaves out Axon's variants."""

    def __init__(self, protocol, project, environment, only=None):
        self.protocol = PROTOCOLS[protocol]
        self.environment = environment | QUIET | {"BENCH_PROTOCOL": protocol}
        self.peers = [name for name in self.protocol.peers if not only or name in only]
        self.has_variants = protocol == "chat" and not only
        self.project = self._copy(project, protocol)
        self.declared = self._copy(project, f"{protocol}-declared")
        tool = self.declared / "src/tools/kit.py"
        tool.write_text(f'@axon.tool(effect="none")\n{tool.read_text()}')

    def compare(self, names, rounds, chart_file):
        results = {work: self.medians(work, rounds) for work in map(WORKLOADS.get, names)}
        print(f"### {self.protocol.title}\n")
        report(results, chart_file)

    def medians(self, work, rounds):
        """Each contestant's time, in the workload's unit, and its peak megabytes."""
        samples = defaultdict(list)
        for _ in range(rounds):
            for name, command in self.commands(work).items():
                if name in ("Axon", "axio") or sum(each[2] for each in samples[name]) < ENOUGH_SECONDS:
                    samples[name].append(measure(command, self.environment, work))
        return {
            name: (median(each[0] for each in taken) * work.scale, median(each[1] for each in taken))
            for name, taken in samples.items()
        }

    def commands(self, work):
        if work.pace is not None:
            serve = [AXON, "serve", "-C", self.project, "--port=0"]
            return {"Axon": serve, "axio": [*program("axio", "axio"), "serve"]}
        run = [AXON, "run", "-C", self.project]
        found = {"Axon": [*run, "-s", "work"], **{name: program(name, name) for name in self.peers}}
        if self.has_variants:
            found['Axon, `effect="none"`'] = [AXON, "run", "-C", self.declared, "-s", "work"]
            found["Axon through litellm"] = [*run, "--model=moonshot/moonshot-v1-128k", "-s", "work"]
            found["Bare PycURL"] = program("nothing", "axon")
        flags = [f"--{name}={getattr(work, name)}" for name in ("calls", "chunks", "turns", "warm")]
        return {name: [*command, *flags] for name, command in found.items()}

    def _copy(self, project, name):
        """A copy of the project, whose model speaks the protocol."""
        copy = shutil.copytree(project, project.with_name(name))
        settings = copy / "axon.toml"
        settings.write_text(settings.read_text().replace(PROTOCOLS["chat"].model, self.protocol.model))
        return copy


def program(name, environment):
    return [ENVIRONMENTS / environment / "bin/python", HERE / f"with_{name.replace('-', '_')}.py"]


def measure(command, environment, work):
    """The CPU seconds of the work, peak megabytes, and the CPU seconds of the whole process."""
    if work.pace is not None:
        seconds, megabytes = serving.cost(command, environment, work.turns, work.chunks, work.pace)
        return seconds, megabytes, seconds
    command = [sys.executable, "-S", "-c", LAUNCHER, *command]
    printed = subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL)
    seconds, whole, kilobytes = map(float, printed.split())
    return seconds if work.warm else whole, kilobytes / 1024, whole


def report(results, chart_file):
    contestants = list(dict.fromkeys(name for found in results.values() for name in found))

    def table(title, columns, cell):
        print(f"| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
        for work, found in results.items():
            if any(cells := [cell(work, found, name) for name in columns]):
                print(f"| {work.title} | {' | '.join(cells)} |")
        print(flush=True)

    def time(work, found, name):
        if name == "Lead":
            times = [found[peer][0] for peer in PEERS if peer in found]
            return f"{min(times) / found['Axon'][0]:.2f}\u00d7" if times else ""
        return f"{chart.rounded(found[name][0])} {work.unit}" if name in found else ""

    main = [name for name in contestants if name in ("Axon", *PEERS)]
    table("CPU time", [*main, "Lead"], time)
    if variants := [name for name in contestants if name not in main]:
        table("CPU time", variants, time)
    table("Peak MB", contestants, lambda _, found, name: f"{found[name][1]:.0f}" if name in found else "")
    if chart_file:
        panels = {(w.title, w.unit): {n: found[n][0] for n in main if n in found} for w, found in results.items()}
        chart_file.write_text(chart.draw(panels))
