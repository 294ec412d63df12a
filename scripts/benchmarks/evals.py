"""The CPU time of an eval's case, beside pydantic-evals with pydantic-ai. Both work on 20 cases at a time."""

import json
import subprocess
import sys
from collections import defaultdict
from statistics import median

from peers import LAUNCHER, QUIET, program

CASES = 2000
CHUNKS = 20
WORKLOADS = {"One request": 0, "A tool call and two requests": 1}


def compare(rounds, axon, project, environment):
    environment = environment | QUIET | {"BENCH_PROTOCOL": "chat"}
    tool = project / "src/tools/kit.py"
    source = tool.read_text()
    tool.write_text(f'@axon.tool(effect="none")\n{source}')  # An eval runs no tool that may write.
    case_file = project / "evals/work.jsonl"
    commands = {
        "Axon": [axon, "eval", "work", "-C", project, "--min=correct=1"],
        "pydantic-evals": [*program("pydantic-evals", "pydantic-ai"), case_file],
    }
    print(f"\n| CPU time, {CASES:,} cases | Axon | pydantic-evals | Axon's share |\n|---|---|---|---|")
    for title, calls in WORKLOADS.items():
        seconds = defaultdict(list)
        for _ in range(rounds):
            for count in (1, CASES):
                write_cases(case_file, count, calls)
                for name, command in commands.items():
                    seconds[name, count].append(cpu_seconds(command, environment))
        whole = [median(seconds[name, CASES]) for name in commands]
        start_up = [median(seconds[name, 1]) for name in commands]
        each = [(total - fixed) * 1000 / (CASES - 1) for total, fixed in zip(whole, start_up, strict=True)]
        for label, (own, peer), unit in (("a case", each, "ms"), ("the whole process", whole, "s")):
            print(f"| {title}: {label} | {own:.2f} {unit} | {peer:.2f} {unit} | {own / peer:.0%} |", flush=True)
    tool.write_text(source)


def write_cases(path, count, calls):
    reply = "".join(f"w{number} " for number in range(CHUNKS))
    rows = ({"id": f"c{n}", "input": f"calls={calls} chunks={CHUNKS} case={n}", "output": reply} for n in range(count))
    path.write_text("\n".join(map(json.dumps, rows)))


def cpu_seconds(command, environment):
    launched = [sys.executable, "-S", "-c", LAUNCHER, *command]
    printed = subprocess.check_output(launched, env=environment, stdin=subprocess.DEVNULL)
    return float(printed.split()[-2])
