"""A durable script's timers and streams, across a stop."""

import pytest

from tests.support.approvals import TOOLS, effects, park
from tests.support.processes import wait_until
from tests.support.provider import DROP, STALL, Response, delta, frame


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.write("effects", "")


def test_a_replay_does_not_sleep_again_whatever_the_length(project):
    project.script("""
        import asyncio, os
        DURABLE = True
        await asyncio.sleep(3600 if os.path.exists("later") else 0.01)
        await send("ann")
    """)
    (id,) = park(project, "run", "-s", "main")
    project.write("later", "")
    project.axon("approve", id)
    assert effects(project) == ["ann"]


def test_an_interrupted_sleep_keeps_its_deadline(project):
    project.script("""
        import asyncio, os, time
        DURABLE = True
        began = await axon.step("now", time.time)
        await asyncio.gather(asyncio.sleep(3600 if os.path.exists("later") else 3), send("ann"))
        print(time.time() - began >= 3)
    """)
    (id,) = park(project, "run", "-s", "main")
    project.write("later", "")
    assert project.axon("approve", id).stdout == "True\n"


def test_the_wait_for_an_approval_does_not_use_up_a_timeout(project):
    project.script("""
        import asyncio, time
        DURABLE = True
        time.sleep(1.1)
        async with asyncio.timeout(1):
            print(await send("ann"))
    """)
    (id,) = park(project, "run", "-s", "main")
    assert project.axon("approve", id).stdout == "ann\n"


def test_sleeps_may_be_added_and_removed_while_a_run_is_parked(project):
    project.script("import asyncio\nDURABLE = True\nawait asyncio.sleep(0.01)\nawait slow()\nawait send('ann')")
    (id,) = park(project, "run", "-s", "main")
    project.script("import asyncio\nDURABLE = True\nawait slow()\nawait asyncio.sleep(3600)\nawait send('ann')")
    project.axon("approve", id)
    assert effects(project) == ["slow", "ann"]


def test_a_task_that_polls_by_sleeping_lets_the_run_park(project):
    project.script("""
        import asyncio
        DURABLE = True
        sending = asyncio.create_task(send("ann"))
        while not sending.done():
            await asyncio.sleep(0.002)
    """)
    project.axon("approve", *park(project, "run", "-s", "main"))
    assert effects(project) == ["ann"]


def test_a_reply_that_was_cut_off_is_read_afresh(project, model):
    project.script("""
        DURABLE = True
        seen = ""
        async for entry in axon.stream("Count"):
            if entry.type == "axon:agent:message:delta":
                seen += entry.payload.content
                open("reading", "w").close()
        print(seen)
    """)
    model.replies(Response([frame(delta(content="uno ")), STALL]), "one two")
    process = project.spawn("run", "-s", "main")
    wait_until((project.root / "reading").exists)
    process.terminate()
    process.wait()
    assert project.axon("resume", project.json("runs")[0]["id"]).stdout == "one two\n"


def test_a_stream_that_failed_is_read_again_from_its_start(project, model):
    project.script("""
        DURABLE = True
        seen = ""
        async for entry in axon.stream("Count"):
            if entry.type == "axon:agent:message:delta":
                seen += entry.payload.content
            elif entry.type == "pathway:error":
                seen += "!"
        print(seen)
    """)
    project.settings(retry="max_retries = 0")
    model.replies(Response([frame(delta(content="uno ")), DROP]), "one two")
    project.axon("run", "-s", "main", code=3)
    assert project.axon("resume", project.json("runs")[0]["id"]).stdout == "one two\n"


def test_two_streams_are_read_in_the_same_order_again(project, model):
    project.script("""
        import asyncio
        DURABLE = True
        seen = []
        async def read(name):
            async for entry in axon.stream(name, fresh=True):
                seen.append((name, entry.type, getattr(entry.payload, "content", None)))
        await asyncio.gather(read("a"), read("b"))
        print(seen, file=open("seen", "a"), flush=True)
        await send("ann")
    """)
    model.replies("one two three four", "five six seven")
    project.axon("approve", *park(project, "run", "-s", "main"))
    first, second = (project.root / "seen").read_text().splitlines()
    assert first == second
