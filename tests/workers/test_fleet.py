"""Two servers and three workers, under random kills and a crash of Postgres. scripts/faults runs the long form."""

import os
import random
import subprocess
import time
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from tests.support import postgres
from tests.support.ledger import TOOLS

RUNS = int(os.environ.get("AXON_FLEET_RUNS", 60))
SEED = int(os.environ.get("AXON_FAULT_SEED", 1))
SCRIPT = """
    import asyncio
    DURABLE = True

    async def main(job: str):
        await look(job)
        await asyncio.sleep(0.3)
        text = (await axon.request(job, model="mock")).text
        for part in "ab":
            try:
                await pay(text + part)
            except axon.Rejected:
                pass
            await asyncio.sleep(0.3)
        return text
"""


@pytest.mark.sqlite  # It starts a server of its own, which it may crash.
@pytest.mark.timeout(120 + RUNS)
def test_no_run_is_lost_and_no_effect_happens_twice(project, cluster, monkeypatch):
    project.settings("""
        policy.allow = ["pay"]
        server.rate = "100000/minute"
        worker.concurrency = 10
    """)
    project.tool(TOOLS)
    project.script(SCRIPT)
    ledger = project.write("ledger", "")
    chance = random.Random(SEED)

    def insist(method, path, **options):
        """As a client would, with either server."""
        while True:
            with suppress(httpx.TransportError):
                if (response := chance.choice(servers).request(method, path, **options)).status_code < 500:
                    return response.json()
            time.sleep(0.1)

    def start_worker():
        return project.spawn("worker", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    with postgres.Cluster(durable=True) as own, own.database() as url:
        monkeypatch.setenv("AXON_DATABASE_URL", url)
        servers = [project.serve(), project.serve()]
        workers = [start_worker() for _ in range(3)]
        for number in range(RUNS):
            body = {"script": "main", "args": {"job": f"{number}-"}, "queue": True}
            insist("POST", "/_axon/runs", json=body, headers={"Idempotency-Key": str(number)})
        kills = 0
        has_crashed = False
        while left := project.sql("SELECT count(*) FROM runs WHERE parent_id IS NULL AND status != 'succeeded'")[0][0]:
            time.sleep(chance.uniform(0.2, 1.5))
            if left > RUNS // 10:
                workers[at := chance.randrange(3)].kill()
                workers[at], kills = start_worker(), kills + 1
            if left < RUNS * 0.9 and not has_crashed:
                own.stop()
                own.start()
                has_crashed = True
            # What an operator would do: look in the ledger to see whether a call that was cut short took effect.
            for approval in insist("GET", "/_axon/approvals")["items"]:
                verb = "reject" if approval["args"]["job"] in ledger.read_text().split() else "approve"
                insist("POST", f"/_axon/approvals/{approval['id']}/{verb}", json={"wait": False})
        assert Counter(ledger.read_text().split()) == Counter(f"{n}-{part}" for n in range(RUNS) for part in "ab")
        assert project.sql("SELECT count(*) FROM runs WHERE parent_id IS NULL") == [(RUNS,)]
        assert has_crashed
        project.axon("verify")
        counts = Counter(project.types())
        assert counts["pathway:start"] == sum(
            counts[f"pathway:{end}"] for end in ("complete", "paused", "abort", "error")
        )
        for server in servers:
            server.close()
    print(
        f"\nSeed {SEED}: {RUNS} runs, {kills} kills, {counts['pathway:abort']} cut, {counts['capsule:decision']} asked."
    )
