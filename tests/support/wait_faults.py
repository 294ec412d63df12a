"""The processes that the test of waits under SIGKILL starts: `python -P wait_faults.py ROLE [NUMBER ...]`.

Each runs in the project's folder, and prints a line once it is ready.
"""

import asyncio
import sys
from contextlib import suppress

import axon

PER_RUN = 10  # How many events each durable script sends or takes.
PAUSE_SECONDS = 0.02

SENDER = f"""
    import asyncio
    DURABLE = True

    async def main(first: int):
        await axon.receive(f"go/{{first}}")
        for number in range(first, first + {PER_RUN}):
            await axon.send("job", number)
            await asyncio.sleep({PAUSE_SECONDS})
"""
RECEIVER = """
    import asyncio, time
    DURABLE = True

    async def by_deadline():
        try:
            return await axon.receive("job", int, deadline=0.05)
        except axon.DeadlinePassed:
            return await axon.receive("job", int)

    async def by_race():
        receiving = asyncio.create_task(axon.receive("job", int))
        timer = asyncio.create_task(axon.sleep(0.05))
        await asyncio.wait([receiving, timer], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        if receiving.done():
            return receiving.result()
        receiving.cancel()
        return await axon.receive("job", int)

    async def main(sleeps: list[float]):
        taken, late_by = [], []
        for seconds in sleeps:
            ways = [lambda: axon.receive("job", int), by_deadline, by_race]
            taken.append(await ways[len(taken) % 3]())
            began = await axon.step("now", time.time)
            await axon.sleep(seconds)
            late_by.append(await axon.step("now", time.time) - began - seconds)
        return {"taken": taken, "late_by": late_by}
"""


async def send(project, first, end):
    """Sends the events from `first` on, and prints the number of each once that is acknowledged.

    Half of them come from here with a key, and half from durable scripts that have none.
    """
    for number in range(first, end):
        if number // PER_RUN % 2:
            await axon.send("job", number, key=str(number))
            await asyncio.sleep(PAUSE_SECONDS)
        elif number % PER_RUN == 0:
            with suppress(axon.Parked):
                await project.send(f"go/{number}", key="once")
        print(number, flush=True)


async def receive(project):
    """Does what cron and an operator would: wakes the runs that are due, and resumes those that lost their process."""

    async def resume(run_id):
        with suppress(axon.Parked, axon.Conflict):
            await project.resume(run_id)

    while True:
        stopped = project.log.query("SELECT id FROM runs WHERE status IN ('running', 'interrupted', 'failed')")
        await asyncio.gather(project.resume_due(), *(resume(id) for (id,) in stopped[:PER_RUN]))
        await asyncio.sleep(0.1)


async def main(role, *numbers):
    async with axon.Project(".") as project:
        print("ready", flush=True)
        await {"send": send, "receive": receive}[role](project, *map(int, numbers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
