"""SIGKILL at random moments for senders, receivers and servers. scripts/faults runs the long form."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import axon
from tests.support import wait_faults
from tests.support.paths import AXON
from tests.support.wait_faults import PER_RUN

pytestmark = pytest.mark.stores

RUNS = int(os.environ.get("AXON_FAULT_EVENTS", 20)) // PER_RUN
EVENTS = RUNS * PER_RUN
SEED = int(os.environ.get("AXON_FAULT_SEED", 1))
IS_LONG = "AXON_FAULT_EVENTS" in os.environ
PARKING_SECONDS = 11  # Only the long form has time for a sleep that parks its run.
LONGEST_SLEEP_SECONDS = 0.15 if IS_LONG else 0.03
LONGEST_LIFE = 3 if IS_LONG else 1  # In the time that the process took to start, so that a busy machine gets on too.
LIFE_GROWTH = 1 if IS_LONG else 1.2  # With each kill, so that short lives cannot keep the short form from its end.
PATIENCE_SECONDS = 60 + EVENTS


class Killer:
    """Starts each kind of process again and again, and kills it at a random moment after it is ready."""

    def __init__(self, project):
        self.project = project
        self.kills = Counter()
        self.finished = threading.Event()

    def live_once(self, role, command, ready, chance):
        """Returns the lines that the process printed after it was ready."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        began = time.monotonic()
        with subprocess.Popen(list(map(str, command)), cwd=self.project.root, text=True, **pipes) as process:
            if any(ready in line for line in process.stdout):
                longest_seconds = (time.monotonic() - began) * LONGEST_LIFE * LIFE_GROWTH ** self.kills[role]
                self.finished.wait(chance.uniform(0, longest_seconds))
            process.kill()
            said = process.stdout.read()
        assert process.returncode in (0, -signal.SIGKILL), said
        self.kills[role] += process.returncode != 0
        return said.split("\n")[:-1]

    def senders(self):
        """Each sends again what the last had no acknowledgement of."""
        chance = random.Random(f"{SEED} senders")
        first = 0
        while first < EVENTS and not self.finished.is_set():
            command = [sys.executable, "-P", wait_faults.__file__, "send", first, EVENTS]
            first += sum(line.isdigit() for line in self.live_once("senders", command, "ready", chance))

    def receivers(self):
        self._keep_alive("receivers", [sys.executable, "-P", wait_faults.__file__, "receive"], "ready")

    def servers(self):
        self._keep_alive("servers", [AXON, "serve", "--port", 0], "bearer token")

    def _keep_alive(self, role, command, ready):
        chance = random.Random(f"{SEED} {role}")
        while not self.finished.is_set():
            self.live_once(role, command, ready, chance)


async def park_all(project):
    chance = random.Random(SEED)
    requests = [("sender", {"first": first}) for first in range(0, EVENTS, 2 * PER_RUN)]
    for _ in range(RUNS):
        sleeps = [chance.uniform(0, LONGEST_SLEEP_SECONDS) for _ in range(PER_RUN)]
        if IS_LONG:
            sleeps[chance.randrange(PER_RUN)] = PARKING_SECONDS
        requests.append(("receiver", {"sleeps": sleeps}))
    async with project.open():
        outcomes = await asyncio.gather(*(axon.scripts.request(*each) for each in requests), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {axon.Parked}


def run_to_the_end(project):
    """Returns how many processes of each kind were killed."""
    killer = Killer(project)
    deadline = time.monotonic() + PATIENCE_SECONDS
    with ThreadPoolExecutor() as pool:
        roles = [pool.submit(role) for role in (killer.senders, killer.receivers, killer.servers)]
        try:
            while unfinished := project.sql("SELECT id, status FROM runs WHERE status != 'succeeded'"):
                assert time.monotonic() < deadline, f"these runs never ended: {unfinished}"
                for role in roles:
                    if role.done():
                        role.result()
                time.sleep(LONGEST_SLEEP_SECONDS * 3)
        finally:
            killer.finished.set()
    return dict(killer.kills)


def entries(project, kind):
    rows = project.sql("SELECT id, ms, payload FROM entries WHERE type = ?", kind)
    return [json.loads(payload) | {"id": id, "ms": ms} for id, ms, payload in rows]


def test_each_event_is_taken_once_and_each_timer_fires_once_on_time(project, store):
    project.script(wait_faults.SENDER, name="sender")
    project.script(wait_faults.RECEIVER, name="receiver")
    asyncio.run(park_all(project))

    kills = run_to_the_end(project)

    outputs = [end["output"] for end in entries(project, "pathway:complete") if end["output"]]
    assert sorted(number for output in outputs for number in output["taken"]) == list(range(EVENTS))
    assert project.sql("SELECT status, count(*) FROM events WHERE name = 'job' GROUP BY status") == [("taken", EVENTS)]
    late_by = [seconds for output in outputs for seconds in output["late_by"]]
    assert min(late_by) >= 0
    starts = {start["id"]: start for start in entries(project, "wait:start")}
    ends = entries(project, "wait:end")
    assert Counter(end["wait_id"] for end in ends if end["wait_id"]) == Counter(list(starts))
    fired = [end for end in ends if not (end.get("cancelled") or end.get("event_id"))]
    assert [end for end in fired if end["ms"] < starts[end["wait_id"]]["due_ms"]] == []
    assert [end["error"] for end in entries(project, "pathway:error") if "times in a row" not in end["error"]] == []
    project.axon("verify")
    print(
        f"\nSeed {SEED}, {store}: {EVENTS} events taken once, and {len(fired)} timers and deadlines fired once, "
        f"the latest sleep {max(late_by):.1f} s late. Kills: {kills}, "
        f"which cut {len(entries(project, 'pathway:abort'))} runs short."
    )
