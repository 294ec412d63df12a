"""The parts of the benchmark `waits` that run in a process which has the project open. It prints JSON."""

import asyncio
import json
import os
import sys
import time
from statistics import median

import axon
from axon.core.ids import Clock, new_id, now_ms
from axon.core.settings import Schedule
from axon.workers.schedules import CronJob

ROUNDS = 9
DAY_MS = 86_400_000
SIZES = {
    "plain_map": (100, 2_000, 20_000),
    "durable_map": (100, 2_000, 20_000),
    "sleeps_in_turn": (100, 1_000, 5_000),
    "sleeps_at_once": (100, 1_000, 5_000),
}


async def park(script, **args):
    """Runs a script, and gives the id of its run if that parks."""
    try:
        await axon.scripts.request(script, args)
    except axon.Parked as parked:
        return parked.run_id
    return None


async def originals(project):
    """Parks one run of each kind, and stores one event."""
    await project.send("unwanted", {"text": "Hello"})
    return {
        "timer": await park("timer"),
        "event": await park("event", name="first-reply"),
        "approval": await park("approval"),
    }


async def send(project):
    """Parks a run, sends its event, and leaves it to the server. It gives the run's id and the time of sending."""
    name = new_id("reply")
    run_id = await park("event", name=name)
    sent_ms = now_ms()
    await axon.send(name)
    return run_id, sent_ms


def cpu_clock(project):
    """A clock of this process's CPU seconds, and those of its Postgres backend."""
    if not project.is_shared:
        return time.process_time
    ((pid,),) = project.log.query("SELECT pg_backend_pid()")
    return lambda: time.process_time() + cpu_seconds(pid)


def cpu_seconds(pid):
    """The CPU time of all of a process's threads, to the nanosecond."""
    total = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{thread}/schedstat") as file:
            total += int(file.read().split()[0])
    return total / 1e9


async def operations(project):
    """The CPU milliseconds of each operation that must not depend on how many runs are parked."""
    clock = cpu_clock(project)
    job = CronJob(project, Schedule(script="alone", cron="* * * * * *"))
    job.fire(None)

    async def tick():
        Clock.ahead_ms += 1000
        job.fire(None)
        (run,) = project.supervisor.roots
        await run.wait()

    async def park_and_wake():
        name = new_id("reply")
        await park("event", name=name)
        assert await project.send(name)

    attempts = {
        "Send an event that no run waits for": lambda: project.send(new_id("unwanted")),
        "Park a run, and wake it with an event": park_and_wake,
        "Run an `EXCLUSIVE` script": lambda: axon.scripts.request("alone"),
        "Fire a schedule, and run its script": tick,
    }
    found = {}
    for title, attempt in attempts.items():
        times = []
        for _ in range(ROUNDS):
            before = clock()
            await attempt()
            times.append((clock() - before) * 1000)
        found[title] = median(times)
    return found


async def growth(project):
    """The CPU microseconds for each item or sleep of one run, at each size, and those of its resume."""
    clock = cpu_clock(project)
    found = {}
    for script, sizes in SIZES.items():
        for count in (1, *sizes):  # The first warms up.
            before = clock()
            run_id = await park(script, count=count)
            found.setdefault(script, {})[count] = (clock() - before) / count * 1e6
            if run_id:
                Clock.ahead_ms += 2 * DAY_MS
                before = clock()
                outcome = (await project.resume_due())[run_id]
                assert not isinstance(outcome, BaseException), outcome
                found.setdefault(f"{script}, resumed", {})[count] = (clock() - before) / count * 1e6
    return {title: list(times.items())[1:] for title, times in found.items()}


async def main(part):
    async with axon.Project() as project:
        print(json.dumps(await part(project)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (originals, send, operations, growth)}
    asyncio.run(main(parts[sys.argv[1]]))
