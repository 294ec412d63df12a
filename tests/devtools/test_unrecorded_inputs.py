"""What `axon doctor` says of the inputs that a durable script does not record."""

import re

from axon.devtools import doctor


async def warnings(project):
    async with project.open() as opened:
        diagnosis = await doctor.examine(opened)
    assert diagnosis.ok
    return [finding.message for finding in diagnosis.findings if finding.subject == "script main"]


async def test_each_use_outside_a_step_is_pointed_at(project):
    path = project.script(
        """
        import asyncio, random as chance, socket, time, uuid
        import httpx
        from datetime import datetime
        from pathlib import Path
        DURABLE = True
        began = time.time()  # wrong

        def stamp():
            return datetime.now().isoformat()  # wrong

        def load():
            return open("a").read()  # wrong

        class Ids:
            def next(self):
                return self._make()
            def _make(self):
                return uuid.uuid4()  # wrong

        async def main(source: Path = Path("a")):
            await axon.step("stamp", stamp)
            print(stamp(), Ids().next(), await asyncio.to_thread(load))
            await axon.step("early", print, chance.random())  # wrong
            chance.Random()  # wrong
            source.read_text()  # wrong
            folder = axon.root() / "data"
            (folder / "a").exists()  # wrong
            socket.socket()  # wrong
            async with httpx.AsyncClient() as client:
                await client.get("/")  # wrong
        """
    )
    wrong = [number for number, line in enumerate(path.read_text().splitlines(), 1) if line.endswith("# wrong")]

    found = await warnings(project)

    assert [int(re.match(r"src/scripts/main\.py:(\d+): ", message)[1]) for message in found] == wrong
    assert "time.time reads the clock outside a step" in found[0]


async def test_what_runs_only_in_a_step_raises_no_alarm(project):
    project.tool("def read_text(name: str) -> str: return name")
    project.script(
        """
        import random, time, uuid
        from functools import partial
        DURABLE = True

        def clock():
            return time.time()

        def stamp(label):
            return f"{label} {clock()}"

        async def once(function):
            return await axon.step("once", function)

        class Store:
            def get(self):
                return open("a").read()

        def shadowed(time):
            return time.time()

        async def main():
            await axon.step("now", time.time)
            await axon.step("id", lambda: uuid.uuid4().hex)
            await axon.step("stamp", partial(stamp, "a"))
            await axon.step("store", Store().get)
            await once(clock)
            later = lambda: random.random()
            await axon.step("later", later)
            print({}.get("a"), random.Random(7).random(), time.gmtime(0), shadowed(None))
            await axon.tools.kit.read_text("a")
        """
    )

    assert await warnings(project) == []


async def test_a_plain_script_may_read_the_clock(project):
    project.script("import time\nprint(time.time())")

    assert await warnings(project) == []


async def test_a_long_asyncio_timer_is_pointed_at(project):
    path = project.script("""
        import asyncio
        from asyncio import sleep
        DURABLE = True
        DAY = 24 * 60 * 60

        async def remind(case):
            await sleep(3 * DAY)  # wrong

        async def poll():
            await asyncio.sleep(600)

        async def main(delay: int):
            await asyncio.sleep(60)
            await asyncio.sleep(delay)
            await axon.sleep(DAY)
            await axon.step("poll", poll)
            await axon.map(remind, [1])
            await asyncio.wait_for(axon.receive("a"), timeout=61)  # wrong
            async with asyncio.timeout(DAY):  # wrong
                await axon.receive("a")
    """)
    wrong = [number for number, line in enumerate(path.read_text().splitlines(), 1) if line.endswith("# wrong")]
    messages = await warnings(project)
    assert [int(message.split(":")[1]) for message in messages] == wrong
    assert all("axon.sleep" in message for message in messages)


async def test_a_missing_notify_script_for_questions_is_a_fault(project):
    project.settings('[questions]\nnotify = "tell-me"')
    assert "tell-me" in project.axon("doctor", code=1).stdout
