"""Waits whose sender dies, whose script goes on without them, or that are resolved in two ways at once."""

import asyncio

import pytest

import axon
from axon.store.waiting.due import resolve_due
from tests.support.processes import wait_until

pytestmark = pytest.mark.stores

RECEIVE = """
    DURABLE = True

    async def main():
        return await axon.receive("reply")
"""
RACE = """
    import asyncio
    DURABLE = True

    async def main():
        child = asyncio.ensure_future(axon.scripts.request("middle"))
        timer = asyncio.create_task(axon.sleep("2d"))
        done, _ = await asyncio.wait([child, timer], return_when=asyncio.FIRST_COMPLETED)
        {ending}
"""


@pytest.fixture(autouse=True)
def nested(project):
    project.script(RECEIVE, name="child")
    project.script("DURABLE = True\nawait axon.scripts.request('child')", name="middle")


async def park(name="main"):
    with pytest.raises(axon.Parked) as raised:
        await axon.scripts.request(name)
    return raised.value


@pytest.mark.parametrize("ending", ["return", "raise ValueError", "child.cancel(); await axon.sleep('1d')"])
async def test_a_nested_wait_that_its_script_has_left_takes_no_event(project, advance, ending):
    project.script(RACE.format(ending=ending))
    async with project.open() as opened:
        await park()
        advance("2d")
        await opened.resume_due()
        await axon.send("reply", "hello")
        assert (await axon.scripts.request("child")).output == "hello"


async def test_an_event_for_a_nested_script_beats_a_later_timer_of_its_parent(project, advance):
    project.script(RACE.format(ending="return child in done"))
    async with project.open() as opened:
        await park()
        advance("1d")
        await axon.send("reply")
        advance("5d")
        assert [result.output for result in (await opened.resume_due()).values()] == [True]


async def test_a_script_that_waits_in_its_process_gets_an_event_whose_sender_died(project):
    project.script(RECEIVE.replace("DURABLE = True", ""))
    project.script(
        """
        import os
        from axon.store.waiting import events

        events.offer_new = lambda log: os._exit(9)
        await axon.send("reply", "last words")
        """,
        name="dying",
    )
    async with project.open():
        receiving = asyncio.create_task(axon.scripts.request("main"))
        await asyncio.to_thread(project.axon, "run", "-s", "dying", code=9)
        assert (await asyncio.wait_for(receiving, 5)).output == "last words"


async def test_a_question_does_not_time_out_while_another_process_stores_its_answer(project, advance):
    project.script("DURABLE = True\nprint((await axon.ui.ask('Who?', output=str, timeout='1d', park=True)).selected)")
    project.script(
        """
        import time
        from axon.runtime.open_project import current_project
        from axon.store.detached_writer import DetachedWriter

        def slowly(writer, payload, emit=DetachedWriter.emit):
            open("accepted", "w").close()
            time.sleep(0.3)
            emit(writer, payload)

        async def main(id: str):
            DetachedWriter.emit = slowly
            await current_project().answer(id, "Ann")
        """,
        name="answering",
    )
    async with project.open() as opened:
        (question,) = (await park()).waits
        answering = project.spawn("run", "-s", "answering", "--id", question.id)
        wait_until((project.root / "accepted").exists)
        advance("1d")
        resolve_due(opened.log)
        answering.communicate()
    assert project.sql("SELECT payload ->> '$.selected' FROM entries WHERE type = 'ui:answer'") == [("Ann",)]


async def test_a_timer_does_not_wake_a_cancelled_run_whose_process_died_before_it_could_stop(project, advance):
    project.script("""
        import asyncio, time
        DURABLE = True
        sleeping = asyncio.create_task(axon.sleep("1d"))
        await axon.sleep(0.01)
        open("stuck", "w").close()
        time.sleep(30)
    """)
    process = project.spawn("run", "-s", "main")
    wait_until((project.root / "stuck").exists)
    ((run_id,),) = project.sql("SELECT id FROM runs")
    async with project.open() as opened:
        cancelling = asyncio.create_task(opened.supervisor.cancel(run_id, "ann"))
        await asyncio.sleep(0)
        process.kill()
        await cancelling
        advance("1d")
        assert await opened.resume_due() == {}
