"""A server and a worker wake the runs whose waits are over, and keep within their room."""

import asyncio
from itertools import accumulate

import pytest

import axon
from axon.core.ids import Clock
from axon.runtime.start_script import prepare_script
from axon.workers.housekeeping import WAKE_SECONDS
from axon.workers.queue import queue_of
from tests.support.processes import wait_until

WAITER = """
    import asyncio, os
    DURABLE = True

    async def main(event: str = ""):
        await (axon.receive(event) if event else axon.sleep("1h"))
        while not os.path.exists("go"):
            await asyncio.sleep(0.02)
"""
HOLDER = """
    import asyncio, os
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
"""
ROOM = 4


@pytest.fixture
def project(project):
    project.settings(f"server.max_runs = {ROOM}\nworker.concurrency = {ROOM}")
    project.script(WAITER)
    project.script(HOLDER, "holder")
    project.script("pass", "quick")
    return project


async def park_two_hours_ago(project, *events):
    """Parks a run for each event. One that has no name stands for a timer, which is due by now."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Clock, "ahead_ms", -2 * 3_600_000)
        async with project.open():
            requests = [axon.scripts.request("main", {"event": event}) for event in events]
            outcomes = await asyncio.gather(*requests, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {axon.Parked}


async def send(project, name):
    async with project.open():
        await axon.send(name)


def count(project, status):
    return project.sql("SELECT count(*) FROM runs WHERE status = ?", status)[0][0]


def last_position(project):
    return project.sql("SELECT max(position) FROM entries")[0][0]


def most_at_once(project, after):
    types = project.sql("SELECT type FROM entries WHERE position > ? ORDER BY position", after)
    return max(accumulate((type == "pathway:start") - (type == "pathway:complete") for (type,) in types))


@pytest.mark.stores
async def test_a_server_wakes_timers_and_events_into_half_of_its_room(project):
    await park_two_hours_ago(project, *[""] * 6, "reply", "never")
    parked_at = last_position(project)
    server = project.serve()
    wait_until(lambda: count(project, "running") == ROOM // 2)
    assert server.post("/_axon/runs", json={"script": "quick"}).json()["status"] == "succeeded"

    project.write("go", "")
    wait_until(lambda: count(project, "succeeded") == 7)
    await send(project, "reply")
    wait_until(lambda: count(project, "succeeded") == 8)
    assert count(project, "waiting") == 1
    assert most_at_once(project, parked_at) == ROOM // 2 + 1


@pytest.mark.postgres
async def test_a_workers_woken_runs_share_its_concurrency_with_queued_ones(project):
    await park_two_hours_ago(project, *[""] * 6, "reply", "never")
    parked_at = last_position(project)
    async with project.open() as opened:
        for _ in range(ROOM):
            queue_of(opened).submit(prepare_script(opened, "holder", {}, None), opened.launch)
    project.worker()
    wait_until(lambda: count(project, "running") >= ROOM)
    await asyncio.sleep(2 * WAKE_SECONDS)  # Time in which to start one too many.

    project.write("go", "")
    wait_until(lambda: count(project, "succeeded") == 6 + ROOM)
    await send(project, "reply")
    wait_until(lambda: count(project, "succeeded") == 7 + ROOM)
    assert count(project, "waiting") == 1
    assert most_at_once(project, parked_at) == ROOM
