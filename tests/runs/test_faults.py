"""SIGKILL at random moments. scripts/faults runs the long form."""

import json
import os
import random
import time
from collections import Counter

import pytest

from tests.support.ledger import TOOLS
from tests.support.provider import call

pytestmark = pytest.mark.stores

KILLS, SEED = int(os.environ.get("AXON_FAULT_KILLS", 12)), int(os.environ.get("AXON_FAULT_SEED", 1))
JOBS = 12
SCRIPT = f"""
    import asyncio, uuid
    DURABLE = True

    async def main(batch: int):
        open("began", "w").close()
        jobs, done = iter(range({JOBS})), []
        async def worker():
            for number in jobs:
                job = f"{{batch}}-{{number}}-{{await axon.step('id', uuid.uuid4)}}"
                assert await look(job) == len(job)
                try:
                    done.append((await axon.request(job, fresh=True)).text if number % 3 == 0 else await pay(job))
                except axon.Rejected:
                    done.append(job)
        await asyncio.gather(worker(), worker(), worker())
        return sorted(done)
"""


def test_no_effect_happens_twice_and_no_entry_is_lost(project, model):
    project.settings('policy.allow = ["pay"]')
    project.tool(TOOLS)
    project.script(SCRIPT)
    ledger, began, chance = project.write("ledger", ""), project.root / "began", random.Random(SEED)

    def reply(body):
        job = body["messages"][0]["content"]
        return call("pay", job=job) if len(body["messages"]) == 1 else job

    def next_command(run):
        """What an operator would do: look in the ledger to see whether a call that was cut short took effect."""
        for approval in project.json("approvals"):
            return ["reject" if approval["args"]["job"] in ledger.read_text() else "approve", approval["id"]]
        return ["resume", run["id"]]

    model.always = reply
    kills, batch, seen, expected = 0, 0, set(), []
    while kills < KILLS:
        batch += 1
        command = ["run", "-s", "main", "--batch", batch]
        while True:
            began.unlink(missing_ok=True)
            process = project.spawn(*command, "--jsonl")
            if kills < KILLS:
                while not began.exists() and process.poll() is None:
                    time.sleep(0.001)
                time.sleep(chance.uniform(0, 0.35))
                process.kill()
            stdout, stderr = process.communicate()
            assert process.returncode in (0, 5, -9), stderr
            kills += process.returncode == -9
            entries = [json.loads(line) for line in stdout.split("\n")[:-1]]
            seen |= {entry["id"] for entry in entries if not entry["type"].endswith(":delta")}
            runs = project.json("runs", "--limit", 1000)
            if len(runs) == batch and runs[0]["status"] == "succeeded":
                break
            command = next_command(runs[0]) if len(runs) == batch else command
        ((output,),) = project.sql(
            "SELECT payload FROM entries WHERE run_id = ? AND type = 'pathway:complete'", runs[0]["id"]
        )
        expected += json.loads(output)["output"]

    assert Counter(ledger.read_text().split()) == Counter(expected) == Counter(set(expected))
    assert len(expected) == batch * JOBS
    assert seen <= {id for (id,) in project.sql("SELECT id FROM entries")}
    counts = Counter(project.types())
    assert counts["pathway:start"] == sum(counts[f"pathway:{end}"] for end in ("complete", "paused", "abort", "error"))
    project.axon("verify")
    asked = counts["capsule:decision"]
    print(f"\nSeed {SEED}: {kills} kills over {batch} runs, {len(expected)} effects, {asked} asked about.")
