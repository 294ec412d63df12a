"""The built-in tools beside the programs that they stand for, and what code mode saves."""

import json
import subprocess
import sysconfig
import time
from itertools import cycle
from pathlib import Path

from https import request_sizes


def measure(axon, project, environment):
    # Real source text: the start of each of the standard library's files, over and over.
    texts = cycle([path.read_bytes()[:8000] for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))])
    tree = project.parent / "tree"
    for number in range(10_000):
        (folder := tree / f"p{number // 1000}/m{number // 20}").mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.py").write_bytes(next(texts) + b"\nneedle_x = 1\n" * (number % 500 == 0))
    time.sleep(2)  # The sandbox looks again at every folder that has only just changed.
    print(flush=True)
    subprocess.run([axon, "run", "-C", project, "-s", "hands", "--workdir", tree], env=environment, check=True)

    request_sizes(environment)
    for mode, agent in (("tools", "default"), ("code", "coder")):
        command = [axon, "run", "-C", project, agent, "-p", "calls=50 chunks=1", "--no-stdin", "--json"]
        calls = json.loads(subprocess.check_output(command, env=environment))["tool_call_details"]
        assert sum(call["name"] == "add" and not call["is_error"] for call in calls) == 50
        sent = request_sizes(environment)
        print(f"50 dependent calls with mode = {mode!r}: {len(sent)} requests, {sum(sent):,} bytes sent.")
